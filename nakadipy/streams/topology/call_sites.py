"""Finds the place in the user's program that adds a node, so that errors can point to it.

Places are only ever shown. Nothing that is stored or compared may depend on one, because adding a
comment to a program moves its lines.
"""

import inspect
from contextlib import suppress
from pathlib import Path
from types import FrameType

from nakadipy.support.text import printable


def running_call() -> FrameType:
    """Returns the frame of the method that the user's code has called. Each call has its own."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back is not None and _is_ours(frame.f_back):
        frame = frame.f_back
    return frame


def place_of(call: FrameType) -> str:
    """Returns where that call was made, as `app.py:12`."""
    caller = call.f_back or call
    path = Path(caller.f_code.co_filename)
    with suppress(ValueError, OSError):  # it lies elsewhere, or the current folder is gone
        path = path.relative_to(Path.cwd())
    return printable(f"{path}:{caller.f_lineno}")


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("nakadipy.")
