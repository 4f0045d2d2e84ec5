"""Sends the library's log to wherever the program keeps its own, and configures nothing."""

import functools
import logging
import sys
from collections.abc import Callable, Mapping

import structlog

from nakadipy.support.text import printable, without_credentials

_LEVELS = logging.getLevelNamesMapping()
_RECORDS_OWN = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_QUOTING_ERRORS = {"error", "reason"}
_PLAIN_LINE = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")


class Logger:
    """A logger with structlog's `bind`, and its methods for the levels.

    It writes through structlog if the program has configured that, and otherwise through `logging`.
    The choice is made for each line, because a program may set up its log after importing us.
    """

    def __init__(self, name: str = "nakadipy", fields: Mapping[str, object] | None = None) -> None:
        self._name = name
        self._fields = dict(fields or {})

    def bind(self, **fields: object) -> "Logger":
        return Logger(self._name, self._fields | fields)

    def __getattr__(self, level: str) -> Callable[..., None]:
        if level.upper() not in _LEVELS:
            raise AttributeError(level)
        return functools.partial(self._write, level)

    def _write(self, level: str, event: str, /, **own: object) -> None:
        fields = self._fields | own
        for name in fields.keys() & _QUOTING_ERRORS:
            if isinstance(text := fields[name], str):
                fields[name] = without_credentials(text)
        if structlog.is_configured():
            getattr(structlog.get_logger(self._name), level)(event, **fields)
            return
        # Not looked up earlier, because `dictConfig` disables the loggers that exist by then.
        logger, number = logging.getLogger(self._name), _LEVELS[level.upper()]
        fields = structlog.contextvars.get_contextvars() | fields
        text = _as_text(event, fields)
        extra = {name: value for name, value in fields.items() if name not in _RECORDS_OWN}
        if logger.hasHandlers():
            logger.log(number, text, extra=extra)
        elif number >= (logger.level or logging.getLogger("nakadipy").level or logging.INFO):
            # Left to `logging`, a program without handlers would see only bare warnings.
            record = logger.makeRecord(
                logger.name, number, __file__, 0, text, (), None, None, extra
            )
            if not logger.disabled and number > logger.manager.disable and logger.filter(record):
                _write_to_stderr(record)


def _as_text(event: str, fields: Mapping[str, object]) -> str:
    """The whole line, since most formatters show none of a record's extra fields."""
    pairs = (f"{name}={value!r}" for name, value in fields.items() if name != "exception")
    line = printable(" ".join([event, *pairs]))
    return f"{line}\n{fields['exception']}" if "exception" in fields else line


def _write_to_stderr(record: logging.LogRecord) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PLAIN_LINE)
    handler.handle(record)
