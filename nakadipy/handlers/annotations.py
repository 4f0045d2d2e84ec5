"""Reads from a handler's annotations what it takes: batches or events, and of which class."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from nakadipy.errors import SettingsError

# By their text, since a name that is imported only for type checkers cannot be looked up.
_INFO = re.compile(r"\b(Event|Batch)Info\b")
_LIST = re.compile(r"(<class ')?([\w.]+\.)?([lL]ist|Sequence|Iterable)\b")


def takes_events(function: Callable[..., object]) -> bool | None:
    """Whether the function is annotated as taking one event or a batch. None if it does not say."""
    first, second, *_ = [*_annotations(function), None, None]
    if found := _INFO.search(str(second)):
        return found[1] == "Event"
    return False if _LIST.match(str(first)) else None


def annotated_event_class(function: Callable[..., object], *, per_event: bool) -> Any:
    """The class of the events in the function's first parameter, or None if it names none.

    Raises:
        SettingsError: The annotation is text, and names something that cannot be found.
    """
    if (annotation := next(iter(_annotations(function)), None)) is None:
        return None
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        found = get_type_hints(holder, _globals_of(function), include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise SettingsError(
            [
                f"the annotation {annotation!r} of {name_of(function)} cannot be read: {error}. "
                "Define or import that class at the top of the module, or give event_class"
            ]
        ) from None
    if not per_event:
        origin = get_origin(found)
        is_list = isinstance(origin, type) and issubclass(origin, Iterable)
        found = next(iter(get_args(found)), None) if is_list else None
    return None if found in (Any, object) or _is_variable(found) else found


def type_argument(handler: object, base: type) -> Any:
    """The `T` of `base[T]` for an instance, followed through any generic classes in between."""
    declared = _argument(getattr(handler, "__orig_class__", type(handler)), base)
    return None if declared is Any or _is_variable(declared) else declared


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def _argument(annotation: Any, root: type) -> Any:
    cls = get_origin(annotation) or annotation
    if cls is root:
        return next(iter(get_args(annotation)), None)
    bound = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        # Not issubclass(), because a base may be a function, as NamedTuple is.
        is_handler = root in getattr(get_origin(base) or base, "__mro__", ())
        if is_handler and (found := _argument(base, root)):
            if _is_variable(found):
                return bound.get(found, found)
            free = () if isinstance(found, type) else getattr(found, "__parameters__", ())
            return found[tuple(bound.get(name, name) for name in free)] if free else found
    return None


def _is_variable(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeVar"


def _annotations(function: Callable[..., object]) -> list[Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []  # a built-in with no readable signature
    return [None if each.annotation is each.empty else each.annotation for each in parameters]


def _globals_of(function: Any) -> dict[str, Any]:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    defined = function if inspect.isroutine(function) else type(function).__call__
    return getattr(defined, "__globals__", {})
