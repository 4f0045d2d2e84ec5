"""What a deploy, an operator or an outsized record does to a running application."""

import json

import pytest
from confluent_kafka.admin import NewPartitions

from nakadipy.streams import (
    AppState,
    DeadLetterTopic,
    KafkaError,
    StateError,
    StreamsBuilder,
    TopicError,
    Tumbling,
)
from nakadipy.streams.cluster.progress_copies import ProgressCopier
from nakadipy.streams.cluster.tasks import Tasks
from tests.helpers.streams import ms
from tests.helpers.waiting import failure_of, wait_until
from tests.streams.cluster.conftest import QUICK_FAILOVER

QUICK_METADATA = QUICK_FAILOVER | {"topic.metadata.refresh.interval.ms": 300}


@pytest.mark.parametrize("first_joins", [False, True], ids=["added", "removed"])
def test_a_version_with_another_join_waits_for_the_running_one(kafka, launch, first_joins):
    orders, prices, out = kafka.topic("orders", 2), kafka.topic("prices", 2), kafka.topic("out")

    def version(joins):
        builder = StreamsBuilder()
        stream = builder.stream(orders)
        if joins:
            stream = stream.left_join(builder.table(prices, name="prices"), lambda order, _: order)
        stream.map_values(lambda order: [order, joins]).to(out)
        return builder

    leaving, old = (launch(version(first_joins)) for _ in range(2))
    new = launch(version(not first_joins), wait=False)
    wait_until(lambda: f"only one of the two reads {prices}" in (new.health().detail or ""), 60)
    assert (new.health().ready, new.health().live) == (True, True)
    assert leaving.close(40)  # a rebalance, during which the group shows no topics
    kafka.send(orders, [("k", 1)])
    kafka.await_records(out, 1)
    assert old.state is AppState.RUNNING
    assert old.close(40)
    kafka.send(orders, [("k", 2)])
    assert kafka.await_records(out, 2) == [("k", [1, first_joins]), ("k", [2, not first_joins])]


def test_of_two_versions_that_have_got_into_the_group_one_leaves_and_waits(
    kafka, launch, monkeypatch
):
    orders, prices, out = kafka.topic("orders", 2), kafka.topic("prices", 2), kafka.topic("out")
    joining, plain = StreamsBuilder(), StreamsBuilder()
    joining.stream(orders).left_join(joining.table(prices), lambda *_: "joined").to(out)
    plain.stream(orders).map_values(lambda _: "plain").to(out)
    first = launch(joining)
    require, skips = Tasks.require_like_members, [True]
    monkeypatch.setattr(  # as if the second had looked before the first joined
        Tasks, "require_like_members", lambda tasks: skips.pop() if skips else require(tasks)
    )
    apps = {"joined": first, "plain": launch(plain, wait=False)}

    def waiting():
        details = {name: app.join(0) or app.health().detail or "" for name, app in apps.items()}
        names = [name for name, detail in details.items() if "another topology, so" in detail]
        is_settled = any(app.state is AppState.RUNNING for app in apps.values())
        return is_settled and len(names) == 1 and names[0]

    wait_until(waiting, 90)
    kafka.send(orders, [("k", 1)])
    [(_, winner)] = kafka.await_records(out, 1)
    assert apps.pop(winner).close(40)
    kafka.send(orders, [("k", 2)])
    assert kafka.await_records(out, 2) == [("k", winner), ("k", *apps)]


def test_a_version_with_other_stores_that_comes_back_into_the_group_leaves_again(
    kafka, launch, monkeypatch
):
    source, out = kafka.topic("in", 4), kafka.topic("out")
    counting, plain = StreamsBuilder(), StreamsBuilder()
    counting.stream(source).group_by_key().count().to_stream().to(out)
    plain.stream(source).map_values(lambda _: "plain").to(out)
    running = launch(counting)
    require, skips = Tasks.require_like_members, [True]
    monkeypatch.setattr(  # as librdkafka rejoins after a freeze, without asking
        Tasks, "require_like_members", lambda tasks: skips.pop() if skips else require(tasks)
    )
    woken = launch(plain, wait=False)
    wait_until(lambda: woken.join(0) or "another topology, so" in (woken.health().detail or ""), 60)
    kafka.send(source, [(f"k{number:02}", 0) for number in range(20)])
    assert sorted(kafka.await_records(out, 20)) == [(f"k{number:02}", 1) for number in range(20)]
    assert running.state is AppState.RUNNING


def test_interceptors_do_not_hear_of_the_copies(kafka, launch):
    keys = []

    class Listener:
        def on_acknowledge(self, message, error):
            keys.append(message.key)

    source, out = kafka.topic("in"), kafka.topic("out", config={"retention.ms": "-1"})
    kafka.send(source, [("k", 101), ("k", 111)])
    app = launch(final_counts(source, out), interceptors=[Listener()])
    kafka.await_records(out, 1)
    assert app.close(40)
    assert set(keys) == {b"100"}


def grow(kafka, topic):
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: kafka.partitions(topic) == 2)


def test_a_stateless_application_takes_a_new_partition(kafka, launch, builder):
    builder.stream(source := kafka.topic("in")).to(out := kafka.topic("out"))
    launch(builder, kafka_consumer=QUICK_METADATA)
    grow(kafka, source)
    wait_until(lambda: len(kafka.producer().list_topics(source).topics[source].partitions) == 2)
    (producer := kafka.producer()).produce(source, "1", "k", partition=1)
    assert producer.flush(30) == 0
    assert kafka.await_records(out, 1) == [("k", 1)]


def test_one_with_state_says_what_to_do(kafka, launch, builder):
    builder.stream(source := kafka.topic("in")).group_by_key().count()
    app = launch(builder, kafka_consumer=QUICK_METADATA)
    grow(kafka, source)
    assert "streams reset" in str(failure_of(app, TopicError))


def test_an_offset_that_another_tool_has_moved_is_honoured(kafka, launch, builder, logs):
    source, out = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).group_by_key().reduce(lambda a, b: a + b).to_stream().to(out)
    kafka.send(source, [("k", 1)])
    app = launch(builder)
    kafka.await_records(out, 1)
    assert app.close(40)
    kafka.send(source, [("k", 10), ("k", 100)])
    kafka.commit(kafka.name, source, 2)
    launch(builder)
    assert kafka.await_records(out, 2) == [("k", 1), ("k", 101)]
    assert logs.saying("offsets were set by another tool")


def final_counts(source, out):
    """Counts in windows of 10 ms. A record's value is its time."""
    builder = StreamsBuilder()
    grouped = builder.stream(source, timestamp=lambda at: at).group_by_key()
    counts = grouped.windowed_by(Tumbling(ms(10), grace=ms(0)), emit="final").count(name="counts")
    counts.to_stream().select_key(lambda window, _: str(window.start_ms)).to(out)
    return builder


@pytest.fixture
def with_a_closed_window(kafka, launch):
    """The input and the output of an application that has closed one window, and has stopped."""
    source, out = kafka.topic("in"), kafka.topic("out", config={"retention.ms": "-1"})
    kafka.send(source, [("k", 101), ("k", 102), ("k", 111)])
    app = launch(final_counts(source, out))
    assert kafka.await_records(out, 1) == [("100", 2)]
    assert app.close(40)
    return source, out


def test_no_window_closes_twice_after_an_offset_was_moved(kafka, launch, with_a_closed_window):
    source, out = with_a_closed_window
    aborted = kafka.producer(transactional_id=f"{kafka.name}-crashed")
    aborted.init_transactions(60)
    aborted.begin_transaction()
    for _ in range(50):
        aborted.produce(f"{kafka.name}-counts-changelog", "never", "committed")
    assert aborted.flush(30) == 0
    aborted.abort_transaction(60)
    kafka.send(source, [("k", 121)])
    kafka.commit(kafka.name, source, 0)
    app = launch(final_counts(source, out))
    assert kafka.await_records(out, 2) == [("100", 2), ("110", 2)]
    assert app.close(40)
    assert app.metrics().dropped == {"late": 2}


def test_a_move_is_refused_if_a_version_that_copies_no_clocks_ran_last(
    kafka, launch, with_a_closed_window, monkeypatch
):
    source, out = with_a_closed_window
    kafka.send(source, [("k", 121)])
    with monkeypatch.context() as patch:
        patch.setattr(ProgressCopier, "send", lambda *_: None)
        earlier = launch(final_counts(source, out))
        kafka.await_records(out, 2)
        assert earlier.close(40)
    kafka.commit(kafka.name, source, 0)
    with pytest.raises(StateError, match="dropped its clocks"):
        launch(final_counts(source, out), wait=False).join(60)


def test_an_idle_task_and_one_without_input_add_no_copies_to_the_changelog(kafka, launch):
    builder = StreamsBuilder(advance_on_idle=ms(10))
    grouped = builder.stream(source := kafka.topic("in", 2)).group_by_key()
    grouped.windowed_by(Tumbling(ms(10), grace=ms(0))).count(name="counts")
    kafka.send(source, [("k", 1)], partition=0)
    app = launch(builder)
    changelog = f"{kafka.name}-counts-changelog"
    wait_until(lambda: app.metrics().processed, 60)
    commits = app.metrics().commits
    wait_until(lambda: app.metrics().commits > commits + 5, 60)
    assert [it.partition() for it in kafka.messages(changelog)] == [0] * 3  # entry, copy and seal


def test_no_migration_is_applied_twice_after_an_offset_was_moved(kafka, launch, builder):
    source, out = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).group_by_key().reduce(lambda a, b: a + b, name="sum").to_stream().to(out)
    kafka.send(source, [("k", 1)])
    app = launch(topology := builder.build())
    kafka.await_records(out, 1)
    assert app.close(40)
    assert launch(topology.migrate("sum", lambda euros: 100 * euros, version=1)).close(40)
    kafka.commit(kafka.name, source, 0)
    launch(topology)
    assert kafka.await_records(out, 2) == [("k", 1), ("k", 101)]


def test_a_large_record_still_becomes_a_dead_letter(kafka, launch):
    builder = StreamsBuilder(on_processing_error=DeadLetterTopic(dead := kafka.topic("dead")))
    builder.stream(source := kafka.topic("in")).map_values(lambda text: text / 2)
    kafka.send(source, [("k", text := "x" * 600_000)])
    launch(builder)
    assert kafka.await_records(dead, 1) == [("k", text)]
    header = dict(kafka.messages(dead)[0].headers())["nakadipy-record"]
    assert json.loads(header)["value"] == "(it is too large for a header)"


def test_an_output_topic_that_it_has_made_takes_a_time_in_the_future(kafka, launch, builder):
    source, out = kafka.topic("in"), f"{kafka.name}-out"
    builder.stream(source, timestamp=lambda at: at).to(out)
    kafka.send(source, [("k", later_ms := 4_000_000_000_000)])
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", later_ms)]


def test_an_oversized_entry_is_named(kafka, launch, builder):
    builder.stream(source := kafka.topic("in")).group_by_key().reduce(lambda a, b: a + b)
    kafka.send(source, [("small", "x"), *[("big", "x" * 600_000)] * 2])
    error = failure_of(launch(builder, wait=False), KafkaError)
    assert "the key b'big' in partition 0 has 1,200,011 bytes" in str(error)


def test_a_task_can_have_more_windows_than_fit_beside_its_offsets_as_text(kafka, launch, builder):
    source, out = kafka.topic("in"), kafka.topic("out")
    grouped, now_ms = (
        builder.stream(source, timestamp=lambda at: at).group_by_key(),
        1_700_000_000_000,
    )
    for number in range(40):
        windowed = grouped.windowed_by(Tumbling(ms(10), grace=ms(0)), emit="final")
        counts = windowed.count(
            name=f"a-rather-long-name-{number}", backend="memory", changelog=False
        )
    counts.to_stream().map(lambda window, _: ("start", window.start_ms - now_ms)).to(out)
    for times in ([0, 10], [5, 20, 30]):
        kafka.send(source, [("k", now_ms + time_ms) for time_ms in times])
        app = launch(builder)
        kafka.await_records(out, len(times) - 1)
        assert app.close(40)
    assert kafka.read(out) == [("start", 0), ("start", 20)]
    assert app.metrics().dropped == {"late": 40}
