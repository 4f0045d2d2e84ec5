"""`streams show` prints a store, from Kafka or after a run over files."""

import json
import runpy

import pytest

from tests.helpers.waiting import wait_until

APP = """
    import os
    from datetime import timedelta
    from nakadipy.streams import StreamsBuilder, Tumbling

    def program(serde="long"):
        name, builder = os.environ["NAME"], StreamsBuilder()
        numbers = builder.stream(f"{name}-in", timestamp=lambda n: n)
        numbers.print()
        numbers.to(f"{name}-out")
        grouped = numbers.group_by_key()
        grouped.reduce(lambda a, b: a + b, name="sums", value_serde=serde)
        grouped.count(name="unlogged", changelog=False)
        grouped.windowed_by(Tumbling(timedelta(seconds=1), grace=timedelta(0))).count(name="recent")
        numbers.group_by(lambda n: {"odd": n % 2}, key_serde="json").count(name="parities")
        builder.global_table(f"{name}-shops", name="shops")
        return builder.build()

    def changed():
        return program("double")
"""
HOSTILE = "[red]\x1b[2J\x9b\u202e"


@pytest.fixture(autouse=True)
def _app(command):
    command.write("app.py", APP)


def entries(process):
    assert process.code == 0, process.err
    return [json.loads(line) for line in process.out.splitlines()]


def pairs(process):
    return [(entry["key"], entry["value"]) for entry in entries(process)]


def test_it_shows_what_is_committed_while_the_application_runs_and_after(
    kafka, launch, command, monkeypatch
):
    def show(*arguments, target="app:program", application_id=kafka.name):
        where = {"kafka_bootstrap_servers": kafka.address, "application_id": application_id}
        return command.run("streams", "show", target, *arguments, **where)

    monkeypatch.setenv("NAME", kafka.name)
    source, shops, out = kafka.topic("in", 3), kafka.topic("shops", 2), kafka.topic("out")
    kafka.send(shops, [("bonn", 1), ("gone", 2), ("gone", None), ("ulm", 3)])
    kafka.send(source, [("ada", 1), ("ada", 5001), ("ada", 5003), ("bob", 6000)])
    app = launch(runpy.run_path("app.py")["program"]())
    kafka.await_records(out, 4)
    upstream = kafka.producer(transactional_id=f"{kafka.name}-upstream")
    upstream.init_transactions(60)
    upstream.begin_transaction()
    upstream.produce(shops, "4", "uncommitted")
    assert upstream.flush(30) == 0
    assert pairs(show("shops")) == [("bonn", 1), ("ulm", 3)]
    upstream.abort_transaction(60)
    assert sorted(pairs(show("sums"))) == [("ada", 10_005), ("bob", 6000)]
    kafka.send(source, [("bob", 6001)])
    wait_until(lambda: len(kafka.messages(out)) == 5 or app.join(0))
    assert app.close(40)

    (partition,) = {it.partition() for it in kafka.messages(source) if it.key() == b"bob"}
    assert entries(show("sums", "bob")) == [
        {"partition": partition, "key": "bob", "value": 12_001, "timestamp_ms": 6001}
    ]
    assert pairs(show("recent", "ada")) == [({"key": "ada", "start_ms": 5000, "end_ms": 6000}, 2)]
    for refused, reason in [
        (show("sums", target="app:changed"), "its value_serde was 'long', and is now 'double'"),
        (show("sums", application_id=f"{kafka.name}x"), "has not run with this store"),
        (show("unlogged"), "has no changelog"),
    ]:
        assert (refused.code, refused.out, reason in refused.err) == (1, "", True), refused.err


def test_a_global_stores_processor_waits_out_an_outage(kafka, command):
    program = f"""
        from nakadipy import Retry
        from nakadipy.streams import Processor, StreamsBuilder, key_value_store

        outages = [Retry(after=0.01)] * 101

        class Filling(Processor):
            def process(self, key, value):
                if outages:
                    raise outages.pop()
                self.context.store("shops").put(key, value)

        builder = StreamsBuilder()
        builder.add_global_store(key_value_store("shops"), "{kafka.name}-shops", Filling)
        topology = builder.build()
    """
    command.write("outage.py", program)
    kafka.send(kafka.topic("shops"), [("bonn", 1)])
    where = {"kafka_bootstrap_servers": kafka.address, "application_id": kafka.name}
    process = command.run("streams", "show", "outage:topology", "shops", **where)
    assert pairs(process) == [("bonn", 1)]


@pytest.fixture
def show_local(command):
    events = [{"who": "ada", "n": 1}, {"who": HOSTILE, "n": 2}, {"who": "ada", "n": 3}]
    command.write("events.jsonl", "\n".join(map(json.dumps, events)))
    feed = ("--local", "t-in=events.jsonl", "--key", "who", "--value", "n", "--partitions", "2")
    return lambda *arguments: command.run(
        "streams", "show", "app:program", *arguments, *feed, env={"NAME": "t"}
    )


def test_after_a_run_over_files_only_the_store_is_printed_and_text_stays_text(show_local):
    process = show_local("sums")
    assert dict(pairs(process)) == {"ada": 4, HOSTILE: 2}
    assert process.out.replace("\n", "").isprintable()


def test_a_key_that_is_not_text_is_given_as_json(show_local):
    assert pairs(show_local("parities", '{"odd": 1}')) == [({"odd": 1}, 2)]


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [(["sums", "eve"], 1, "has nothing for the key 'eve'"), (["sum"], 2, "Did you mean 'sums'?")],
)
def test_an_absent_key_or_store_is_an_error(show_local, arguments, code, reason):
    process = show_local(*arguments)
    assert (process.code, process.out, reason in process.err) == (code, "", True)


INNER = """
    from datetime import timedelta
    from nakadipy.streams import Session, StreamsBuilder, Tumbling, transducers

    builder, long = StreamsBuilder(), timedelta(days=9)
    times = builder.stream("in", timestamp=lambda ms: ms)
    rows = times.map_values(lambda ms: {"at": ms})
    table = rows.to_table(name="rows", history=long)
    rows.join(table, lambda left, right: left, name="joined", grace=long)
    grouped = rows.group_by_key()
    grouped.count().suppress(long, name="held")
    days = Tumbling(timedelta(days=1), grace=long, zone="Europe/Berlin")
    grouped.windowed_by(days).collect(name="days")
    grouped.windowed_by(Session(long, grace=long)).collect(name="visits")
    rows.transduce(transducers.take(5), name="states")
"""
MIDNIGHT_MS = 1_729_980_000_000  # in Berlin, before the 25 hours of 27 October 2024
FIRST, SECOND = MIDNIGHT_MS + 1, MIDNIGHT_MS + 2
DAY = {"key": "ada", "start_ms": MIDNIGHT_MS, "end_ms": MIDNIGHT_MS + 25 * 3_600_000}


def rows_under(key):
    return [{"key": key, "value": {"at": ms}, "timestamp_ms": ms} for ms in (FIRST, SECOND)]


@pytest.mark.parametrize(
    ("store", "expected"),
    [
        (
            "rows-history",
            [
                {"key": "ada", "value": None, "timestamp_ms": None, "until_ms": FIRST},
                {"key": "ada", "value": {"at": FIRST}, "timestamp_ms": FIRST, "until_ms": SECOND},
            ],
        ),
        ("joined-waiting", rows_under("ada")),
        ("days", rows_under(DAY)),
        ("visits", rows_under("ada")),
        ("held", [{"key": "ada", "value": 2, "timestamp_ms": SECOND}]),
        ("states", [{"key": "ada", "value": [3], "timestamp_ms": SECOND}]),
    ],
)
def test_the_stores_that_steps_keep_for_themselves_show_the_users_values(command, store, expected):
    command.write("inner.py", INNER)
    events = (json.dumps({"who": "ada", "ms": ms}) for ms in (FIRST, SECOND))
    command.write("events.jsonl", "\n".join(events))
    feed = ("--local", "events.jsonl", "--key", "who", "--value", "ms")
    process = command.run("streams", "show", "inner:builder", store, "ada", *feed)
    assert entries(process) == [{"partition": 0, **entry} for entry in expected]
