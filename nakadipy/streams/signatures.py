"""Tells from a function's signature whether it wants the key."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import detached

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def with_key(function: Callable[..., Any], step: str, *names: str) -> Callable[..., Any]:
    """A function of the key and `names`, from one that may leave the key out."""
    names = names or ("value",)
    forms = f"({', '.join(names)}) or (key, {', '.join(names)})"
    signature = _signature(function, step, forms)
    if signature is not None and _required(signature) == len(names) + 1:
        _check(function, signature, ("key", *names), step, forms)
        # The key goes on to other windows, stores and results, so the function gets a copy.
        if len(names) == 1:
            return lambda key, value: function(detached(key), value)
        return lambda key, first, second: function(detached(key), first, second)
    _check(function, signature, names, step, forms)
    if len(names) > 1:
        return lambda _, first, second: function(first, second)

    def ignoring_key(_: object, value: object) -> Any:
        return function(value)

    ignoring_key.of_value = function  # type: ignore[attr-defined]
    return ignoring_key


def without_key(function: Callable[..., Any]) -> Callable[[Any], Any] | None:
    """What `with_key` wrapped, if that takes only the value. Calling it directly saves a call."""
    return getattr(function, "of_value", None)


def taking(function: Callable[..., Any], step: str, *names: str) -> Callable[..., Any]:
    """The function itself, once it is known to take exactly these."""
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
