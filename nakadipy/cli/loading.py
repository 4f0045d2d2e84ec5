"""Finds what `MODULE:NAME` names."""

import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, get_origin

from nakadipy.errors import HandlerError, SettingsError
from nakadipy.kafka.extra import MissingExtraError
from nakadipy.support.text import nearest


class LoadedHandler(NamedTuple):
    """A handler, or else a function that makes one. The other is None."""

    handler: Any
    factory: Callable[[], Any] | None


def load_handler(target: str) -> LoadedHandler:
    found = load(target, "MODULE:HANDLER, such as app:Orders", _is_handler)
    return LoadedHandler(None, found) if _is_factory(found) else LoadedHandler(found, None)


def load(target: str, form: str, fits: Callable[[object], bool]) -> Any:
    """Import and return what `MODULE:NAME` names.

    `form` describes a valid target, for the error message. If the name does not exist, the module's
    members for which `fits` is true are suggested.
    """
    module_name, _, attribute = target.rpartition(":")
    if not module_name or not attribute:
        raise SettingsError([f"{target!r} is not of the form {form}"])
    found: Any = _import(module_name)
    for name in attribute.split("."):
        if not hasattr(found, name):
            fitting = [key for key, value in _members(found) if fits(value)]
            guess = nearest(name, fitting) or nearest(name, dir(found)) or " or ".join(fitting)
            advice = f"; did you mean {guess}?" if guess else ""
            raise SettingsError([f"{module_name} has nothing called {attribute}{advice}"])
        found = getattr(found, name)
    return found


def _members(owner: object) -> list[tuple[str, object]]:
    members = getattr(owner, "__dict__", {})
    return [(name, value) for name, value in members.items() if not name.startswith("_")]


def _is_factory(found: Any) -> bool:
    """Whether it is a function that needs no arguments, and does not look like a handler either."""
    if isinstance(get_origin(found) or found, type) or hasattr(found, "handle"):
        return False
    try:
        signature = inspect.signature(found)
        signature.bind()
    except (TypeError, ValueError):
        return False
    return not any(
        each.kind is each.VAR_POSITIONAL or each.name in ("events", "info")
        for each in signature.parameters.values()
    )


def _is_handler(found: object) -> bool:
    from nakadipy.handlers.router import Router  # late, as a topology needs nothing of Nakadi's

    if issubclass(type(found), Router):
        return True
    # Looked up statically, because any attribute of a lazy proxy can run code.
    handle = inspect.getattr_static(found, "handle", None)
    if inspect.isfunction(handle):
        return not inspect.isabstract(found) and "info" in inspect.signature(handle).parameters
    return inspect.isfunction(found) and "info" in inspect.signature(found).parameters


def _import(name: str) -> ModuleType:
    folder = Path.cwd()
    if name.endswith(".py") or "/" in name or os.sep in name:  # what a shell completes to
        folder, name = folder / Path(name).parent, Path(name).stem
    if not all(name.split(".")):
        raise SettingsError([f"{name!r} is not a module's name"])
    sys.path[:0] = dict.fromkeys((str(folder), str(Path.cwd())))
    try:
        __import__(name)  # unlike importlib's function, it leaves no frames in a traceback
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise SettingsError(
                [f"there is no module {name} in {folder}, nor installed; run from its folder"]
            ) from None
        if isinstance(error, SettingsError | MissingExtraError):
            raise
        raise HandlerError(f"importing {name} failed: {type(error).__name__}: {error}") from error
    return sys.modules[name]
