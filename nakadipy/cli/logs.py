"""The command's logging: to standard error, readable on a terminal and JSON anywhere else."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor

from nakadipy.cli.options import LogFormat, LogLevel
from nakadipy.support.text import printable

_RESERVED_FIELDS = ("event", "level", "logger", "timestamp", "exception", "stack")
_find_extra = structlog.stdlib.ExtraAdder()


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time, because the progress bar stands in for it while it shows.
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def configure_logging(log_format: LogFormat, level: LogLevel, **fields: object) -> None:
    """Send the log to standard error, with what is logged through the standard library.

    `fields` are added to every line.
    """
    terminal = sys.stderr.isatty()
    as_text = log_format is LogFormat.TEXT or (log_format is LogFormat.AUTO and terminal)
    common: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if as_text else "iso", utc=not as_text),
        structlog.processors.format_exc_info,
    ]
    if fields:
        common.append(lambda _logger, _method, line: {**fields, **line})
    render: list[Processor] = [structlog.processors.JSONRenderer()]
    if as_text:
        console = structlog.dev.ConsoleRenderer(
            colors=terminal and not os.environ.get("NO_COLOR"),
            sort_keys=False,
            exception_formatter=structlog.dev.plain_traceback,
        )
        render = [_escape_controls, console]
    handler = _Stderr()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *common, _add_extra],
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)
    structlog.configure(
        processors=[*common, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLogger().level),
    )


def _add_extra(logger: logging.Logger, method: str, line: EventDict) -> EventDict:
    """Add a standard record's `extra=`, without letting an `event` in it replace the message."""
    extra = _find_extra(logger, method, {"_record": line["_record"]})
    for name in filter(lambda name: name != "_record", extra):
        line[f"extra_{name}" if name in _RESERVED_FIELDS else name] = extra[name]
    return line


def _escape_controls(_logger: object, _method: str, line: EventDict) -> EventDict:
    """Keep a field's text from driving the terminal. Only a traceback keeps its line breaks."""
    for key, value in line.items():
        if isinstance(value, str):
            parts = value.split("\n") if key == "exception" else [value]
            line[key] = "\n".join(map(printable, parts))
    return line
