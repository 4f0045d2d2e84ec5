"""The transducers that remember nothing."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import as_items, detached
from nakadipy.streams.signatures import taking
from nakadipy.streams.transducers.stack import Transducer


class _Stateless(Transducer):
    is_stateful = False

    def __init__(self, name: str, outputs: Callable[[Any], Iterable[Any]]) -> None:
        self._name = name
        self._outputs = outputs

    @property
    def identity(self) -> str:
        return self._name

    def step(self, state: None, value: Any) -> tuple[None, Iterable[Any]]:
        return None, self._outputs(value)


def map(function: Callable[[Any], Any]) -> Transducer:
    taking(function, "map", "value")
    return _Stateless("map", lambda value: [function(value)])


def filter(predicate: Callable[[Any], object]) -> Transducer:
    taking(predicate, "filter", "value")
    return _Stateless("filter", lambda value: [value] if predicate(value) else [])


def remove(predicate: Callable[[Any], object]) -> Transducer:
    taking(predicate, "remove", "value")
    return _Stateless("remove", lambda value: [] if predicate(value) else [value])


def keep(function: Callable[[Any], Any]) -> Transducer:
    """The results that are not None."""
    taking(function, "keep", "value")
    return _Stateless("keep", lambda value: unless_none(function(value)))


def mapcat(function: Callable[[Any], Iterable[Any] | None]) -> Transducer:
    """Each item of each result."""
    taking(function, "mapcat", "value")
    return _Stateless("mapcat", lambda value: _items(function(value)))


def cat() -> Transducer:
    """Each item of each value."""
    return _Stateless("cat", _items)


def replace(replacements: Mapping[Any, Any]) -> Transducer:
    """A value that is a key of `replacements` becomes what it has for it."""
    if not isinstance(replacements, Mapping):
        raise TopologyError("replace needs a dict from values to their replacements")

    def replaced(value: Any) -> list[Any]:
        try:
            return [detached(replacements[value]) if value in replacements else value]
        except TypeError:  # it cannot be hashed, so it is no key
            return [value]

    return _Stateless("replace", replaced)


def unless_none(result: Any) -> list[Any]:
    return [] if result is None else [result]


def _items(values: object) -> Iterable[Any]:
    # Copies, because the items may share parts, and a later step may change them.
    return () if values is None else (detached(item) for item in as_items(values))
