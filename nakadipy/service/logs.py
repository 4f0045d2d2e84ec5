"""The library's logger. Writing a line can block, on a full pipe say, so each write is tracked."""

import functools
import os
from collections.abc import Callable
from typing import Any, cast

from structlog.typing import FilteringBoundLogger

from nakadipy.service.calls import Call, CallTracker
from nakadipy.support.logs import Logger

# One for the process, because a log that blocks one thread will block all the others too.
_writes = CallTracker()


class _TrackedLogger:
    def __init__(self, logger: Any) -> None:
        self._logger = logger

    def bind(self, **fields: object) -> "_TrackedLogger":
        return _TrackedLogger(self._logger.bind(**fields))

    def __getattr__(self, level: str) -> Callable[..., None]:
        return functools.partial(self._write, getattr(self._logger, level))

    def _write(self, method: Callable[..., None], event: str, /, **fields: object) -> None:
        _writes.make("a write to the log", functools.partial(method, event, **fields))


def get_logger() -> FilteringBoundLogger:
    """The logger "nakadipy", with its writes shown by `running_writes`."""
    return cast(FilteringBoundLogger, _TrackedLogger(Logger()))


def running_writes() -> set[Call]:
    return _writes.running()


def _forget_the_parents_writes() -> None:
    for write in _writes.running():
        _writes.end(write)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_writes)
