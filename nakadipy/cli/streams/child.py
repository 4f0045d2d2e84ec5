"""A child of `streams run --processes`: one instance, which lives no longer than its parent."""

import ctypes
import multiprocessing
import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import NamedTuple

import typer

from nakadipy.cli.exits import FAILURE, service_logs_errors
from nakadipy.cli.logs import configure_logging
from nakadipy.cli.options import LogFormat, LogLevel
from nakadipy.cli.streams.on_kafka import load_app
from nakadipy.cli.streams.target import reporting_stream_errors
from nakadipy.monitoring.processes import Reporter
from nakadipy.service.lifecycle import when_ended
from nakadipy.service.signals import stop_on_signals
from nakadipy.streams import TopologyError
from nakadipy.support.queues import get_within

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PR_SET_PDEATHSIG = 1
_REPORT_SECS = 1.0


class Job(NamedTuple):
    """The command's arguments. A child loads the topology itself, as functions cannot be sent."""

    target: str
    application_id: str | None
    log_format: LogFormat
    log_level: LogLevel


@contextmanager
def holding_signals() -> Iterator[None]:
    """Block the stop signals, so that a child started here gets them once it can handle them."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # its start would let the signals through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def main(job: Job, number: int, parent: Connection) -> None:
    _die_with_parent()
    configure_logging(job.log_format, job.log_level, process=number)
    stops: queue.SimpleQueue[object] = queue.SimpleQueue()

    def await_request() -> None:
        with suppress(EOFError, OSError):
            stops.put(parent.recv())

    threading.Thread(target=await_request, name="nakadipy-parent", daemon=True).start()
    with stop_on_signals(stops.put):
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        try:
            with reporting_stream_errors():
                _run(job, number, parent, stops)
        except typer.Exit as ending:
            sys.exit(ending.exit_code)


def _run(job: Job, number: int, parent: Connection, stops: queue.SimpleQueue[object]) -> None:
    application = load_app(job.target, job.application_id, to_run=True)
    reporter = Reporter(application) if application.settings.metrics_port else None
    application._become_process(number)
    if not stops.empty():
        return
    when_ended(application, stops.put)
    with service_logs_errors(application, TopologyError), application:
        while application.is_running:
            if reporter is not None:
                parent.send(reporter.report())
            with suppress(queue.Empty):
                get_within(stops, _REPORT_SECS)
                application.stop()


def _die_with_parent() -> None:
    """Exit at once if the parent does, so that its successor finds the state folder free."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def await_end() -> None:
        parent.join()
        os._exit(FAILURE)

    # The thread does not run while a step holds the interpreter lock, or the process is frozen.
    # The kernel's signal always comes, but only on Linux, and not if the parent is gone already.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=await_end, name="nakadipy-parent", daemon=True).start()
