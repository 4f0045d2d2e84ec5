"""The embedded broker of a command with `--local`, which gets what the user's code publishes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from nakadipy.local import LocalNakadi
from nakadipy.local.sandbox import sandbox_of
from nakadipy.support.sandbox import Sandbox

log = structlog.get_logger("nakadipy")


@contextmanager
def local_broker() -> Iterator[LocalNakadi]:
    """Start the broker, and log at the end what was published. Import the user's code within."""
    # This one stays open, for the user's threads and exit hooks that outlast the broker.
    Sandbox(spares_own_servers=False).open()
    with LocalNakadi() as nakadi, sandbox_of(nakadi, spares_own_servers=False):
        try:
            yield nakadi
        finally:
            _report(nakadi)


def _report(nakadi: LocalNakadi) -> None:
    for name, count in nakadi._broker.published.copy().items():
        if logging.getLogger().isEnabledFor(logging.DEBUG):
            for event in nakadi._broker.events(name):
                log.debug("published", event_type=name, json=event.decode())
        log.info(
            "published to the embedded broker only; --log-level debug shows the events",
            event_type=name,
            events=count,
        )
