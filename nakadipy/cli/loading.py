"""Finds what `MODULE:NAME` names."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from nakadipy.errors import HandlerError, SettingsError
from nakadipy.text import nearest


def load_handler(target: str) -> Any:
    return load(target, "MODULE:HANDLER, such as app:Orders")


def load(target: str, form: str) -> Any:
    module_name, _, attribute = target.rpartition(":")
    if not module_name or not attribute:
        raise SettingsError([f"{target!r} is not of the form {form}"])
    found: Any = _import(module_name)
    for name in attribute.split("."):
        if not hasattr(found, name):
            guess = nearest(name, dir(found))
            advice = f"; did you mean {guess}?" if guess else ""
            raise SettingsError([f"{module_name} has nothing called {attribute}{advice}"])
        found = getattr(found, name)
    return found


def _import(name: str) -> ModuleType:
    folder = Path.cwd()
    if name.endswith(".py") or "/" in name or os.sep in name:  # what a shell completes to
        folder, name = folder / Path(name).parent, Path(name).stem
    if not all(name.split(".")):
        raise SettingsError([f"{name!r} is not a module's name"])
    sys.path[:0] = dict.fromkeys((str(folder), str(Path.cwd())))
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise SettingsError(
                [f"there is no module {name} in {folder}, nor installed; run from its folder"]
            ) from None
        if isinstance(error, SettingsError):
            raise
        raise HandlerError(f"importing {name} failed: {type(error).__name__}: {error}") from error
