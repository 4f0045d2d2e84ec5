"""The Prometheus metric families of stream applications."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from nakadipy.monitoring.health import AppState
from nakadipy.monitoring.metrics import StreamsMetrics, Timings

_PREFIX = "nakadipy_streams_"
_Table = Sequence[tuple[str, str, Callable[[StreamsMetrics], float]]]
_COUNTERS: _Table = (
    ("processed_records", "Records processed, repeats included.", lambda m: m.processed),
    ("commits", "Commits made.", lambda m: m.commits),
    ("lost_commits", "Times that it went back to the last commit.", lambda m: m.lost_commits),
    ("rebalances", "Assignments received.", lambda m: m.rebalances),
    ("restored_records", "Changelog records applied.", lambda m: m.restored_records),
    ("incomplete_restores", "Restores that may lack state.", lambda m: m.incomplete_restores),
)
_GAUGES: _Table = (
    ("active_tasks", "Tasks that run here.", lambda m: len(m.active_tasks)),
    ("standby_tasks", "Tasks of which it keeps a copy.", lambda m: len(m.standby_tasks)),
    ("restore_remaining", "Changelog offsets that tasks wait for.", lambda m: m.restore_remaining),
)


def streams_families(apps: Mapping[str, StreamsMetrics]) -> Iterator[Metric]:
    for kind, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
        for name, meaning, read in table:
            family = kind(_PREFIX + name, meaning, labels=["client"])
            for client, metrics in apps.items():
                family.add_metric([client], read(metrics))
            yield family
    dropped = CounterMetricFamily(
        f"{_PREFIX}dropped_records",
        "Records that did not get through.",
        labels=["client", "reason"],
    )
    states = GaugeMetricFamily(f"{_PREFIX}state", "1 for its state.", labels=["client", "state"])
    lag = GaugeMetricFamily(
        f"{_PREFIX}lag_offsets",
        "Offsets not processed yet.",
        labels=["client", "topic", "partition"],
    )
    commits = HistogramMetricFamily(
        f"{_PREFIX}commit_duration_seconds", "Time of one commit.", labels=["client"]
    )
    for client, metrics in apps.items():
        for reason, count in metrics.dropped.items():
            dropped.add_metric([client, reason], count)
        for state in AppState:
            states.add_metric([client, state.value], state is metrics.state)
        for (topic, partition), behind in metrics.lag.items():
            lag.add_metric([client, topic, str(partition)], behind)
        add_timings(commits, [client], metrics.commit_time)
    yield from (dropped, states, lag, commits)
    yield from _clocks(apps)


def _clocks(apps: Mapping[str, StreamsMetrics]) -> Iterator[Metric]:
    labels = ["client", "task", "step"]
    times = GaugeMetricFamily(f"{_PREFIX}clock_seconds", "A clock's event time.", labels=labels)
    held = GaugeMetricFamily(
        f"{_PREFIX}clock_held",
        "1 for the partition or task that holds a clock back.",
        labels=[*labels, "held_by"],
    )
    for client, metrics in apps.items():
        for place, reading in metrics.clocks.items():
            if reading.time_ms is not None:
                times.add_metric([client, *place], reading.time_ms / 1000)
            if reading.held_by is not None:
                held.add_metric([client, *place, reading.held_by], 1)
    yield from (times, held)


def add_timings(family: HistogramMetricFamily, labels: list[str], timings: Timings) -> None:
    buckets = [(floatToGoString(bound), calls) for bound, calls in timings.buckets.items()]  # type: ignore[no-untyped-call]
    family.add_metric(labels, buckets, timings.total_secs)
