"""The parent of `streams run --processes`, which starts one instance in each child.

The parent runs no task. It has a pipe to each `child`, on which it receives that child's health and
metrics, and asks it to stop. A signal would not do for that: a terminal or systemd signals the
children too, and a second signal makes a process exit without its last commit.
"""

import math
import multiprocessing
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress

import structlog

from nakadipy.cli.exits import BAD_USAGE, FAILURE
from nakadipy.cli.streams import child
from nakadipy.errors import SettingsError
from nakadipy.monitoring.processes import ProcessesServer, ProcessStatus
from nakadipy.service.signals import stop_on_signals
from nakadipy.streams import StreamsApp

_POLL_SECS = 0.1
_STOP_SECS = 60.0
"""How long the others may take to stop after one has failed, when nobody is there to kill them."""

log = structlog.get_logger("nakadipy")


def run_processes(application: StreamsApp, count: int, job: child.Job) -> int:
    """Run the application in this many processes until all have ended, and return the exit code.

    Raises:
        SettingsError: The application cannot be divided, or the metrics port cannot be opened.
    """
    _refuse_undividable(application)
    settings = application.settings
    statuses = [ProcessStatus(settings.max_handler_secs) for _ in range(count)]
    signals: queue.SimpleQueue[str] = queue.SimpleQueue()
    with ExitStack() as stack:
        stack.enter_context(stop_on_signals(signals.put))
        if settings.metrics_port:
            address = settings.metrics_host, settings.metrics_port
            server = ProcessesServer(*address, application.application_id, statuses)
            stack.callback(server.close)
        children = [
            stack.enter_context(closing(_Child(job, number, status)))
            for number, status in enumerate(statuses)
        ]
        return _watch(children, lambda: not signals.empty())


def _refuse_undividable(application: StreamsApp) -> None:
    settings, plan = application.settings, application.topology.plan()
    problems = [
        f"store {spec.name!r} has no changelog, so it would lose its entries whenever its task "
        "moves to another process; give it a changelog, or leave out --processes"
        for part in plan.subtopologies
        for spec in part.stores
        if spec.changelog is None and spec.backend in (None, "rocksdb")
    ]
    if settings.advertised_port is not None:
        problems.append(
            "--processes would give all instances the same NAKADION_ADVERTISED_PORT; start each "
            "by itself, with a port and a NAKADION_STATE_DIR of its own"
        )
    if "group.instance.id" in {**settings.kafka, **settings.kafka_consumer}:
        problems.append(
            "--processes would give all instances the same group.instance.id; "
            "set NAKADION_STATIC_MEMBERSHIP=true instead"
        )
    if problems:
        raise SettingsError(problems)


class _Child:
    """One child, as the parent sees it. Make it on the main thread, whose end kills it."""

    def __init__(self, job: child.Job, number: int, status: ProcessStatus) -> None:
        self.number = number
        self.status = status
        # Not a fork, which would copy the connections that the user's module has opened.
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=child.main, args=(job, number, theirs))
        with theirs, child.holding_signals():
            self.process.start()
        threading.Thread(target=self._listen, name="nakadipy-child", daemon=True).start()
        log.info("process started", process=number, pid=self.process.pid)

    def ask_to_stop(self) -> None:
        with suppress(OSError):  # it has ended
            self._pipe.send(None)

    def close(self) -> None:
        self.process.kill()
        self.process.join()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.status.hear(self._pipe.recv())


def _watch(children: Sequence[_Child], is_signalled: Callable[[], bool]) -> int:
    """Wait for all children to end. A signal, or the end of any, stops the others."""
    running, codes = list(children), list[int]()
    is_stopping, kill_at = False, math.inf
    while running:
        time.sleep(_POLL_SECS)
        for each in list(running):
            if (code := each.process.exitcode) is None:
                continue
            running.remove(each)
            codes.append(code)
            is_asked = is_stopping or is_signalled()
            failure = None if is_asked and code == 0 else _ending_of(code)
            each.status.end(failure)
            if failure is not None:
                log.error("a process has ended, so all stop", process=each.number, reason=failure)
                kill_at = min(kill_at, time.monotonic() + _STOP_SECS)
        if not is_stopping and (codes or is_signalled()):
            is_stopping = True
            for each in running:
                each.ask_to_stop()
        if time.monotonic() >= kill_at:
            for each in running:
                each.close()
    if kill_at == math.inf:
        return 0
    return BAD_USAGE if codes[0] == BAD_USAGE else FAILURE


def _ending_of(code: int) -> str:
    if code < 0:
        return f"it was killed by signal {-code}"
    return f"it exited with {code}" if code else "it stopped, although the command was not told to"
