"""Serves the health and the metrics of several processes on one port."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prometheus_client.core import Metric

from nakadipy.monitoring.collector import Collector, Monitored
from nakadipy.monitoring.health import Health, State
from nakadipy.monitoring.server import MonitoringServer, Probed, all_metrics
from nakadipy.support.clock import LogThrottle

_LABEL = "process"
_SILENT_SECS = 30.0


class Report(NamedTuple):
    """What a process says of itself."""

    health: Health
    families: Sequence[Metric] = ()


class Reporter:
    """Makes the reports of a process that runs one service."""

    def __init__(self, service: Monitored) -> None:
        self._service = service
        self._collector = Collector()
        self._collector.add(service)
        self._warning = LogThrottle()

    def report(self) -> Report:
        return Report(self._service.health(), list(all_metrics(self._collector, self._warning)))


class ProcessStatus:
    """What is known of another process. Any thread may read it.

    Args:
        max_call_secs: How long the process may take to load the user's code.
    """

    def __init__(self, max_call_secs: float) -> None:
        self._most_silent_secs = min(max_call_secs, _SILENT_SECS)
        self._last = Report(Health(True, False, False, State.STARTING))
        self._heard_at, self._allowed_secs = time.monotonic(), max_call_secs
        self._ending: Health | None = None

    def hear(self, report: Report) -> None:
        self._heard_at, self._allowed_secs = time.monotonic(), self._most_silent_secs
        self._last = report

    def end(self, failure: str | None) -> None:
        state = State.STOPPED if failure is None else State.FAILED
        self._ending = Health(failure is None, False, False, state, failure)

    def report(self) -> Report:
        """Its last report, unless that is outdated. A frozen process must not pass for well."""
        if self._ending is not None:
            return Report(self._ending)
        if (seconds := time.monotonic() - self._heard_at) > self._allowed_secs:
            detail = f"the process has not reported for {seconds:.0f} s"
            return Report(Health(False, False, False, State.SLOW_CALL, detail))
        return self._last


class ProcessesServer(MonitoringServer):
    """The port of a parent. It shows what its children report, and nothing of its own."""

    def __init__(self, host: str, port: int, name: str, statuses: Sequence[ProcessStatus]) -> None:
        self._name = name
        self._statuses = statuses
        super().__init__(host, port, Collector())

    def probed(self) -> list[Probed]:
        return [
            Probed(f"{self._name}/{number}", None, status.report().health)
            for number, status in enumerate(self._statuses)
        ]

    def collect(self) -> Iterator[Metric]:
        """Yield each family once, with the samples of all processes, told apart by a label."""
        merged: dict[str, Metric] = {}
        for number, status in enumerate(self._statuses):
            for family in status.report().families:
                empty = Metric(family.name, family.documentation, family.type, family.unit)
                merged.setdefault(family.name, empty).samples += (
                    sample._replace(labels=_labelled(sample.labels, number))
                    for sample in family.samples
                )
        yield from merged.values()


def _labelled(labels: dict[str, str], number: int) -> dict[str, str]:
    """A label of the user's with the same name is renamed, as Prometheus itself would do."""
    theirs = {f"exported_{_LABEL}": labels[_LABEL]} if _LABEL in labels else {}
    return labels | theirs | {_LABEL: str(number)}
