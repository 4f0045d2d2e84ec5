"""`collect` gives the lists that an appending aggregate would, from one entry for each value."""

import itertools
import random
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

import pytest

from nakadipy.streams import (
    DeadLetterTopic,
    Hopping,
    Processor,
    Session,
    Sliding,
    StateError,
    StreamsBuilder,
    TopologyError,
    Tumbling,
    Windowed,
)
from nakadipy.streams.operators import collecting as operators
from nakadipy.streams.runtime import slices
from nakadipy.streams.runtime.commit import commit_tasks
from nakadipy.streams.runtime.in_process import InProcessRun
from tests.helpers.streams import ms, pairs, triples, values

TENS = Tumbling(ms(10), grace=ms(5))
SESSIONS = Session(ms(10), grace=ms(5))
WINDOWS = {"tumbling": TENS, "hopping": Hopping(ms(30), ms(10), grace=ms(5)), "session": SESSIONS}
each_kind = pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)


@dataclass
class Order:
    cents: int


class Replay(Processor):
    def process(self, key, times):
        for time_ms in times:
            self.context.forward(key, time_ms, timestamp_ms=time_ms)


def collecting(window, value_serde=None, **options):
    builder = StreamsBuilder(**options)
    windowed = builder.stream("in", value_serde=value_serde).group_by_key().windowed_by(window)
    windowed.collect(name="rows").to_stream().to("out")
    return builder.build()


def test_a_list_comes_once_its_window_closes_in_the_order_of_time_and_then_arrival(drive):
    driver = drive(collecting(TENS))
    for value, time_ms in (("c", 7), ("a", 2), ("next", 14), ("d", 7), ("b", 2)):
        driver.send("in", "k", value, timestamp_ms=time_ms)
    assert triples(driver) == []
    driver.send("in", "other", "closer", timestamp_ms=15)
    assert triples(driver) == [(Windowed("k", 0, 10), ["a", "b", "c", "d"], 7)]
    assert list(driver.window_store("rows").all()) == [
        (Windowed("k", 10, 20), "next"),
        (Windowed("other", 10, 20), "closer"),
    ]


@each_kind
@pytest.mark.parametrize("seed", range(4))
def test_results_and_drops_are_those_of_an_appending_aggregate(drive, monkeypatch, window, seed):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 2)
    monkeypatch.setattr(operators, "_VALUES_IN_A_PART", 2 if seed % 2 == 0 else 1000)
    builder, chance = StreamsBuilder(), random.Random(seed)
    windowed = builder.stream("in").group_by_key().windowed_by(window, emit="final")
    lists = windowed.aggregate(list, lambda row, rows: [*rows, row], lambda a, b: a + b)
    lists.to_stream().map_values(sorted).to("out")
    model, driver = drive(builder), drive(collecting(window), rocksdb=seed == 0)
    for number in range(300):
        key, time_ms = chance.choice("abcde"), max(0, 3 * number - chance.randrange(25))
        for each in (model, driver):
            each.send("in", key, [time_ms, number], timestamp_ms=time_ms)
        if chance.random() < 0.02:
            driver.restart(keep_folder=chance.random() < 0.5)
    for each in (model, driver):
        each.close_windows()
    # Between slices, one key's sessions can overtake those of others.
    ours, expected = (sorted(triples(it), key=lambda row: row[0].key) for it in (driver, model))
    assert ours == expected
    assert driver.dropped == model.dropped != {}


@each_kind
def test_the_changelog_has_single_values_and_ends_empty(drive, window):
    driver = drive(collecting(window))
    for number in range(200):
        driver.send("in", "k", "x" * 100, timestamp_ms=number // 20)
    driver.close_windows()
    logged = driver.read_raw("rows-changelog")
    assert [len(rows) for rows in values(driver)] == [200]
    assert [len(it.value) for it in logged if it.value] == [111] * 200
    assert set({it.key: it.value for it in logged}.values()) == {None}


def test_a_session_keeps_its_first_values_however_long_it_lasts_and_merges(drive):
    driver = drive(collecting(SESSIONS))
    times = [*range(0, 1000, 10), 1004, 997]
    for time_ms in times:
        driver.send("in", "k", time_ms, timestamp_ms=time_ms)
    driver.restart()
    driver.close_windows()
    assert pairs(driver) == [(Windowed("k", 0, 1004), sorted(times))]
    assert list(driver.session_store("rows-sessions").all()) == []


def test_a_session_that_awaits_its_slice_gets_no_values_of_a_later_one(builder, drive, monkeypatch):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 1)
    grouped = builder.stream("in").process_values(Replay).group_by_key()
    grouped.windowed_by(SESSIONS).collect().to_stream().to("out")
    driver = drive(builder)
    for key in "abz":
        driver.send("in", key, [100], timestamp_ms=100)
    driver.send("in", "z", [116, 107, 100, 99], timestamp_ms=116)
    driver.close_windows()
    assert [(key.key, rows) for key, rows in pairs(driver)] == [
        ("a", [100]),
        ("z", [100]),
        ("b", [100]),
        ("z", [99, 100, 107, 116]),
    ]


@each_kind
def test_a_closing_that_a_crash_has_cut_short_gives_each_list_once(drive, monkeypatch, window):
    def leave_unfinished(run):
        commit_tasks(list(run._tasks.values()), run._commit_log)

    monkeypatch.setattr(slices, "_MOST_RESULTS", 2)
    driver = drive(collecting(window))
    for key in "abcde" * 2:
        driver.send("in", key, key, timestamp_ms=5)
    with monkeypatch.context() as patch:
        patch.setattr(InProcessRun, "commit", leave_unfinished)
        patch.setattr(InProcessRun, "_finish_closing", lambda *_: None)
        driver.send("in", "closer", "", timestamp_ms=1000)
        driver.restart()
    assert values(driver) == [["a", "a"], ["b", "b"]]
    driver.restart()
    driver.send("in", "closer", "", timestamp_ms=1000)
    assert values(driver) == [["c", "c"], ["d", "d"], ["e", "e"]]


@contextmanager
def stopping_after(monkeypatch, count):
    """Has the driver commit in the middle of a closing, once that has had so many more slices."""

    def commit(run):
        tasks = list(run._tasks.values())
        for task in tasks * count:
            if task.is_closing:
                task.close_slice()
        commit_tasks(tasks, run._commit_log)

    with monkeypatch.context() as patch:
        patch.setattr(InProcessRun, "commit", commit)
        patch.setattr(InProcessRun, "_finish_closing", lambda *_: None)
        yield


@each_kind
@pytest.mark.parametrize("count", range(12))
def test_a_large_window_closes_in_parts_and_comes_once_wherever_a_crash_falls(
    drive, monkeypatch, window, count
):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 1)
    monkeypatch.setattr(operators, "_VALUES_IN_A_PART", 3)
    driver = drive(collecting(window), rocksdb=count == 5)
    for key, time_ms in itertools.product("ab", (5, 6, 7, 8, 9, 1, 2, 3)):
        driver.send("in", key, time_ms, timestamp_ms=time_ms)
    with stopping_after(monkeypatch, count):
        driver.send("in", "a", 1000, timestamp_ms=1000)
        deleted = [it for it in driver.read_raw("rows-changelog") if it.value is None]
        assert len(deleted) <= 3 * count
        with stopping_after(monkeypatch, 0):
            driver.restart()
    driver.close_windows()
    lists = [(key.key, rows) for key, rows in pairs(driver) if rows != [1000]]
    assert lists == [(key, [1, 2, 3, 5, 6, 7, 8, 9]) for key in "ab"]
    assert list(driver.window_store("rows").all()) == []


@pytest.mark.parametrize("window", [TENS, SESSIONS], ids=["tumbling", "session"])
def test_a_half_deleted_window_gives_only_new_values_once_the_clocks_are_set_back(
    drive, monkeypatch, window
):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 1)
    monkeypatch.setattr(operators, "_VALUES_IN_A_PART", 3)
    driver = drive(collecting(window))
    for value in range(5):
        driver.send("in", "k", value, timestamp_ms=1)
    with stopping_after(monkeypatch, 1):
        driver.send("in", "k", "faulty", timestamp_ms=10**14)
    with stopping_after(monkeypatch, 0):
        driver.restart(collecting(window, max_ahead=ms(1000)))
    driver.send("in", "k", "new", timestamp_ms=2)
    driver.close_windows()
    assert values(driver) == [[0, 1, 2, 3, 4], ["new"], ["faulty"]]


@pytest.mark.parametrize("most", range(1, 11))
@pytest.mark.parametrize("key", "ab")
def test_a_session_can_reach_back_over_one_that_is_half_closed(
    builder, drive, monkeypatch, most, key
):
    monkeypatch.setattr(slices, "_MOST_RESULTS", most)
    monkeypatch.setattr(operators, "_VALUES_IN_A_PART", 2)
    grouped = builder.stream("in").process_values(Replay).group_by_key()
    grouped.windowed_by(SESSIONS).collect().to_stream().to("out")
    driver = drive(builder)
    for each in "ab":
        driver.send("in", each, [100] * 5, timestamp_ms=100)
    driver.send("in", key, [116, 107, 100], timestamp_ms=116)
    driver.close_windows()
    assert sorted((it.key, rows) for it, rows in pairs(driver)) == sorted(
        [("a", [100] * 5), ("b", [100] * 5), (key, [100, 107, 116])]
    )


def test_suppress_holds_nothing_back_after_a_filter_or_a_mapping_either(builder, drive):
    lists = builder.stream("in").group_by_key().windowed_by(TENS).collect()
    lists.filter(lambda rows: len(rows) > 1).map_values(sum).suppress().to_stream().to("out")
    driver = drive(builder)
    for value, time_ms in ((1, 1), (2, 2), (9, 1000)):
        driver.send("in", "k", value, timestamp_ms=time_ms)
    assert values(driver) == [3]


def test_it_refuses_the_store_of_the_aggregate_that_it_replaces(builder, drive):
    windowed = builder.stream("in").group_by_key().windowed_by(TENS, emit="final")
    windowed.aggregate(list, lambda row, rows: [*rows, row], name="rows").to_stream().to("out")
    driver = drive(builder)
    driver.send("in", "k", 1, timestamp_ms=1)
    with pytest.raises(StateError, match="another kind of store"):
        driver.restart(collecting(TENS))


def test_nulls_are_dropped_and_a_late_record_goes_to_its_policy(drive):
    driver = drive(collecting(TENS, on_late_record=DeadLetterTopic("late")))
    for key, value, time_ms in (
        ("k", 0, 1),
        ("k", None, 2),
        (None, 1, 3),
        ("k", 2, 15),
        ("k", 3, 9),
    ):
        driver.send("in", key, value, timestamp_ms=time_ms)
    assert values(driver) == [[0]]
    assert [letter.value for letter in driver.read_raw("late")] == [b"3"]
    assert driver.dropped == {"null_value": 1, "null_key": 1, "late": 1}


def test_a_value_that_cannot_be_stored_does_not_stretch_its_session(drive):
    builder = StreamsBuilder(on_processing_error="skip")
    grouped = builder.stream("in").map_values(lambda n: n or object()).group_by_key()
    grouped.windowed_by(SESSIONS).collect().to_stream().to("out")
    driver = drive(builder)
    driver.send("in", "k", 1, timestamp_ms=1)
    driver.send("in", "k", 0, timestamp_ms=5)
    driver.close_windows()
    assert pairs(driver) == [(Windowed("k", 1, 1), [1])]


@pytest.mark.parametrize(("serde", "value"), [(Order, Order(5)), ("exact", Decimal("0.10"))])
def test_the_values_keep_their_type_also_through_a_later_topic(builder, drive, serde, value):
    windowed = builder.stream("in").map_values(lambda _: value).group_by_key().windowed_by(TENS)
    windowed.collect(value_serde=serde).to_stream().repartition().map_values(repr).to("out")
    driver = drive(builder)
    driver.send("in", "k", 1, timestamp_ms=1)
    driver.close_windows()
    assert values(driver) == [repr([value])]


def test_suppress_adds_no_store_and_summaries_with_stores_can_be_joined(builder, drive):
    windowed = builder.stream("in").group_by_key().windowed_by(TENS, emit="final")
    sums = windowed.collect().suppress().map_values(sum, name="sums")
    lengths = windowed.collect().map_values(len, name="lengths")
    sums.join(lengths, lambda total, count: total / count).to_stream().to("out")
    assert "suppress" not in builder.build().describe()
    driver = drive(builder)
    for value, time_ms in ((1, 1), (2, 2), (9, 1000)):
        driver.send("in", "k", value, timestamp_ms=time_ms)
    assert values(driver) == [1.5]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g: g.windowed_by(Sliding(ms(5), grace=ms(0))).collect(), "Use Hopping"),
        (lambda g: g.windowed_by(TENS, emit="updates").collect(), "Leave emit out"),
        (lambda g: g.windowed_by(TENS).collect(retention=ms(99)), "no option of collect"),
        (lambda g: g.windowed_by(TENS).collect().group_by(lambda v: ("k", v)), "keeps no list"),
        (
            lambda g: g.windowed_by(TENS).count().join(g.windowed_by(TENS).collect(), max),
            "keeps no list",
        ),
    ],
)
def test_what_would_be_quadratic_or_wrong_is_refused(builder, build, reason):
    with pytest.raises(TopologyError, match=reason):
        build(builder.stream("in").group_by_key())


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (collecting(Tumbling(ms(20), grace=ms(5))), "windows of another size"),
        (collecting(SESSIONS), "windows of another size"),
        (collecting(TENS, "long"), "value_serde was 'json'"),
    ],
)
def test_other_windows_or_another_serde_are_refused_at_the_start(drive, changed, reason):
    driver = drive(collecting(TENS))
    driver.send("in", "k", 1, timestamp_ms=1)
    with pytest.raises(StateError, match=reason):
        driver.restart(changed)


@each_kind
def test_a_migration_converts_each_value(drive, window):
    driver = drive(collecting(window))
    for euros in (2, 1):
        driver.send("in", "k", euros, timestamp_ms=1)
    driver.restart(collecting(window, Order).migrate("rows", lambda n: Order(100 * n), version=1))
    driver.send("in", "k", Order(5), timestamp_ms=1)
    driver.close_windows()
    assert values(driver) == [[Order(200), Order(100), Order(5)]]
