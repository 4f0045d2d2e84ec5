"""One record makes more results due than a slice holds."""

import pytest

from nakadipy.streams import (
    JoinWindow,
    Processor,
    Session,
    StateError,
    StreamsBuilder,
    Tumbling,
    key_value_store,
    transducers,
    window_store,
)
from nakadipy.streams.runtime import slices
from nakadipy.streams.runtime.commit import commit_tasks
from nakadipy.streams.runtime.in_process import InProcessRun
from nakadipy.streams.state import task_state
from nakadipy.streams.state.task_state import TaskState
from tests.helpers.stores import Bench
from tests.helpers.streams import ms

KEYS = [f"k{number:02}" for number in range(25)]


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 10)


@pytest.fixture
def _no_patience(monkeypatch):
    monkeypatch.setattr(slices, "_SHARE_OF_TRANSACTION", 0)


def collected(stream):
    results = []
    stream.foreach(lambda key, value: results.append((key, value)))
    return results


def send_all(driver, topic, timestamp_ms):
    for key in KEYS:
        driver.send(topic, key, 1, timestamp_ms=timestamp_ms)


def test_a_match_comes_after_the_unmatched_records_of_its_key(builder, drive):
    left, right = builder.stream("left"), builder.stream("right")
    window = JoinWindow(ms(10), grace=ms(0))
    results = collected(left.left_join(right, lambda x, y: [x, y], window=window))
    driver = drive(builder)
    send_all(driver, "left", 100)
    driver.send("right", "k24", 2, timestamp_ms=110)
    driver.send("left", "k23", 3, timestamp_ms=105)
    driver.send("right", "k23", 4, timestamp_ms=112)
    assert [value for key, value in results if key == "k23"] == [[1, None], [3, 4]]
    assert sorted(key for key, value in results if value == [1, None]) == KEYS[:24]


def test_a_transducers_output_comes_after_the_closed_windows_of_its_key(builder, drive):
    windowed = builder.stream("in").group_by_key().windowed_by(Tumbling(ms(10), grace=ms(5)))
    results = collected(windowed.transduce(transducers.partition_all(2)))
    driver = drive(builder)
    send_all(driver, "in", 100)
    driver.send("in", "k24", 2, timestamp_ms=111)
    driver.send("in", "k24", 3, timestamp_ms=119)
    assert [value for key, value in results if key.key == "k24"] == [[1], [2, 3]]
    assert sorted(key.key for key, value in results if value == [1]) == KEYS


@pytest.mark.usefixtures("_no_patience")
def test_the_record_does_not_make_the_rest_late_for_a_later_step(builder, drive):
    left, right = builder.stream("left"), builder.stream("right")
    pairs = left.left_join(right, lambda x, y: 1, window=JoinWindow(ms(10), grace=ms(0)))
    windowed = (
        pairs.merge(left).group_by_key().windowed_by(Tumbling(ms(50), grace=ms(0)), emit="final")
    )
    results = collected(windowed.count().to_stream())
    driver = drive(builder)
    send_all(driver, "left", 100)
    driver.send("left", "late", 1, timestamp_ms=1000)
    assert [(key.key, count) for key, count in results] == [(key, 2) for key in KEYS]
    assert driver.dropped == {}


class Buckets(Processor):
    stores = (window_store("buckets", window_size=ms(50), retention=ms(100)),)

    def process(self, key, value):
        buckets, start_ms = self.context.store("buckets"), self.context.timestamp_ms // 50 * 50
        buckets.put(key, (buckets.get(key, start_ms) or 0) + 1, start_ms)
        self.context.forward(key, buckets.get(key, start_ms))


@pytest.mark.usefixtures("_no_patience")
def test_nor_does_it_expire_what_a_processor_needs_for_them(builder, drive):
    left, right = builder.stream("left"), builder.stream("right")
    pairs = left.left_join(right, lambda x, y: 1, window=JoinWindow(ms(10), grace=ms(0)))
    results = collected(pairs.merge(left).process(Buckets))
    driver = drive(builder)
    send_all(driver, "left", 100)
    driver.send("left", "late", 1, timestamp_ms=1000)
    assert dict(results) == dict.fromkeys(KEYS, 2) | {"late": 1}


def test_branches_that_meet_again_keep_their_order(builder, drive):
    visits = builder.stream("in")
    ended = visits.group_by_key().windowed_by(Session(ms(10), grace=ms(0)), emit="final").count()
    offline = ended.to_stream().map(lambda session, _: (session.key, "offline"))
    results = collected(offline.merge(visits.map_values(lambda _: "online")))
    driver = drive(builder)
    send_all(driver, "in", 100)
    driver.send("in", "k24", 1, timestamp_ms=1000)
    assert [value for key, value in results if key == "k24"] == ["online", "offline", "online"]


class Totals(Processor):
    stores = (key_value_store("totals"),)

    def init(self, context):
        self.totals = context.store("totals")
        context.schedule(ms(500), lambda _: context.forward("all", self.totals.get("all")))

    def process(self, key, value):
        self.totals.put("all", (self.totals.get("all") or 0) + value)


def test_a_punctuator_runs_once_all_has_closed(builder, drive):
    windowed = (
        builder.stream("in").group_by_key().windowed_by(Tumbling(ms(10), grace=ms(0)), emit="final")
    )
    results = collected(windowed.count().to_stream().process(Totals))
    driver = drive(builder)
    send_all(driver, "in", 100)
    driver.send("in", "late", 1, timestamp_ms=1000)
    assert results[-1] == ("all", 25)


def test_a_later_suppress_step_is_not_full_because_its_clock_stands_still(builder, drive):
    table = builder.table("in").suppress(time_limit=ms(100))
    table = table.suppress(time_limit=ms(1), max_records=3, when_full="fail")
    results = collected(table.to_stream())
    driver = drive(builder)
    for number, key in enumerate(KEYS):
        driver.send("in", key, 1, timestamp_ms=number)
    driver.send("in", "late", 1, timestamp_ms=1000)
    assert results == [(key, 1) for key in KEYS[:24]]


@pytest.fixture
def restart_midway(monkeypatch):
    """Leaves a closing after its first slice until the driver restarts, as a crash would."""

    def leave_unfinished(run):
        for task in run._tasks.values():
            commit_tasks([task], run._commit_log)

    def send_and_restart(driver, timestamp_ms, topology):
        with monkeypatch.context() as patch:
            patch.setattr(InProcessRun, "commit", leave_unfinished)
            patch.setattr(InProcessRun, "_finish_closing", lambda *_: None)
            driver.send("in", "late", 1, timestamp_ms=timestamp_ms)
            driver.restart(topology)

    return send_and_restart


def final_counts(results, grace_ms=0, **options):
    builder = StreamsBuilder(**options)
    grouped = builder.stream("in").group_by_key()
    counts = grouped.windowed_by(Tumbling(ms(10), grace=ms(grace_ms)), emit="final").count(name="n")
    counts.to_stream().foreach(lambda window, _: results.append(window.key))
    return builder.build()


@pytest.mark.parametrize(
    ("change", "late_ms"),
    [({}, 1000), ({"grace_ms": 5000}, 1000), ({"max_ahead": ms(1000)}, 10**15)],
    ids=["nothing", "more grace", "clocks set back"],
)
def test_each_window_comes_once_whatever_changes_midway(drive, restart_midway, change, late_ms):
    driver = drive(final_counts(results := []))
    send_all(driver, "in", 100)
    restart_midway(driver, late_ms, final_counts(results, **change))
    assert results == KEYS[:10]
    driver.restart()
    driver.send("in", "late", 1, timestamp_ms=1000)
    assert results == KEYS


def test_a_migration_is_refused_midway(drive, restart_midway):
    driver = drive(final_counts([]))
    send_all(driver, "in", 100)
    migrating = final_counts([])
    migrating.migrate("n", lambda count: count, version=1, key=str.upper, value_serde="long")
    with pytest.raises(StateError, match="while its windows are half closed"):
        restart_midway(driver, 1000, migrating)


def test_entries_that_expire_over_a_restart_still_leave_the_changelog(drive, monkeypatch):
    monkeypatch.setattr(task_state, "_EXPIRED_IN_A_COMMIT", 2)
    bench = Bench(drive, key_value_store("s", ttl=ms(10)))
    bench.put(*((key, 1) for key in KEYS))
    bench.driver.commit()
    bench.scan(at=100)
    with monkeypatch.context() as patch:
        patch.setattr(TaskState, "has_expired_entries", False)  # so only one commit is made
        bench.driver.restart()
    bench.driver.commit()
    logged = {it.key: it.value for it in bench.driver.read_raw("s-changelog")}
    assert logged == dict.fromkeys(key.encode() for key in KEYS)
