"""Users have stored these bytes. If this fails, give the format a new number and a migration."""

import json
from collections import defaultdict

from nakadipy.streams import JoinWindow, Session, Sliding, StreamsBuilder, Tumbling
from nakadipy.streams import transducers as xf
from nakadipy.streams.state.backend import MemoryBackend
from nakadipy.testing import TopologyTestDriver
from tests.helpers.command import ROOT
from tests.helpers.streams import ms

FROZEN = ROOT / "tests" / "data" / "streams-format-1.json"


def every_kind_of_state(backend):
    builder, grace, on = StreamsBuilder(), ms(50), {"backend": backend}
    left, right = builder.stream("left"), builder.stream("right")
    grouped = left.group_by_key()
    counts = grouped.count(name="counts", ttl=ms(500), **on)
    grouped.windowed_by(Tumbling(ms(10), grace=grace)).count(name="tumbling", **on).suppress(
        name="held", **on
    )
    grouped.windowed_by(Sliding(ms(10), grace=grace)).count(name="sliding", **on)
    grouped.windowed_by(Session(ms(10), grace=grace)).aggregate(
        set, lambda n, seen: seen | {n}, lambda one, other: one | other, name="sessions", **on
    )
    left.outer_join(
        right, lambda *pair: pair, window=JoinWindow(ms(5), grace=grace), name="join", **on
    )
    left.transduce(xf.dedupe(), xf.partition_all(4), name="fours", **on)
    counts.group_by(lambda count: (str(count), count), name="regrouped").count(
        name="by-count", **on
    )
    rows = builder.table("rows", name="rows", **on)
    rows.join(counts, lambda *pair: list(pair), foreign_key=lambda row: row, name="foreign", **on)
    return builder.build()


def stored_bytes():
    backends = defaultdict(MemoryBackend)
    topology = every_kind_of_state(lambda name, partition: backends[name])
    plan = topology.plan()
    topics = [*plan.internal_topics, *(spec.changelog_topic for spec in plan.stores.values())]
    with TopologyTestDriver(topology) as driver:
        for topic, key, value, time_ms in [
            ("left", "a", 1, 100),
            ("rows", "r", "a", 101),
            ("right", "b", 2, 102),
            ("left", "a", 3, 104),
        ]:
            driver.send(topic, key, value, timestamp_ms=time_ms)
        found = {topic: [(m.key, m.value) for m in driver.read_raw(topic)] for topic in topics}
        for name, backend in backends.items():
            entries = backend.scan(b"", b"\xff", False)
            found[f"store {name}"] = [entry for entry in entries if entry[0] != b"Msaved"]
    return {
        name: [" ".join("-" if part is None else part.hex() for part in pair) for pair in pairs]
        for name, pairs in found.items()
    }


def test_stores_changelogs_and_internal_topics_have_the_bytes_of_format_1():
    assert stored_bytes() == json.loads(FROZEN.read_text())
