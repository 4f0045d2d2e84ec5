"""The transducers that remember nothing."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import as_items, detached
from nakadipy.streams.signatures import result_check, taking
from nakadipy.streams.transducers.stack import Transducer
from nakadipy.support.unrun import ResultCheck, Use


class _Stateless(Transducer):
    is_stateful = False

    def __init__(self, name: str, outputs: Callable[..., Iterable[Any]]) -> None:
        self._name = name
        self._outputs = outputs

    @property
    def identity(self) -> str:
        return self._name

    def step(self, state: None, value: Any) -> tuple[None, Iterable[Any]]:
        return None, self._outputs(value)


class _OfFunction(_Stateless):
    """Calls a function of the user's. `outputs` takes the value and that function's result."""

    def __init__(
        self,
        name: str,
        function: Callable[[Any], Any],
        use: Use,
        outputs: Callable[[Any, Any], Iterable[Any]],
    ) -> None:
        super().__init__(name, outputs)
        self._function = function
        self._check = checking(function, name, use, "value")
        self._passed = self._check.passed

    def step(self, state: None, value: Any) -> tuple[None, Iterable[Any]]:
        result = self._function(value)
        if type(result) not in self._passed:
            self._check(result)
        return None, self._outputs(value, result)


def map(function: Callable[[Any], Any]) -> Transducer:
    """Returns a transducer that replaces each value with `function(value)`."""
    return _OfFunction("map", function, Use.VALUE, lambda _, result: [result])


def filter(predicate: Callable[[Any], object]) -> Transducer:
    """Returns a transducer that keeps the values for which `predicate(value)` is true."""
    return _OfFunction("filter", predicate, Use.VERDICT, lambda value, yes: [value] if yes else [])


def remove(predicate: Callable[[Any], object]) -> Transducer:
    """Returns a transducer that keeps the values for which `predicate(value)` is false."""
    return _OfFunction("remove", predicate, Use.VERDICT, lambda value, yes: [] if yes else [value])


def keep(function: Callable[[Any], Any]) -> Transducer:
    """Returns a transducer that passes on `function(value)`, unless that is None."""
    return _OfFunction("keep", function, Use.VALUE, lambda _, result: unless_none(result))


def mapcat(function: Callable[[Any], Iterable[Any] | None]) -> Transducer:
    """Returns a transducer that passes on each item of `function(value)`.

    A result of None has no items. A str, bytes or a dict is an error of the step.
    """
    return _OfFunction("mapcat", function, Use.VALUE, lambda _, result: _items(result))


def cat() -> Transducer:
    """Returns a transducer that passes on each item of each value.

    None has no items. A str, bytes or a dict is an error of the step.
    """
    return _Stateless("cat", _items)


def replace(replacements: Mapping[Any, Any]) -> Transducer:
    """Returns a transducer that replaces the values that are keys of `replacements`.

    Each becomes a copy of what the mapping has for it. Other values pass unchanged.

    Raises:
        TopologyError: `replacements` is not a mapping.
    """
    if not isinstance(replacements, Mapping):
        raise TopologyError("replace needs a dict from values to their replacements")

    def replaced(value: Any) -> list[Any]:
        try:
            return [detached(replacements[value]) if value in replacements else value]
        except TypeError:  # it cannot be hashed, so it is no key
            return [value]

    return _Stateless("replace", replaced)


def checking(function: Callable[..., Any], name: str, use: Use, *names: str) -> ResultCheck:
    """Checks that a transducer's function takes `names`, and returns the check of its results."""
    return result_check(taking(function, name, *names), name, use)


def unless_none(result: Any) -> list[Any]:
    """Returns the outputs for a result that may be None: none, or that one."""
    return [] if result is None else [result]


def _items(values: object) -> Iterable[Any]:
    # Copies, because the items may share parts, and a later step may change them.
    return () if values is None else (detached(item) for item in as_items(values))
