"""How an error is described in a log line or a dead letter."""

import traceback
from pathlib import Path
from typing import TypedDict

from nakadipy.errors import HandlerError, NakadiError
from nakadipy.support.text import printable, without_credentials

_PACKAGE = Path(__file__).parents[1]
_OURS_WITHOUT_FILES = "<frozen importlib", "<nakadipy "  # the stream engine compiles the second


class ErrorFields(TypedDict):
    """An error's message and class name, under their names in log lines and dead letters."""

    error: str
    error_kind: str


def cause_or_self(error: BaseException) -> BaseException:
    """The error's cause, or the error itself if it has none.

    `error.__cause__ or error` would not do, because an exception with a `__len__` can be false.
    """
    return error if error.__cause__ is None else error.__cause__


def error_fields(error: NakadiError) -> ErrorFields:
    """The error's message and its cause's class name, for a log line or a dead letter.

    The remedy is left out, because it is advice for a client that the error has ended.
    """
    kind = type(cause_or_self(error)).__name__
    return {"error": printable(error.message), "error_kind": kind}


def traceback_field(error: BaseException | None) -> dict[str, str]:
    """The `exception` field of a log line: the user's frames, or nothing for an expected error.

    It is text, because given an exception some renderers print each frame's variables, secrets
    included.
    """
    if isinstance(error, HandlerError):
        error = error.__cause__
    elif isinstance(error, NakadiError):
        error = None
    if error is None:
        return {}
    frames = error.__traceback__
    while frames and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))
    return {"exception": "\n".join(map(printable, without_credentials(text).rstrip().split("\n")))}


def _is_ours(filename: str) -> bool:
    return Path(filename).is_relative_to(_PACKAGE) or filename.startswith(_OURS_WITHOUT_FILES)
