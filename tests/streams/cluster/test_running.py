import json
import sys
import threading

import pytest
from structlog.testing import capture_logs

from nakadipy.streams import (
    AppState,
    DeadLetterTopic,
    ProcessingError,
    Processor,
    QueryError,
    StateError,
    StreamsBuilder,
)
from tests.helpers.manual import file_of
from tests.helpers.streams import ms
from tests.helpers.waiting import failure_of, wait_until

GUARANTEES = ["exactly_once", "at_least_once"]


def word_count(source, sink):
    builder = StreamsBuilder()
    words = builder.stream(source).flat_map_values(str.split).group_by(lambda word: word)
    words.count(name="counts").to_stream().to(sink)
    return builder


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_words_are_counted_through_a_restart_and_a_lost_folder(kafka, launch, guarantee):
    source, sink = kafka.topic("text", 3), kafka.topic("out", 2)
    restored = []
    for round_, folder in enumerate(("a", "a", "b"), 1):
        app = launch(word_count(source, sink), folder=folder, processing_guarantee=guarantee)
        kafka.send(source, [(None, "to be or not to be")])
        output = kafka.await_records(sink, 6 * round_)
        assert app.close(30)
        restored.append(app.metrics().restored_records)
    assert sorted(count for word, count in output if word == "be") == [1, 2, 3, 4, 5, 6]
    assert restored[:2] == [0, 0]
    assert restored[2] >= 4


def test_it_goes_through_its_states_and_runs_once(kafka, launch):
    changes = []
    hooks = {"on_state_change": lambda old, new: changes.append(f"{old} > {new}")}
    app = launch(word_count(kafka.topic("in"), kafka.topic("out")), hooks=hooks)
    assert (app.health().consuming, app.metrics().active_tasks) == (True, ("0_0", "1_0"))
    assert app.close(30)
    assert app.close()
    assert changes == [
        "created > rebalancing",
        "rebalancing > running",
        "running > pending_shutdown",
        "pending_shutdown > not_running",
    ]
    with pytest.raises(RuntimeError, match="only once"):
        app.start()


def test_a_failure_ends_it_and_takes_back_its_transaction(kafka, launch, builder):
    source, sink = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).map_values(lambda value: 1 / value).to(sink)
    kafka.send(source, [("a", 1), ("b", 0)])
    heard = []
    hooks = {"on_exception": lambda error, thread: heard.append((error, thread.name))}
    app = launch(builder, wait=False, hooks=hooks, commit_interval_ms=60_000)
    with pytest.raises(ProcessingError, match="offset 1") as caught:
        app.join(60)
    assert (heard, app.state, app.health().live) == (
        [(caught.value, "nakadipy-streams")],
        AppState.ERROR,
        False,
    )
    assert kafka.read(sink) == []


def test_a_stop_commits_what_was_processed(kafka, launch):
    source, sink = kafka.topic("in"), kafka.topic("out")
    builder = StreamsBuilder()
    builder.stream(source).to(sink)
    app = launch(
        builder, commit_interval_ms=600_000, kafka_producer={"transaction.timeout.ms": 700_000}
    )
    kafka.send(source, [("a", 1)])
    wait_until(lambda: app.metrics().processed == 1)
    assert kafka.read(sink) == []
    app.stop()
    assert app.join(30)
    assert kafka.await_records(sink, 1) == [("a", 1)]


def test_close_gives_up_waiting_for_a_step_that_hangs(kafka, launch, builder):
    entered, released = threading.Event(), threading.Event()
    builder.stream(source := kafka.topic("in")).foreach(
        lambda value: (entered.set(), released.wait(60))
    )
    app = launch(builder)
    kafka.send(source, [("a", 1)])
    assert entered.wait(30)
    assert (app.close(0.1), app.state) == (False, AppState.PENDING_SHUTDOWN)
    released.set()


def test_a_state_folder_is_locked_versioned_and_cleaned_only_when_idle(kafka, launch, tmp_path):
    builder = word_count(kafka.topic("in"), kafka.topic("out"))
    app, folder = launch(builder, folder="a"), tmp_path / "a" / kafka.name
    with pytest.raises(StateError, match="another instance is using"):
        launch(builder, folder="a")
    with pytest.raises(RuntimeError, match="close"):
        app.clean_up()
    app.close()
    (folder / "instance.json").write_text('{"format": 2}')
    with pytest.raises(StateError, match="upgrade"):
        launch(builder, folder="a")
    app.clean_up()
    assert [path.name for path in folder.iterdir() if path.name != "lock"] == []


def test_headers_timestamps_and_empty_values_pass_unchanged(kafka, launch, builder):
    source, sink = (
        kafka.topic("in", config={"retention.ms": -1}),
        kafka.topic("out", config={"retention.ms": -1}),
    )
    builder.stream(source, value_serde="bytes").to(sink)
    producer = kafka.producer()
    for value in (b"", None):
        producer.produce(
            source, value, "k", timestamp=1_357_000_000_000, headers=[("h", b"1"), ("h", None)]
        )
    producer.flush(30)
    launch(builder)
    wait_until(lambda: len(kafka.messages(sink)) == 2)
    assert [(m.value(), m.timestamp()[1], m.headers()) for m in kafka.messages(sink)] == [
        (value, 1_357_000_000_000, [("h", b"1"), ("h", None)]) for value in (b"", None)
    ]


def test_dead_letters_and_computed_topics_are_created_and_written(kafka, launch):
    builder = StreamsBuilder(
        on_deserialization_error=DeadLetterTopic(f"{kafka.name}-letters"),
        on_processing_error="skip",
    )
    builder.stream(source := kafka.topic("in")).map_values(lambda size: "x" * size).to(
        lambda key, value: f"{kafka.name}-{key}"
    )
    producer = kafka.producer()
    for key, value in (("a", "{"), ("a", "2000000"), ("b", "1")):
        producer.produce(source, value, key)
    producer.flush(30)
    app = launch(builder)
    assert kafka.await_records(f"{kafka.name}-b", 1) == [("b", "x")]
    assert [message.value() for message in kafka.messages(f"{kafka.name}-letters")] == [b"{"]
    assert app.metrics().dropped == {"dead_lettered": 1, "skipped": 1}


def test_a_wall_clock_punctuator_commits_with_no_input(kafka, launch, builder):
    class Beat(Processor):
        def init(self, context):
            context.schedule(ms(50), lambda now_ms: context.forward("beat", now_ms), clock="wall")

        def process(self, key, value):
            pass

    builder.stream(kafka.topic("in")).process(Beat).to(sink := kafka.topic("out"))
    launch(builder)
    beats = [value for _, value in kafka.await_records(sink, 3)]
    assert beats == sorted(set(beats))


def test_a_join_waits_for_the_input_that_is_behind(kafka, launch, builder):
    orders, prices, sink = kafka.topic("orders"), kafka.topic("prices"), kafka.topic("out")
    builder.stream(orders).left_join(
        builder.table(prices), lambda order, price: price and price[0]
    ).to(sink)
    kafka.send(prices, [("k", [n, "x" * 1000]) for n in range(20_000)])
    kafka.send(orders, [("k", "x" * 1000)] * 20_000)
    launch(builder, kafka_consumer={"max.partition.fetch.bytes": 100_000})
    assert set(kafka.await_records(sink, 20_000)) == {("k", 19_999)}


def test_a_global_table_is_loaded_first_followed_and_kept(kafka, launch, builder):
    orders, names, sink = kafka.topic("orders", 2), kafka.topic("names", 3), kafka.topic("out")
    table = builder.global_table(names, name="names")
    builder.stream(orders).left_join(table, lambda order, name: name, key=lambda order: order).to(
        sink
    )
    kafka.send(names, [(str(n), f"name {n}") for n in range(3000)])
    kafka.send(orders, [("a", "2999")])
    app = launch(builder, folder="a")
    assert kafka.await_records(sink, 1) == [("a", "name 2999")]
    kafka.send(names, [("7", None), ("new", "late")])
    wait_until(lambda: app.kv_store("names").get("new") and not app.kv_store("names").get("7"))
    app.close()
    for partition in range(3):
        kafka.truncate(names, 900, partition)
    assert len(list(launch(builder, folder="a").kv_store("names").all())) == 3000


def test_queries_see_only_what_is_committed_and_say_whether_to_retry(kafka, launch):
    source = kafka.topic("in")
    builder = StreamsBuilder()
    builder.stream(source).group_by_key().count(name="counts")
    app = launch(
        builder,
        commit_interval_ms=600_000,
        kafka_producer={"transaction.timeout.ms": 700_000},
        wait=False,
    )
    counts = app.kv_store("counts")
    wait_until(lambda: app.state is AppState.RUNNING, timeout=60)
    kafka.send(source, [("a", 1)])
    wait_until(lambda: app.metrics().processed == 1)
    assert counts.get("a") is None
    for query, message in (
        (lambda: app.kv_store("count"), "did you mean"),
        (lambda: app.window_store("counts"), "key-value"),
    ):
        with pytest.raises(QueryError, match=message) as caught:
            query()
        assert not caught.value.retry
    app.close()
    with pytest.raises(QueryError, match="has ended") as caught:
        counts.get("a")
    assert not caught.value.retry
    assert json.dumps(list(launch(builder).kv_store("counts").all())) == '[["a", 1]]'


def test_the_manuals_program_prints_its_count(kafka, command):
    source = kafka.topic("text")
    kafka.send(source, [(None, "to be")])
    program = file_of("kafka", "count.py")
    command.write(
        "app.py", program.replace('"text"', repr(source)).replace("word-count", kafka.name)
    )
    process = command.run("app.py", program=sys.executable, kafka_bootstrap_servers=kafka.address)
    assert (process.code, process.out) == (0, "1\n")


def test_the_logged_traceback_of_a_failed_step_begins_in_the_users_code(kafka, builder, launch):
    topic = kafka.topic("in")
    builder.stream(topic).map_values(lambda value: 1 / value).to(kafka.topic("out"))
    kafka.send(topic, [("k", 0)])
    with capture_logs() as logs:
        failure_of(launch(builder, wait=False), ProcessingError)
    [trace] = [it["exception"] for it in logs if it["event"] == "application failed"]
    assert __file__ in trace.splitlines()[1]
