"""Checks the user's functions: their signatures, which say if they take the key, and results."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import detached
from nakadipy.support.unrun import ResultCheck, Use

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class UserFunction:
    """A function that the user gave to a step, and how it is called."""

    function: Callable[..., Any] = field(hash=False)  # a callable object need not be hashable
    takes_key: bool = False
    arity: int = 1
    """How many arguments it takes besides the key."""
    step: str = field(default="a step", compare=False)
    """What an error calls the step that it was given to."""

    def result_check(self, use: Use) -> ResultCheck:
        """Returns a new check of its results, for a caller that puts them to this use."""
        return result_check(self.function, self.step, use)

    def as_callable(self, check: ResultCheck | None = None) -> Callable[..., Any]:
        """Returns a function that always takes the key, followed by one or two arguments.

        Its results go through `check`, which by default takes them for values.
        """
        function, takes_key = self.function, self.takes_key
        look_at = check or self.result_check(Use.VALUE)
        passed = look_at.passed

        # The key goes on to other windows, stores and results, so the function gets a copy.
        def of_one(key: Any, value: Any) -> Any:
            result = function(detached(key), value) if takes_key else function(value)
            return result if type(result) in passed else look_at(result)

        def of_two(key: Any, one: Any, other: Any) -> Any:
            result = function(detached(key), one, other) if takes_key else function(one, other)
            return result if type(result) in passed else look_at(result)

        return of_one if self.arity == 1 else of_two

    def as_predicate(self) -> Callable[..., Any]:
        """`as_callable`, for a function whose results are taken as true or false."""
        return self.as_callable(self.result_check(Use.VERDICT))


def result_check(function: object, step: str, use: Use) -> ResultCheck:
    """Returns a check that raises `TopologyError`, since a policy would skip every record."""
    return ResultCheck(TopologyError, f"the function of {step}", function, use)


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
    return UserFunction(function, takes_key, len(names), step)


def taking(function: Callable[..., Any], step: str, *names: str) -> Callable[..., Any]:
    """Returns the function if it can be called with exactly these arguments, or else raises."""
    form = f"({', '.join(names)})"
    _check(function, _signature(function, step, form), names, step, form)
    return function


def is_async(function: object) -> bool:
    """Whether it shows, without a call, that the function is async."""
    return any(
        inspect.iscoroutinefunction(it) or inspect.isasyncgenfunction(it)
        for it in (function, type(function).__call__)
    )


def refuse_async(function: object, step: str) -> None:
    """Raises if it shows, without a call, that the function is async."""
    if is_async(function):
        raise TopologyError(f"{step} cannot await {_name(function)}; give it a plain function")


def _signature(function: object, step: str, forms: str) -> inspect.Signature | None:
    if not callable(function):
        raise TopologyError(f"{step} needs a function of {forms}, not a {type(function).__name__}")
    refuse_async(function, step)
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
