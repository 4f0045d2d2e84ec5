"""The Prometheus metric families that bridges have beyond those of a client."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from nakadipy.monitoring.metrics import BridgeMetrics, ReverseMetrics

_FORWARD = {
    "records": "Records that Kafka has committed.",
    "transactions": "Transactions that Kafka has committed.",
    "lost_transactions": "Transactions that failed, or whose fate was unknown.",
    "catch_ups": "Streams given up because Nakadi was behind Kafka.",
    "undone_resets": "Cursors that were reset in Nakadi alone, and moved back.",
    "replaced_timestamps": "Events whose occurred_at could not be used.",
    "expiring_records": "Records older than their topic's retention.",
}
_REVERSE = {
    "published_events": "Events that Nakadi has stored, repeats included.",
    "skipped_events": "Records skipped under ON_ERROR=skip.",
    "dead_lettered_events": "Records written as dead letters.",
    "tombstones": "Records that had no value to publish.",
}


def bridge_families(bridges: Sequence[tuple[str, BridgeMetrics]]) -> Iterator[Metric]:
    return _counters("nakadipy_bridge_", _FORWARD, bridges)


def reverse_families(bridges: Sequence[tuple[str, ReverseMetrics]]) -> Iterator[Metric]:
    yield from _counters("nakadipy_reverse_", _REVERSE, bridges)
    lag = GaugeMetricFamily(
        "nakadipy_reverse_lag_offsets",
        "Offsets not published yet.",
        labels=["client", "topic", "partition"],
    )
    for client, metrics in bridges:
        for (topic, partition), behind in metrics.lag.items():
            lag.add_metric([client, topic, str(partition)], behind)
    yield lag


def _counters(
    prefix: str, meanings: Mapping[str, str], readings: Sequence[tuple[str, object]]
) -> Iterator[Metric]:
    for name, meaning in meanings.items():
        family = CounterMetricFamily(prefix + name, meaning, labels=["client"])
        for client, metrics in readings:
            family.add_metric([client], getattr(metrics, name))
        yield family
