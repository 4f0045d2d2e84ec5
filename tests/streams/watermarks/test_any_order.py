"""Partitions that are drained in any order, with restarts, give the results of perfect order."""

import random
from collections import Counter

import pytest

from nakadipy.bridge import NakadiSource
from nakadipy.streams import (
    Hopping,
    JoinWindow,
    Processor,
    Session,
    Sliding,
    StreamsBuilder,
    Tumbling,
    key_value_store,
    transducers,
    window_store,
)
from nakadipy.streams.runtime import slices
from nakadipy.streams.runtime.timekeeper import Timekeeper
from nakadipy.streams.runtime.watermarks.limits import Limits
from nakadipy.streams.runtime.watermarks.surveys import StepFunction
from nakadipy.testing import TopologyTestDriver
from tests.helpers.streams import ms

PARTITIONS = 3
GRACE = ms(10)
TENS = Tumbling(ms(20), grace=GRACE)
NEAR = JoinWindow(ms(8), grace=GRACE)


def by_shop(stream):
    return stream.group_by(lambda event: event["shop"])


def final(window):
    return lambda a, b: by_shop(a).windowed_by(window, emit="final").count().to_stream()


def suppressed(window):
    return lambda a, b: by_shop(a).windowed_by(window).count(cache=True).suppress().to_stream()


def joined(how):
    def build(a, b):
        left, right = (it.select_key(lambda event: event["shop"]) for it in (a, b))
        return getattr(left, how)(right, lambda x, y: [x and x["id"], y and y["id"]], window=NEAR)

    return build


def not_regrouped(a, b):
    return a.group_by_key().windowed_by(TENS, emit="final").count().to_stream()


def suppressed_in_place(a, b):
    return a.group_by_key().windowed_by(TENS).count().suppress().to_stream()


def merged(a, b):
    return final(TENS)(a.merge(b), None)


def through_three_topics(a, b):
    return final(TENS)(a.repartition().select_key(lambda event: str(event["id"])).repartition(), b)


def cogrouped(a, b):
    both = by_shop(a).cogroup(lambda _, n: n + 1).cogroup(by_shop(b), lambda _, n: n + 100)
    return both.windowed_by(TENS, emit="final").aggregate(lambda: 0).to_stream()


def windows_of_windows(a, b):
    """The second grace covers the time for which the first step holds a result."""
    counts = final(TENS)(a, b).group_by(lambda count: "all")
    wide = counts.windowed_by(Tumbling(ms(60), grace=ms(100)), emit="final")
    return wide.reduce(lambda x, y: x + y).to_stream()


def windows_of_unmatched(a, b):
    pairs = joined("outer_join")(a, b).group_by(lambda pair: str(None in pair))
    return pairs.windowed_by(Tumbling(ms(50), grace=ms(120)), emit="final").count().to_stream()


def transduced(a, b):
    ids = a.select_key(lambda event: event["shop"]).map_values(lambda event: event["id"])
    windowed = ids.group_by_key().windowed_by(TENS)
    return windowed.transduce(transducers.partition_all(1000), transducers.map(sorted))


def collected(window):
    def build(a, b):
        lists = by_shop(a).windowed_by(window).collect().to_stream()
        return lists.map_values(lambda events: sorted(event["id"] for event in events))

    return build


class Buckets(Processor):
    """Counts in a store that expires, and has a punctuator emit what is older than the grace."""

    stores = (
        window_store("buckets", window_size=ms(20), retention=ms(60)),
        key_value_store("counts"),
    )

    def init(self, context):
        self.buckets = context.store("buckets")
        context.schedule(ms(1), self.emit)

    def process(self, key, value):
        start_ms = self.context.timestamp_ms // 20 * 20
        self.buckets.put(key, count := (self.buckets.get(key, start_ms) or 0) + 1, start_ms)
        self.context.store("counts").put(f"{key} {start_ms}", count)

    def emit(self, now_ms):
        counts = self.context.store("counts")
        for name, count in counts.all():
            if int(name.split()[1]) + 30 <= now_ms:
                self.context.forward(name, count, timestamp_ms=0)
                counts.delete(name)


def punctuated(a, b):
    return a.select_key(lambda event: event["shop"]).repartition().process(Buckets)


STEPS = {
    "tumbling": final(TENS),
    "with an offset": final(Tumbling(ms(20), grace=GRACE, offset=ms(7), zone="Asia/Kolkata")),
    "hopping": final(Hopping(ms(30), ms(10), grace=GRACE)),
    "sliding": final(Sliding(ms(15), grace=GRACE)),
    "session": final(Session(ms(6), grace=GRACE)),
    "suppressed": suppressed(TENS),
    "suppressed sessions": suppressed(Session(ms(6), grace=GRACE)),
    "inner join": joined("join"),
    "outer join": joined("outer_join"),
    "not regrouped": not_regrouped,
    "suppressed in place": suppressed_in_place,
    "merged": merged,
    "cogrouped": cogrouped,
    "through three topics": through_three_topics,
    "windows of windows": windows_of_windows,
    "windows of unmatched": windows_of_unmatched,
    "transduced": transduced,
    "punctuated": punctuated,
    "collected": collected(Hopping(ms(30), ms(10), grace=GRACE)),
    "collected sessions": collected(Session(ms(6), grace=GRACE)),
}


class Run:
    """A topology on the inputs `a` and `b`, which are event types or Kafka's own topics."""

    def __init__(self, name, on_kafka, has_table=False, **options):
        builder = StreamsBuilder(**{"watermarks": True if on_kafka else None} | options)
        shops = has_table and builder.table(
            NakadiSource("shops", key="id"), timestamp=lambda _: 10**9
        )
        sources = (it if on_kafka else NakadiSource(it, key="customer") for it in "ab")
        inputs = (builder.stream(it, timestamp=lambda event: event["at"]) for it in sources)
        inputs = [it.left_join(shops, lambda event, _: event) for it in inputs] if shops else inputs
        self.results = []
        STEPS[name](*inputs).foreach(lambda key, value: self.results.append(repr((key, value))))
        self.driver = TopologyTestDriver(builder.build(), partitions=PARTITIONS)
        self._on_kafka = on_kafka
        if has_table:
            self.driver.publish("shops", [{"id": number} for number in range(20)])

    def send(self, topic, partition, event):
        if self._on_kafka:
            self.driver.send(topic, event["customer"], event, partition=partition)
        else:
            self.driver.publish(topic, [event], partition=partition)

    def finish(self):
        with self.driver:
            self.driver.close_windows()
            return Counter(self.results), self.driver.dropped


def some_events(rng):
    """Each partition is in order to within the grace. Some end early, and some are empty."""
    events = []
    for topic in "ab":
        for partition in range(PARTITIONS):
            latest_ms = 100
            for _ in range(rng.choice([0, 8, 30, 30])):
                latest_ms += rng.randrange(20)
                event = {
                    "id": len(events),
                    "at": latest_ms - rng.choice([0, 0, rng.randrange(11)]),
                    "customer": f"{partition}-{rng.randrange(3)}",
                    "shop": rng.choice("wxyz"),
                }
                events.append((topic, partition, event))
    return events


def in_perfect_order(name, events, on_kafka):
    run = Run(name, on_kafka)
    for each in sorted(events, key=lambda each: each[2]["at"]):
        run.send(*each)
    return run.finish()


def in_any_order(name, events, on_kafka, rng, **options):
    run = Run(name, on_kafka, **options)
    left = Counter((topic, partition) for topic, partition, _ in events)
    for topic in "ab":
        run.driver.hold(topic)
    for each in events:
        run.send(*each)
    while left := +left:
        place, count = rng.choice(sorted(left)), rng.choice([1, 3, 10, 30])
        run.driver.deliver(*place, count)
        left[place] -= count
        if rng.random() < 0.2:
            run.driver.restart()
    return run.finish()


def differs(name, seed, on_kafka=False, **options):
    events = some_events(rng := random.Random(seed))
    expected = in_perfect_order(name, events, on_kafka)
    assert expected[1] == {}
    return in_any_order(name, events, on_kafka, rng, **options) != expected


@pytest.fixture
def seeds(thorough):
    return range(4 if thorough else 2)


@pytest.mark.slow
@pytest.mark.parametrize("on_kafka", [False, True], ids=["from Nakadi", "on Kafka alone"])
@pytest.mark.parametrize("name", STEPS)
def test_the_results_are_those_of_perfect_order(name, on_kafka, seeds):
    assert [seed for seed in seeds if differs(name, seed, on_kafka)] == []


@pytest.mark.parametrize("on_kafka", [False, True], ids=["from Nakadi", "on Kafka alone"])
@pytest.mark.parametrize("name", ["tumbling", "not regrouped", "suppressed in place", "outer join"])
def test_a_table_with_newer_rows_changes_nothing(name, on_kafka, seeds):
    assert [seed for seed in seeds if differs(name, seed, on_kafka, has_table=True)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_closing_in_the_smallest_slices_changes_nothing(monkeypatch, name):
    for seed in range(2):
        events = some_events(rng := random.Random(seed))
        expected = in_perfect_order(name, events, on_kafka=False)
        with monkeypatch.context() as patch:
            patch.setattr(slices, "_MOST_RESULTS", 1)
            assert in_any_order(name, events, False, rng) == expected


@pytest.mark.parametrize("name", STEPS)
def test_without_watermarks_they_are_not(name):
    assert any(differs(name, seed, watermarks=False) for seed in range(10))


def follow_the_fastest_input(monkeypatch):
    lowest = Limits.lowest

    def highest(self, clock, topics):
        return max(lowest(self, clock, [topic]) for topic in topics)

    monkeypatch.setattr(Limits, "lowest", highest)


def trust_stale_surveys(monkeypatch):
    monkeypatch.setattr(
        StepFunction, "at", lambda self, point: [self._before_any, *self._values][-1]
    )


def promise_what_has_been_seen(monkeypatch):
    promises = Timekeeper.promises

    def too_much(self):
        return {name: (self._time.latest_ms, to) for name, (_, to) in promises(self).items()}

    monkeypatch.setattr(Timekeeper, "promises", too_much)


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (follow_the_fastest_input, "outer join"),
        (trust_stale_surveys, "not regrouped"),
        (promise_what_has_been_seen, "tumbling"),
    ],
)
def test_a_broken_rule_is_noticed(monkeypatch, fault, name, seeds):
    fault(monkeypatch)
    assert any(differs(name, seed) for seed in seeds)
