"""Turns the snapshots of any number of services into Prometheus metrics, at each scrape.

"Client" here is the metrics' label, and so also means a bridge or a stream application.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from typing import Any, NamedTuple, Protocol

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from nakadipy.errors import SettingsError
from nakadipy.monitoring.bridges import bridge_families, reverse_families
from nakadipy.monitoring.health import Health, State
from nakadipy.monitoring.metrics import (
    AnyMetrics,
    BridgeMetrics,
    EndReason,
    Metrics,
    ReverseMetrics,
    StreamsMetrics,
)
from nakadipy.monitoring.streams import add_timings, streams_families

PREFIX = "nakadipy_"
_LABELS = ("client", "subscription")
_COUNTERS: Sequence[tuple[str, str, Callable[[Metrics], float]]] = (
    ("events", "Events received, repeats included.", lambda m: m.events),
    ("batches", "Batches received.", lambda m: m.batches),
    ("received_bytes", "Bytes of lines received, uncompressed.", lambda m: m.received_bytes),
    ("keep_alives", "Lines received without events.", lambda m: m.keep_alives),
    ("committed_events", "Events whose commit Nakadi confirmed.", lambda m: m.committed_events),
    ("skipped_events", "Events skipped under ON_ERROR=skip.", lambda m: m.skipped_events),
    ("dead_lettered_events", "Events written as dead letters.", lambda m: m.dead_lettered_events),
    ("expired_events", "Events that expired before they were read.", lambda m: m.expired_events),
)
_GAUGES: Sequence[tuple[str, str, Callable[[Metrics], float]]] = (
    ("streams", "Streams that are open.", lambda m: m.streams),
    ("queued_batches", "Batches waiting for a thread.", lambda m: m.queued_batches),
    ("uncommitted_events", "Events received and not committed.", lambda m: m.uncommitted_events),
    ("held_events", "Events that the handler holds back.", lambda m: m.held_events),
    (
        "uncommitted_age_seconds",
        "Time since the oldest uncommitted event was received.",
        lambda m: m.uncommitted_age_secs,
    ),
)


class Monitored(Protocol):
    """What the collector needs from a client, a bridge or a stream application."""

    @property
    def name(self) -> str | None: ...
    def metrics(self) -> AnyMetrics: ...
    def health(self) -> Health: ...


class _Reading(NamedTuple):
    labels: list[str]
    metrics: Metrics


class Collector:
    """A Prometheus collector for all clients on one port or registry.

    They share it because two collectors in a registry would claim the same metric names.
    """

    def __init__(self) -> None:
        self._clients: dict[str, Monitored] = {}
        self._lock = threading.Lock()

    def clients(self) -> dict[str, Monitored]:
        with self._lock:
            return dict(self._clients)

    def add(self, client: Monitored) -> None:
        """Show the client under its name, or else under the lowest free number.

        Raises:
            SettingsError: Another client has that name.
        """
        with self._lock:
            kept = {name: old for name, old in self._clients.items() if not _replaces(client, old)}
            name = client.name or next(str(n) for n in count() if str(n) not in kept)
            if name in kept:
                raise SettingsError([f"two clients are named {name!r}; give each its own name"])
            self._clients = kept | {name: client}

    def remove(self, client: Monitored) -> None:
        with self._lock:
            self._clients = {name: c for name, c in self._clients.items() if c is not client}

    def describe(self) -> Iterator[Metric]:
        kinds = _families([]), bridge_families([]), reverse_families([]), streams_families({})
        return chain(*kinds, _states([]))

    def collect(self) -> Iterator[Metric]:
        found: list[tuple[list[str], AnyMetrics]] = []
        apps, healths = {}, []
        for name, client in self.clients().items():
            labels = [name, subscription_id_of(client) or ""]
            metrics = client.metrics()
            found.append((labels, metrics))
            if isinstance(metrics, StreamsMetrics):
                apps[name] = metrics
                parts: list[tuple[str, AnyMetrics]] = [
                    *metrics.sources.items(),
                    *metrics.sinks.items(),
                ]
                found += (([f"{name}/{part}", ""], its) for part, its in parts)
            healths.append((labels, client.health()))
        if consumers := [_Reading(labels, m) for labels, m in found if isinstance(m, Metrics)]:
            yield from _families(consumers)
        if bridges := [(labels[0], m) for labels, m in found if isinstance(m, BridgeMetrics)]:
            yield from bridge_families(bridges)
        if reverse := [(labels[0], m) for labels, m in found if isinstance(m, ReverseMetrics)]:
            yield from reverse_families(reverse)
        if apps:
            yield from streams_families(apps)
        yield from _states(healths)


def subscription_id_of(client: Monitored) -> str | None:
    return getattr(client, "subscription_id", None)


def _replaces(new: Monitored, old: Monitored) -> bool:
    """Whether `new` is the successor of a failed client, which stays on show until then."""
    if old.health().state is not State.FAILED or new.name != old.name:
        return False
    return new.name is not None or _subscription_of(new) == _subscription_of(old)


def _subscription_of(client: Any) -> object:
    """The subscription as configured, since one that is found by event types has no id at first."""
    settings = client.settings
    described = settings.owning_application, set(settings.event_types), settings.consumer_group
    return settings.subscription_id or described


def _families(readings: list[_Reading]) -> Iterator[Metric]:
    for kind, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
        for name, meaning, read in table:
            family = kind(PREFIX + name, meaning, labels=_LABELS)
            for reading in readings:
                family.add_metric(reading.labels, read(reading.metrics))
            yield family
    yield from _outcomes(readings)
    yield _by_kind("handler_errors", "Failed attempts of the handler.", readings)
    yield _by_kind("handler_retries", "Failed attempts that another is to follow.", readings)
    yield _histogram("handler", "Time of one call of the handler.", readings, "handler_time")
    yield _histogram("commit", "Time of one commit request.", readings, "commit_time")
    yield from _lags(readings)


def _outcomes(readings: list[_Reading]) -> Iterator[Metric]:
    commits = CounterMetricFamily(
        f"{PREFIX}commits",
        "Cursors that were committed or outdated, and commit requests that failed.",
        labels=[*_LABELS, "outcome"],
    )
    disconnects = CounterMetricFamily(
        f"{PREFIX}disconnects", "Streams that ended.", labels=[*_LABELS, "reason"]
    )
    for labels, metrics in readings:
        # Every series is shown from zero on, or Prometheus's rate() would miss its first increase.
        for outcome in ("committed", "outdated", "failed"):
            commits.add_metric([*labels, outcome], metrics.commits.get(outcome, 0))
        for reason in EndReason:
            disconnects.add_metric([*labels, reason.value], metrics.disconnects.get(reason, 0))
    yield from (commits, disconnects)


def _by_kind(name: str, meaning: str, readings: list[_Reading]) -> Metric:
    family = CounterMetricFamily(PREFIX + name, meaning, labels=[*_LABELS, "event_type", "kind"])
    for labels, metrics in readings:
        for event_type, counts in getattr(metrics, name).items():
            for kind in ("error", "retry", "reject", "decode"):
                family.add_metric([*labels, event_type, kind], counts.get(kind, 0))
    return family


def _histogram(name: str, meaning: str, readings: list[_Reading], field: str) -> Metric:
    family = HistogramMetricFamily(f"{PREFIX}{name}_duration_seconds", meaning, labels=_LABELS)
    for labels, metrics in readings:
        add_timings(family, labels, getattr(metrics, field))
    return family


def _lags(readings: list[_Reading]) -> Iterator[Metric]:
    names = [*_LABELS, "event_type", "partition"]
    events = GaugeMetricFamily(f"{PREFIX}lag_events", "Events not committed yet.", labels=names)
    seconds = GaugeMetricFamily(
        f"{PREFIX}lag_seconds", "Age of the oldest event not committed yet.", labels=names
    )
    for labels, metrics in readings:
        for partition, lag in metrics.lag.items():
            for family, value in ((events, lag.events), (seconds, lag.seconds)):
                if value is not None:
                    family.add_metric([*labels, *partition], value)
    yield from (events, seconds)


def _states(healths: list[tuple[list[str], Health]]) -> Iterator[Metric]:
    consuming = GaugeMetricFamily(
        f"{PREFIX}consuming", "1 if nothing hinders the client.", labels=_LABELS
    )
    states = GaugeMetricFamily(
        f"{PREFIX}state", "1 for what the client is doing.", labels=[*_LABELS, "state"]
    )
    for labels, health in healths:
        consuming.add_metric(labels, health.consuming)
        for state in State:
            states.add_metric([*labels, state.value], state is health.state)
    yield from (consuming, states)
