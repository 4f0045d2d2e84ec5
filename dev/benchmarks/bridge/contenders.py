"""The contenders. Each writes the load source's events to a topic, as identical records."""

import json
import logging
import sys
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from dev.benchmarks.consumer import tape
from dev.benchmarks.consumer.source import Address, Load
from dev.benchmarks.meter import Meter

_Record = tuple[bytes, bytes, int, list[tuple[str, bytes]]]
_PRODUCER = {"compression.type": "lz4", "enable.idempotence": True, "partitioner": "murmur2_random"}


@dataclass(frozen=True)
class Run:
    """Where one measured run gets its events, and the topic to which it writes them."""

    address: Address
    load: Load
    kafka: str
    topic: str


def bridge(meter: Meter, run: Run, guarantee: str = "exactly_once") -> None:
    """Run nakadipy's bridge. An event counts once it is committed to Nakadi."""
    import structlog

    from nakadipy.bridge import Bridge, BridgeSettings

    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    settings = BridgeSettings(
        nakadi_host=run.address.url,
        subscription_id=run.address.subscription_id,
        batch_limit=run.load.batch_limit,
        kafka_bootstrap_servers=run.kafka,
        processing_guarantee=guarantee,
    )
    with Bridge(topics={tape.EVENT_TYPE: run.topic}, settings=settings) as running:
        while not running.join(0.01) and not meter.finished.is_set():
            meter.events = running.metrics().committed_events


def bare(meter: Meter, run: Run, *, from_lines: bool) -> None:
    """Produce with no stream and no commits. Records are made beforehand, unless `from_lines`."""
    import msgspec
    from confluent_kafka import Producer

    def records_of(line: bytes) -> list[_Record]:
        batch = decode_line(line)
        return [_record(decode(raw), bytes(raw), batch["cursor"]) for raw in batch["events"]]

    class Line(TypedDict):
        cursor: dict
        events: list[msgspec.Raw]

    decode_line, decode = msgspec.json.Decoder(Line).decode, msgspec.json.Decoder().decode
    producer = Producer({"bootstrap.servers": run.kafka, "linger.ms": 100} | _PRODUCER)
    ready = {line: records_of(line) for line in tape.lines(run.load.batch_limit, 8, 2000)}
    while not meter.finished.is_set():
        for line, records in ready.items():
            for value, key, time_ms, headers in records_of(line) if from_lines else records:
                producer.produce(run.topic, value, key, -1, None, None, time_ms, headers)
            meter.events += len(records)
        while len(producer) > 50_000:
            producer.poll(0.002)
        producer.poll(0)
    producer.flush(30)


def pynakadi(meter: Meter, run: Run) -> None:
    """Copy with pyNakadi, at least once: produce, flush and commit each batch."""
    from confluent_kafka import Producer
    from pyNakadi import NakadiClient

    producer = Producer({"bootstrap.servers": run.kafka} | _PRODUCER)
    client, subscription_id = NakadiClient("token", run.address.url), run.address.subscription_id
    stream = client.get_subscription_events_stream(
        subscription_id, run.load.max_uncommitted, run.load.batch_limit
    )
    while not meter.finished.is_set():
        batch = json.loads(next(stream))
        for event in batch["events"]:
            text = json.dumps(event, separators=(",", ":")).encode()
            value, key, time_ms, headers = _record(event, text, batch["cursor"])
            producer.produce(run.topic, value, key, -1, None, None, time_ms, headers)
        producer.flush()
        client.commit_subscription_cursors(subscription_id, stream.stream_id, [batch["cursor"]])
        meter.events += len(batch["events"])


def _record(event: Any, value: bytes, cursor: Any) -> _Record:
    metadata = event["metadata"]
    headers = [
        ("nakadi-event-type", cursor["event_type"].encode()),
        ("nakadi-partition", cursor["partition"].encode()),
        ("nakadi-eid", metadata["eid"].encode()),
        ("nakadi-flow-id", metadata["flow_id"].encode()),
    ]
    time_ms = int(datetime.fromisoformat(metadata["occurred_at"]).timestamp() * 1000)
    return value, event["order_number"].encode(), time_ms, headers
