"""The programs that the first release begins in `record.py`, and that the tests resume.

Both versions import this file, so it uses only the first release's public names.
"""

from dataclasses import dataclass
from datetime import timedelta

from nakadipy.streams import DeadLetterTopic, JoinWindow, Session, Sliding, StreamsBuilder, Tumbling
from nakadipy.streams import transducers as xf

START_MS = 1_700_000_000_000
CUSTOMERS = ["ada", "bob", "cy", "dee", "émile"]
OUTPUTS = ["counts", "totals", "final", "sliding", "sessions", "pairs", "fours", "dead"]
STORES = {
    "kv_store": ["counts", "totals", "by-count", "latest", "referred", "tiers"],
    "window_store": ["tumbling", "sliding"],
    "session_store": ["sessions"],
}


@dataclass
class Total:
    cents: int = 0
    tier: str = ""


def orders(first, last):
    """The key, value and timestamp of each order. Every 13th is one that the topology fails on."""
    for n in range(first, last):
        order = {"n": n, "cents": 100 + n, "referrer": CUSTOMERS[n % 3]} if n % 13 else {"n": n}
        # The first two after the upgrade are late, which only the committed clocks can tell.
        seconds = n - 40 if n in (50, 51) else n
        yield CUSTOMERS[n * n % 7 % 5], order, START_MS + seconds * 1000


def topology(name):
    """Has every kind of store and internal topic. Its topics begin with `name`."""

    def seconds(count):
        return timedelta(seconds=count)

    def add(order, total):
        return Total(total.cents + order["cents"], order["tier"])

    def write(table, topic):
        table.to_stream().to(f"{name}-out-{topic}")

    builder, grace = (
        StreamsBuilder(on_processing_error=DeadLetterTopic(f"{name}-out-dead")),
        seconds(5),
    )
    tiers = builder.global_table(f"{name}-tiers", name="tiers")
    paid = builder.stream(f"{name}-orders").filter(lambda order: order["cents"] > 0)
    grouped = paid.group_by_key()

    write(counts := grouped.count(name="counts", ttl=seconds(500)), "counts")
    with_tier = paid.join(tiers, lambda order, tier: order | {"tier": tier})
    write(with_tier.group_by_key().aggregate(Total, add, name="totals"), "totals")
    tumbling = grouped.windowed_by(Tumbling(seconds(20), grace=grace)).count(name="tumbling")
    write(tumbling.suppress(name="held"), "final")
    write(grouped.windowed_by(Sliding(seconds(10), grace=grace)).count(name="sliding"), "sliding")
    sessions = grouped.windowed_by(Session(seconds(4), grace=grace)).aggregate(
        tuple, lambda order, seen: (*seen, order["n"]), lambda a, b: a + b, name="sessions"
    )
    write(sessions, "sessions")

    numbers = paid.map_values(lambda order: order["n"])
    even, odd = numbers.filter(lambda n: n % 2 == 0), numbers.filter(lambda n: n % 2 == 1)
    window = JoinWindow(seconds(3), grace=grace)
    even.outer_join(odd, lambda *pair: list(pair), window=window, name="pairs").to(
        f"{name}-out-pairs"
    )
    numbers.transduce(xf.dedupe(), xf.partition_all(4), name="fours").to(f"{name}-out-fours")

    # The order of these two tables' updates depends on timing, so only their rows are compared.
    counts.group_by(lambda count: (str(count), count), name="regrouped").count(name="by-count")
    paid.to_table(name="latest").join(
        counts,
        lambda order, count: [order["n"], count],
        foreign_key=lambda order: order["referrer"],
        name="referred",
    )
    return builder.build()


def send(kafka, topic, records):
    for key, value, timestamp_ms in records:
        kafka.send(f"{kafka.name}-{topic}", [(key, value)], timestamp=timestamp_ms)


def rows(app):
    """All that the application's stores hold. A `repr` shows the types too."""
    return {
        name: [repr(row) for row in getattr(app, kind)(name).all()]
        for kind, names in STORES.items()
        for name in names
    }


def records(kafka, topic):
    """A topic's committed records by partition, with their bytes as Latin-1 text."""

    def text(data):
        return None if data is None else data.decode("latin-1")

    return [
        {
            "partition": message.partition(),
            "offset": message.offset(),
            "timestamp": message.timestamp()[1],
            "key": text(message.key()),
            "value": text(message.value()),
            "headers": [[name, text(value)] for name, value in message.headers() or ()],
        }
        for message in sorted(kafka.messages(topic), key=lambda message: message.partition())
    ]


def results(kafka, topic):
    """The same without offsets, which depend on where the transactions happened to end."""
    return [
        {name: value for name, value in record.items() if name != "offset"}
        for record in records(kafka, topic)
    ]


def outputs(kafka):
    """Each output topic's results by key, since two tasks write to one partition in any order."""
    return {
        topic: sorted(results(kafka, f"{kafka.name}-out-{topic}"), key=lambda it: it["key"])
        for topic in OUTPUTS
    }


def publish_orders(nakadi, event_type, first, last):
    """Publishes events whose records in Kafka are the same on every run."""
    for n in range(first, last):
        metadata = {
            "eid": f"0000000a-0000-4000-8000-{n:012}",
            "occurred_at": f"2024-05-11T20:00:{n:02}Z",
        }
        event = {"metadata": metadata, "n": n, "customer": CUSTOMERS[n % 5]}
        nakadi.publish(event_type, [event], partition=str(n % 2))


def published(nakadi, event_type):
    """An event type's events, without the metadata that differs from run to run."""
    return [
        event | {"metadata": {name: event["metadata"][name] for name in ("eid", "occurred_at")}}
        for event in nakadi.events(event_type)
    ]
