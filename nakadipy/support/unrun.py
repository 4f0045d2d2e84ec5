"""Notices when a call of the user's code has only made an object, whose work nobody will run.

A function's signature cannot tell: `lambda v: save(v)` is a plain function, whatever `save` is.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from enum import Enum, auto
from types import CoroutineType
from typing import TypeVar

T = TypeVar("T")

_MOST_KNOWN_TYPES = 100  # some code makes a class for each result, as mocks do


class Use(Enum):
    """What becomes of a function's result."""

    VALUE = auto()
    """It is passed on. A generator will do, because a later step can run it."""
    VERDICT = auto()
    """It is taken as true or false, and a generator would always be true."""
    NOTHING = auto()
    """The function is called only for its effect."""


class ResultCheck:
    """Refuses the unrun results of one function.

    Args:
        error: Makes the exception from a text that says what is wrong, and the remedy.
        role: What that text calls the function, such as "the function of foreach".

    Attributes:
        passed: Types that were found harmless. A hot path looks here first, and so saves the call.
    """

    def __init__(
        self, error: Callable[[str], Exception], role: str, function: object, use: Use
    ) -> None:
        self.passed: set[type] = set()
        self._error = error
        self._role = role
        self._function = function
        self._use = use

    def __call__(self, result: T) -> T:
        """Returns the result, unless it is unrun."""
        kind = type(result)
        if kind in self.passed:
            return result
        if self._use is Use.NOTHING and isinstance(result, list | tuple):
            self._check_items(result)
        elif _is_submitted(result):
            pass
        elif fault := self._fault(kind):
            if isinstance(result, CoroutineType):
                result.close()  # or Python would warn of it too, at some later time
            raise self._error(f"{self._role}, {described(self._function)}, returned {fault}")
        elif len(self.passed) < _MOST_KNOWN_TYPES:
            self.passed.add(kind)
        return result

    def _check_items(self, items: list[object] | tuple[object, ...]) -> None:
        """For the like of `[save(item) for item in order]`."""
        unrun = [item for item in items if isinstance(item, CoroutineType)]
        for item in unrun:
            item.close()
        if unrun:
            self(unrun[0])

    def _fault(self, kind: type) -> str | None:
        # A future or a task is running already.
        if issubclass(kind, Awaitable) and not hasattr(kind, "add_done_callback"):
            return (
                f"a {kind.__name__}, which nothing here awaits, so its work is not done. "
                "Call a plain function, or wrap the call in asyncio.run(...)"
            )
        is_lazy = issubclass(kind, Generator | AsyncGenerator | map | filter)
        if is_lazy and self._use is not Use.VALUE:
            return (
                f"a lazy {kind.__name__}, which nothing here iterates, so its work is not done. "
                "Use a loop or a return, and do not yield"
            )
        return None


def _is_submitted(result: object) -> bool:
    """An executor's `map` gives a generator of the results of work that is running already."""
    frame = getattr(result, "gi_frame", None) if isinstance(result, Generator) else None
    return bool(frame and frame.f_globals.get("__name__", "").startswith("concurrent.futures"))


def require_run(
    error: Callable[[str], Exception],
    role: str,
    function: object,
    result: object,
    use: Use = Use.NOTHING,
) -> None:
    """A `ResultCheck` for a single call."""
    if result is not None:
        ResultCheck(error, role, function, use)(result)


def described(function: object) -> str:
    """A function's name, and where it is written, since a lambda's name says nothing."""
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return f"{name} at {code.co_filename}:{code.co_firstlineno}" if code else name
