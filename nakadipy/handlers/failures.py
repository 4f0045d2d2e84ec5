"""Turns what a handler raises into the client's error, and tells the kinds of failure apart."""

import traceback

from nakadipy.errors import HandlerError, NakadiError, Reject, Retry, SettingsError, StreamGoneError
from nakadipy.handlers.router import CallRules
from nakadipy.model import Cursor
from nakadipy.support.text import printable

SETTING_ASIDE_ADVICE = (
    "Nothing was committed past it. NAKADION_ON_ERROR=dead_letter would set bad events aside."
)
RECOVERED = "the handler succeeds again"
_MAX_SUMMARY_CHARS = 500


class WrongUse(BaseException):
    """A call has shown that the handler is set up wrongly, which is no event's fault.

    It is not an `Exception`, so that no `around` of the user's takes it for one.
    """


def failure_of(
    name: str,
    error: BaseException,
    cursor: Cursor | None,
    rules: CallRules | None = None,
    index: int | None = None,
) -> NakadiError:
    """The error for a call that raised, on the batch at `cursor` or on its event at `index`."""
    if isinstance(error, WrongUse):
        return SettingsError([str(error)])
    batch = "the batch" if index is None else f"event {index + 1} of the batch"
    place = f" on {batch} at {cursor}" if cursor else ""
    summary = " ".join(line.strip() for line in traceback.format_exception_only(error))
    failure = HandlerError(
        f"{name} failed{place}: {printable(summary, _MAX_SUMMARY_CHARS)}", cursor
    )
    failure.__cause__ = error
    if cursor is not None:
        _classify(failure, _leaves(error), rules or CallRules())
    return failure


def is_exit(error: BaseException) -> bool:
    """Whether the cause is `sys.exit()`, a cancelled task or the like, which is never retried."""
    return not isinstance(error.__cause__, Exception | None)


def lost_its_stream(error: BaseException) -> bool:
    """Whether the handler let a failed `checkpoint()` pass, which says nothing about the events."""
    return isinstance(error.__cause__, StreamGoneError)


def _classify(failure: HandlerError, errors: list[BaseException], rules: CallRules) -> None:
    """Of several errors, as from a `TaskGroup`, the one that least blames the event decides."""
    retried, rejected = (Retry, *rules.retry_on), (Reject, *rules.reject_on)
    nearest = [
        next((kind for kind in type(error).__mro__ if kind in retried or kind in rejected), None)
        for error in errors
    ]
    if any(kind in retried for kind in nearest):
        failure.kind = "retry"
        waits = [error.after for error in errors if isinstance(error, Retry)]
        failure.retry_after = max((wait for wait in waits if wait is not None), default=None)
    elif all(kind in rejected for kind in nearest):
        failure.kind = "reject"


def _leaves(error: BaseException) -> list[BaseException]:
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [leaf for member in error.exceptions for leaf in _leaves(member)]
