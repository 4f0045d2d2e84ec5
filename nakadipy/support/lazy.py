"""Imports a package's public names when they are first used.

pytest imports the package in every project that has it installed, for the plugin's sake.
"""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any


def lazy_names(
    namespace: dict[str, Any], *homes: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__` for a package whose `__all__` is loaded on demand.

    Args:
        namespace: The package's `globals()`.
        *homes: The submodules that hold the names. They are imported in order until one has the
            name, so put the cheapest first.
    """
    package = namespace["__name__"]

    def get(name: str) -> Any:
        if name in namespace["__all__"]:
            modules = (importlib.import_module(f"{package}.{home}") for home in homes)
            namespace[name] = next(vars(module)[name] for module in modules if name in vars(module))
            return namespace[name]
        if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, lambda: sorted({*namespace, *namespace["__all__"]})
