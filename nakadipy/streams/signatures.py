"""Checks the signatures of the user's functions, and tells from them whether they take the key."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import detached

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class UserFunction:
    """A function that the user gave to a step, and how it is called."""

    function: Callable[..., Any] = field(hash=False)  # a callable object need not be hashable
    takes_key: bool = False
    arity: int = 1
    """How many arguments it takes besides the key."""

    def as_callable(self) -> Callable[..., Any]:
        """Returns a function that always takes the key, followed by one or two arguments."""
        function = self.function
        if not self.takes_key:
            if self.arity == 1:
                return lambda _, value: function(value)
            return lambda _, first, second: function(first, second)
        # The key goes on to other windows, stores and results, so the function gets a copy.
        if self.arity == 1:
            return lambda key, value: function(detached(key), value)
        return lambda key, first, second: function(detached(key), first, second)


def user_function(function: Callable[..., Any], step: str, *names: str) -> UserFunction:
    """Checks that a function takes `names`, or by default a value, with or without the key first.

    It is given the key only if it requires one more argument than there are names. `step` is what
    the `TopologyError` calls the step if neither form fits.
    """
    names = names or ("value",)
    forms = f"({', '.join(names)}) or (key, {', '.join(names)})"
    signature = _signature(function, step, forms)
    takes_key = signature is not None and _required(signature) == len(names) + 1
    _check(function, signature, ("key", *names) if takes_key else names, step, forms)
    return UserFunction(function, takes_key, len(names))


def taking(function: Callable[..., Any], step: str, *names: str) -> Callable[..., Any]:
    """Returns the function if it can be called with exactly these arguments, or else raises."""
    form = f"({', '.join(names)})"
    _check(function, _signature(function, step, form), names, step, form)
    return function


def _signature(function: object, step: str, forms: str) -> inspect.Signature | None:
    if not callable(function):
        raise TopologyError(f"{step} needs a function of {forms}, not a {type(function).__name__}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TopologyError(f"{step} cannot await {_name(function)}; give it a plain function")
    try:
        return inspect.signature(function)
    except (ValueError, TypeError):
        return None


def _required(signature: inspect.Signature) -> int:
    return sum(
        parameter.kind in _POSITIONAL and parameter.default is parameter.empty
        for parameter in signature.parameters.values()
    )


def _check(
    function: object,
    signature: inspect.Signature | None,
    names: Sequence[str],
    step: str,
    forms: str,
) -> None:
    try:
        if signature is not None:
            signature.bind(*names)
    except TypeError:
        assert signature is not None
        raise TopologyError(
            f"{step} needs a function of {forms}, but {_name(function)} takes "
            f"({', '.join(signature.parameters)}). Change its parameters, or wrap it in a lambda"
        ) from None


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
