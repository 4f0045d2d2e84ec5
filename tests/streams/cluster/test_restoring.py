import functools
import random
import struct
import threading
import time

import pytest

from nakadipy.streams import AppState, StateError, StreamsBuilder, Tumbling
from nakadipy.streams.state.backend import MemoryBackend
from nakadipy.streams.state.bulk_load import BulkLoader
from tests.helpers.streams import ms
from tests.helpers.waiting import wait_until


@pytest.fixture
def launch(launch):
    """Most of these changelogs are written by the test, and so come without offsets."""
    return functools.partial(launch, on_state_mismatch="continue")


def stored(number, version=1):
    return struct.pack(">Bq", version, 0) + b"%d" % number


class Counting:
    """A count on one topic, whose changelog the test may write before the application does."""

    def __init__(self, kafka, partitions=1, policy="compact"):
        self.kafka = kafka
        self.source = kafka.topic("in", partitions)
        self.changelog = kafka.topic(
            "counts-changelog", partitions, {"cleanup.policy": policy, "retention.ms": -1}
        )

    def topology(self, **options):
        builder = StreamsBuilder()
        builder.stream(self.source).group_by_key().count(name="counts", **options)
        return builder

    def write(self, counts, ending=None, partition=0, writer="w"):
        producer = self.kafka.producer(
            **{"transactional_id": f"{self.kafka.name}-{writer}"} if ending else {}
        )
        if ending:
            producer.init_transactions(30)
            producer.begin_transaction()
        for key, count in counts.items():
            producer.produce(
                self.changelog, None if count is None else stored(count), key, partition
            )
        assert producer.flush(30) == 0
        if ending in ("commit", "abort"):
            getattr(producer, f"{ending}_transaction")(30)
        return producer


def contents(app):
    return dict(app.kv_store("counts").all())


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([], {}),
        ([({"a": 1}, None)], {"a": 1}),
        ([({"a": 1, "b": 2}, "commit"), ({"b": None}, "commit")], {"a": 1}),
        ([({"a": 1}, "commit"), ({"a": 9, "b": 9}, "abort")], {"a": 1}),
        ([({"a": 9}, "abort")], {}),
    ],
    ids=["empty", "one record", "ends in a marker", "ends aborted", "all aborted"],
)
def test_a_restore_finishes_with_what_was_committed(kafka, launch, writes, expected):
    counting = Counting(kafka)
    for counts, ending in writes:
        counting.write(counts, ending)
    assert contents(launch(counting.topology())) == expected


def test_a_restore_waits_out_an_open_transaction_that_hides_a_later_commit(kafka, launch):
    counting = Counting(kafka)
    dead = counting.write({"a": 9}, "open", writer="dead")
    counting.write({"a": 2}, "commit")
    app = launch(counting.topology(), wait=False)
    wait_until(
        lambda: app.health().state == "restoring" and app.metrics().restore_remaining, timeout=60
    )
    assert app.state is AppState.REBALANCING
    dead.abort_transaction(30)
    wait_until(lambda: app.state is AppState.RUNNING)
    assert contents(app) == {"a": 2}


class Gated(MemoryBackend):
    """Holds a restore up at its first write, and is slow after that."""

    def __init__(self):
        super().__init__()
        self.entered, self.opened = threading.Event(), threading.Event()

    def write(self, changes):
        self.entered.set()
        assert self.opened.wait(60)
        time.sleep(0.02)
        super().write(changes)


MANY = {f"key-{n:040}": n for n in range(30_000)}
SMALL_FETCHES = {
    "queued.min.messages": 100,
    "max.partition.fetch.bytes": 1000,
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 100,
}


def in_small_batches(counting, partition):
    producer = counting.kafka.producer(batch_num_messages=200)
    for key, count in MANY.items():
        producer.produce(counting.changelog, stored(count), key, partition)
    assert producer.flush(30) == 0


def test_a_changelog_that_is_truncated_meanwhile_is_restored_from_what_is_left(kafka, launch, logs):
    counting, gate = Counting(kafka, policy="compact,delete"), Gated()
    in_small_batches(counting, 0)
    app = launch(
        counting.topology(backend=lambda name, partition: gate),
        wait=False,
        kafka_consumer=SMALL_FETCHES,
    )
    assert gate.entered.wait(60)
    kafka.truncate(counting.changelog, 29_990)
    gate.opened.set()
    wait_until(lambda: app.join(0) or app.state is AppState.RUNNING, timeout=60)
    assert contents(app) == dict(list(MANY.items())[-10:])
    assert len(logs.saying("state may be missing")) == 1


def test_a_rebalance_in_the_middle_of_a_restore_loses_nothing(kafka, launch):
    counting, gates = Counting(kafka, 2), [Gated(), Gated()]
    for partition, gate in enumerate(gates):
        in_small_batches(counting, partition)
        gate.opened.set()
    first = launch(
        counting.topology(backend=lambda name, p: gates[p]),
        wait=False,
        kafka_consumer=SMALL_FETCHES,
    )
    wait_until(lambda: first.metrics().restored_records, timeout=60)
    second = launch(counting.topology(), wait=False)
    wait_until(lambda: first.metrics().rebalances == 2)
    assert first.metrics().restored_records < 2 * len(MANY)
    wait_until(lambda: first.state is second.state is AppState.RUNNING, timeout=60)
    assert contents(first) == contents(second) == MANY


@pytest.fixture
def in_bulk(monkeypatch):
    """Makes a short changelog count as long, and come in many slices."""
    monkeypatch.setattr("nakadipy.streams.cluster.restoring._LONG_RESTORE_OFFSETS", 100)
    monkeypatch.setattr("nakadipy.streams.cluster.restoring._SLICE_RECORDS", 70)


def write_at_random(counting, partitions):
    """Writes, overwrites and deletes counts. Returns what is left of the committed ones."""
    chance, left = random.Random(1), {}
    for number, ending in enumerate(["commit", None, "abort", "commit", None] * partitions):
        partition = number // 5
        counts = {
            f"{partition}-{chance.randrange(400)}": chance.choice([None, number, number + 100])
            for _ in range(300)
        }
        counting.write(counts, ending, partition)
        if ending != "abort":
            left |= counts
    return {key: count for key, count in left.items() if count is not None}


def test_a_bulk_load_restores_what_was_committed_and_is_kept(kafka, launch, in_bulk):
    counting = Counting(kafka, 2)
    expected = write_at_random(counting, 2)
    app = launch(counting.topology(), folder="a")
    assert contents(app) == expected
    app.close()
    app = launch(counting.topology(), folder="a")
    assert (app.metrics().restored_records, contents(app)) == (0, expected)


def test_a_standby_that_was_loaded_in_bulk_goes_on_following(kafka, launch, in_bulk):
    counting = Counting(kafka)
    expected = write_at_random(counting, 1)
    apps = [launch(counting.topology(), standby_replicas=1) for _ in range(2)]
    wait_until(lambda: all(app.metrics().restored_records for app in apps))
    kafka.send(counting.source, [("new", 1)])

    def copies():
        return [dict(app.kv_store("counts", stale=True).all()) for app in apps]

    wait_until(lambda: copies() == [expected | {"new": 1}] * 2)


def test_a_rebalance_in_the_middle_of_a_bulk_load_loses_nothing(kafka, launch, monkeypatch):
    monkeypatch.setattr("nakadipy.streams.cluster.restoring._LONG_RESTORE_OFFSETS", 100)
    counting, load, hurry = Counting(kafka, 2), BulkLoader.load, threading.Event()
    for partition in range(2):
        in_small_batches(counting, partition)

    def load_slowly(*arguments):
        hurry.wait(0.5)
        load(*arguments)

    monkeypatch.setattr(BulkLoader, "load", load_slowly)
    first = launch(counting.topology(), wait=False, kafka_consumer=SMALL_FETCHES)
    wait_until(lambda: first.metrics().restored_records, timeout=60)
    second = launch(counting.topology(), wait=False)
    wait_until(lambda: first.metrics().rebalances == 2, timeout=60)
    assert first.metrics().restored_records < 2 * len(MANY)
    hurry.set()
    wait_until(lambda: first.state is second.state is AppState.RUNNING, timeout=60)
    assert contents(first) == contents(second) == MANY


def test_only_the_tail_is_replayed_into_a_copy_that_is_behind(kafka, launch):
    counting = Counting(kafka)
    counting.write({str(n): n for n in range(100)}, "commit")
    launch(counting.topology(), folder="a").close()
    counting.write({"0": None, "new": 1}, "commit")
    app = launch(counting.topology(), folder="a")
    assert (app.metrics().restored_records, len(contents(app)), contents(app)["new"]) == (2, 100, 1)


@pytest.mark.parametrize("why", ["made again", "so old"])
def test_a_copy_that_its_changelog_cannot_vouch_for_is_wiped(kafka, launch, logs, why):
    counting = Counting(kafka)
    counting.write({"a": 1})
    launch(counting.topology(), folder="a").close()
    if why == "made again":
        kafka.delete(counting.changelog)
        kafka.topic("counts-changelog", 1, {"cleanup.policy": "compact"})
    else:
        kafka.change(counting.changelog, "delete.retention.ms", "1")
    counting.write({"b": 1, "c": 1})
    app = launch(counting.topology(), folder="a")
    assert why in logs.wait_for("restored from scratch")["reason"]
    assert "".join(contents(app)) == ("bc" if why == "made again" else "abc")


def test_a_changelog_of_a_later_format_is_refused(kafka, launch):
    counting = Counting(kafka)
    producer = kafka.producer()
    producer.produce(counting.changelog, stored(1, version=2), "a")
    producer.flush(30)
    with pytest.raises(StateError, match="upgrade"):
        launch(counting.topology())


def test_gaps_in_the_input_do_not_stall_it_and_are_committed_past(kafka, launch):
    counting = Counting(kafka)
    producer = kafka.producer(transactional_id=kafka.name)
    producer.init_transactions(30)
    for ending in ("abort", "commit", "abort"):
        producer.begin_transaction()
        producer.produce(counting.source, "1", ending)
        producer.flush(30)
        getattr(producer, f"{ending}_transaction")(30)
    app = launch(counting.topology())
    wait_until(
        lambda: contents(app) == {"commit": 1} and app.metrics().lag == {(counting.source, 0): 0}
    )


def test_input_that_has_aged_out_is_reported_and_passed(kafka, launch, logs):
    counting = Counting(kafka)
    kafka.send(counting.source, [("a", 1)])
    app = launch(counting.topology())
    wait_until(lambda: contents(app))
    app.close()
    kafka.send(counting.source, [("gone", 1), ("gone", 1), ("b", 1)])
    kafka.truncate(counting.source, 3)
    app = launch(counting.topology())
    wait_until(lambda: contents(app) == {"a": 1, "b": 1})
    line = logs.wait_for("deleted before they were read")
    assert (line["from_offset"], line["until_offset"]) == (1, 3)


def windowed(source):
    builder = StreamsBuilder()
    times = builder.stream(source, timestamp=lambda value: value)
    times.group_by_key().windowed_by(Tumbling(ms(1000), grace=ms(0))).count(name="windows")
    return builder


def logged_windows(kafka):
    """The changelog's entries, without the tombstones that carry the task's progress."""
    return [it for it in kafka.messages(f"{kafka.name}-windows-changelog") if it.value()]


def test_the_windows_of_old_events_are_logged_under_todays_time(kafka, launch):
    app = launch(windowed(source := kafka.topic("in")))
    began_ms = time.time() * 1000
    kafka.send(source, [("a", 1_357_000_000_000)])
    (message,) = wait_until(lambda: logged_windows(kafka))
    assert message.timestamp()[1] >= began_ms - 1
    app.close()
    assert [count for _, count in launch(windowed(source)).window_store("windows").all()] == [1]


@pytest.mark.parametrize(("kept", "is_reported"), [(3, False), (1, True)])
def test_expiry_of_a_changelog_is_reported_only_if_it_took_live_windows(
    kafka, launch, kept, is_reported
):
    changelog = f"{kafka.name}-windows-changelog"
    app = launch(windowed(source := kafka.topic("in")))
    for number, pair in enumerate([("a", 1000), ("a", 2000), ("b", 9000), ("c", 9000)], 1):
        kafka.send(source, [pair])
        messages = wait_until(lambda: (found := logged_windows(kafka))[number - 1 :] and found)  # noqa: B023
    app.close()
    kafka.truncate(changelog, messages[-kept].offset())
    assert launch(windowed(source)).metrics().incomplete_restores == is_reported


@pytest.mark.parametrize("gone", ["no offsets", "'counts' was deleted"])
def test_state_and_offsets_that_do_not_match_stop_it_unless_it_is_told(kafka, launch, logs, gone):
    counting = Counting(kafka)
    kafka.send(counting.source, [("a", 1)])
    app = launch(counting.topology())
    wait_until(lambda: contents(app))
    app.close()
    assert launch(counting.topology(), on_state_mismatch="stop").close()
    if gone == "no offsets":
        kafka.admin.delete_consumer_groups([kafka.name])[kafka.name].result()
    else:
        kafka.delete(counting.changelog)
    for _ in range(2):
        with pytest.raises(StateError, match=f"{gone}.*ON_STATE_MISMATCH=continue"):
            launch(counting.topology(), on_state_mismatch="stop")
    app = launch(counting.topology())
    assert app.close()
    assert app.metrics().incomplete_restores == 1
    assert gone in logs.wait_for("do not match")["problem"]
    assert launch(counting.topology(), on_state_mismatch="stop").metrics().incomplete_restores == 0


def test_a_start_that_is_refused_writes_nothing(kafka, launch):
    counting = Counting(kafka)
    in_small_batches(counting, 0)
    kafka.send(other := kafka.topic("other"), [("a", 1)])
    builder = counting.topology()
    builder.stream(other).to(copy := kafka.topic("copy"))
    with pytest.raises(StateError, match="no offsets"):
        launch(builder, on_state_mismatch="stop", kafka_consumer=SMALL_FETCHES)
    assert kafka.read(copy) == []


def test_a_new_store_is_no_mismatch(kafka, launch):
    counting = Counting(kafka)
    assert launch(counting.topology(), on_state_mismatch="stop").close()
    extended = counting.topology()
    extended.stream(counting.source).group_by_key().count(name="more")
    assert launch(extended, on_state_mismatch="stop").state is AppState.RUNNING


@pytest.mark.parametrize(("remembered_ms", "restored"), [(1, "bc"), (3_600_000, "abc")])
def test_a_global_table_that_may_have_missed_deletions_is_loaded_afresh(
    kafka, launch, builder, remembered_ms, restored
):
    config = {"cleanup.policy": "compact,delete", "delete.retention.ms": remembered_ms}
    builder.global_table(topic := kafka.topic("rows", 1, config), name="counts")
    kafka.send(topic, [("a", 1)])
    assert launch(builder, folder="a").close()
    kafka.send(topic, [("b", 1), ("c", 1)])
    kafka.truncate(topic, 1)  # as compaction would, once it had dropped a deletion of "a"
    assert "".join(contents(launch(builder, folder="a"))) == restored


def test_a_stop_during_one_tasks_restore_commits_the_others(kafka, launch):
    counting = Counting(kafka, 2)
    open_writer = counting.write({"a": 9}, "open", partition=1)
    app = launch(counting.topology(), wait=False, commit_interval_ms=20_000)
    wait_until(lambda: app.metrics().commits, timeout=60)
    kafka.send(counting.source, [("b", 1)], partition=0)
    wait_until(lambda: app.metrics().processed)
    app.stop()
    assert app.join(30)
    open_writer.abort_transaction(30)
    wait_until(lambda: [m.key() for m in kafka.messages(counting.changelog)] == [b"b"])
