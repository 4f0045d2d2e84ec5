import gzip
import json
import os
import signal
import time

import pytest

from tests.helpers.waiting import wait_until


@pytest.fixture(autouse=True)
def _topologies(command):
    command.write(
        "flows.py",
        """
        from datetime import timedelta
        from nakadipy.streams import *

        def copying(**options):
            builder = StreamsBuilder()
            builder.stream("in", **options).to("out")
            return builder

        builder = copying()
        topology = builder.build()
        numbers = copying(key_serde="long", value_serde="double")
        texts = copying(value_serde="string")

        def windows():
            builder = StreamsBuilder()
            grouped = builder.stream("in").group_by_key()
            window = Tumbling(timedelta(minutes=1), grace=timedelta(0))
            minutes = grouped.windowed_by(window, emit="final")
            minutes.count().to_stream().to("out")
            return builder

        def suppressed():
            builder = StreamsBuilder()
            builder.table("in").suppress(timedelta(minutes=1), name="held").to_stream().to("out")
            return builder

        def joined():
            builder = StreamsBuilder()
            window = JoinWindow(timedelta(seconds=1), grace=timedelta(0))
            pairs = builder.stream("a").join(builder.stream("b"), max, window=window)
            pairs.join(builder.table("names"), lambda n, name: [n, name]).to("out")
            return builder

        def dividing(**options):
            builder = StreamsBuilder(**options)
            builder.stream("in").map_values(lambda event: 1 / event["n"]).to("out")
            return builder

        lenient = dividing(on_processing_error=DeadLetterTopic("dead"))

        def impossible():
            StreamsBuilder().stream("in", value_serde="jsno")

        class Beat(Processor):
            def init(self, context):
                beat = lambda now_ms: context.forward("beat", context.task_id)
                context.schedule(timedelta(milliseconds=50), beat, clock="wall")

            def process(self, key, value):
                pass

        beating = StreamsBuilder()
        beating.stream("in").process(Beat).to("out")
        """,
    )


def event(seconds, **fields):
    return {
        "metadata": {"occurred_at": f"1970-01-01T00:{seconds // 60:02}:{seconds % 60:02}Z"}
    } | fields


@pytest.fixture
def run(command):
    def run(name, *options, **files):
        for stem, events in files.items():
            command.write(f"{stem}.jsonl", "".join(json.dumps(each) + "\n" for each in events))
        local = ["--local", "events.jsonl"] if "events" in files else []
        return command.run("streams", "run", f"flows:{name}", *local, *options)

    return run


def records(process):
    return [tuple(json.loads(line).values()) for line in process.out.splitlines()]


def warnings(process):
    return [line["event"] for line in process.logs if line["level"] == "warning"]


@pytest.mark.parametrize(
    ("name", "form"), [("topology", "text"), ("builder", "text"), ("copying", "mermaid")]
)
def test_describe_takes_a_topology_a_builder_or_a_function(command, name, form):
    flows = {}
    exec((command.folder / "flows.py").read_text(), flows)
    options = ["--mermaid"] if form == "mermaid" else []
    process = command.run("streams", "describe", f"flows:{name}", *options)
    assert (process.code, process.out.strip()) == (0, flows["topology"].describe(form).strip())


def test_a_run_prints_the_output_and_a_summary(run):
    events = [event(1, user={"id": 7}), event(2, user={"id": "ada"}), event(3)]
    process = run("topology", "--key", "user.id", events=events)
    assert [json.loads(line) for line in process.out.splitlines()] == [
        {"topic": "out", "key": key, "value": value, "timestamp_ms": time_ms}
        for key, value, time_ms in zip(["7", "ada", None], events, [1000, 2000, 3000], strict=True)
    ]
    assert warnings(process) == [
        "user.id is missing from 1 of 3 events in events.jsonl, and was taken as null"
    ]
    summary = [process.logs[-1][name] for name in ("event", "read", "written", "dropped")]
    assert (process.code, summary) == (0, ["finished", {"in": 3}, {"out": 3}, {}])


def test_an_event_without_a_time_gets_the_wall_clocks(run):
    before_ms = int(time.time() * 1000)
    process = run("topology", events=[event(1), {"n": 1}])
    assert before_ms <= records(process)[1][3] <= time.time() * 1000
    assert "their time is now" in warnings(process)[0]


def test_keys_and_values_are_written_with_the_sources_serdes(run):
    events = [event(1, id=7, price=1.5), event(2, id=7, price=None)]
    process = run("numbers", "--key", "id", "--value", "price", events=events)
    assert records(process) == [("out", 7, 1.5, 1000), ("out", 7, None, 2000)]


def test_a_gzipped_utf16_array_is_read(command, run):
    text = json.dumps([event(1, n="é")], indent=2, ensure_ascii=False)
    (command.folder / "day=1.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    assert records(run("texts", "--local", "day=1.gz", "--value", "n")) == [
        ("out", None, "é", 1000)
    ]


def test_output_cannot_drive_a_terminal(run):
    text = "\x1b[2J\x9b\u202e\n"
    process = run("texts", "--value", "text", events=[event(1, text=text)])
    assert process.out[:-1].isprintable()
    assert records(process) == [("out", None, text, 1000)]


def test_the_last_window_is_closed_only_on_request(run):
    events = [event(seconds, id="a") for seconds in (1, 2, 61, 3)]
    first = ("out", {"key": "a", "start_ms": 0, "end_ms": 60_000}, 2, 2000)
    last = ("out", {"key": "a", "start_ms": 60_000, "end_ms": 120_000}, 1, 61_000)
    left_open = run("windows", "--key", "id", events=events)
    assert (records(left_open), left_open.logs[-1]["dropped"]) == ([first], {"late": 1})
    assert "--close-windows" in warnings(left_open)[-1]
    closed = run("windows", "--key", "id", "--close-windows", "--partitions", 3, events=events)
    assert (records(closed), warnings(closed)) == ([first, last], ["a record was dropped"])


def test_what_is_suppressed_is_warned_of_too(run):
    process = run("suppressed", "--key", "id", events=[event(1, id="a")])
    assert (records(process), "--close-windows" in warnings(process)[0]) == ([], True)


def test_records_that_are_dropped_for_want_of_a_key_point_to_the_option(run):
    process = run("windows", "--close-windows", events=[event(1)])
    assert warnings(process)[-1] == "records of in have no key; name its field with --key"


def test_tables_are_fed_first_and_streams_side_by_side(run):
    process = run(
        "joined",
        *(f"--local={topic}={topic}.jsonl" for topic in ("a", "b", "names")),
        *("--key=id", "--key=names=code", "--value=n", "--value=names=name"),
        a=[event(1, id="k", n=1), event(600, id="k", n=4)],
        b=[event(2, id="k", n=2), event(601, id="k", n=3)],
        names=[event(900, code="k", name="Kim")],
    )
    assert records(process) == [("out", "k", [2, "Kim"], 2000), ("out", "k", [4, "Kim"], 601_000)]


def test_a_failing_step_shows_the_users_line_and_the_event(run):
    process = run("dividing", events=[event(1, n=2), event(2, n=0), event(3, n=1)])
    (failure,) = process.logs
    assert (process.code, records(process)) == (1, [("out", None, 0.5, 1000)])
    assert failure["input"] == "events.jsonl, line 2"
    assert '1 / event["n"]' in failure["exception"]


def test_a_dead_letter_is_printed_with_its_headers(run):
    process = run("lenient", events=[event(1, n=0)])
    ((topic, _, value, _, headers),) = records(process)
    assert (process.code, topic, json.loads(value)) == (0, "dead", event(1, n=0))
    assert dict(headers)["nakadipy-error"] == "ZeroDivisionError: division by zero"


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (7, "expected an event"),
        ({"metadata": {"occurred_at": "2013-01-01 10:15"}}, "with its zone"),
        ({"metadata": {"occurred_at": 1357035300}}, "with its zone"),
        (event(2, id="x"), "key_serde cannot write this str"),
    ],
)
def test_a_bad_event_ends_the_run_at_its_line(run, bad, reason):
    process = run("numbers", "--key=id", "--value=n", events=[event(1, id=1, n=2), bad])
    assert (process.code, records(process)) == (1, [("out", 1, 2.0, 1000)])
    assert process.logs[-1]["error"].startswith("events.jsonl, line 2: ")
    assert reason in process.logs[-1]["error"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("topology", "NAKADION_KAFKA_BOOTSTRAP_SERVERS is not set"),
        ("topology --key a", "need --local FILE"),
        ("topology --local none.jsonl", "cannot open none.jsonl"),
        ("topolgy --local -", "did you mean topology?"),
        ("Beat --local -", "name a Topology"),
        ("joined --local -", "--local a=FILE --local b=FILE --local names=FILE"),
        ("joined --local name=-", "Did you mean 'names'?"),
        ("joined --local a=- --local b=-", "only one --local"),
        ("topology --local - --key a --key b", "--key is given twice"),
        ("topology --local - --key a.", "name a field"),
        ("impossible --local -", 'StreamsBuilder().stream("in", value_serde="jsno")'),
    ],
)
def test_bad_usage_ends_with_2_and_advice(run, arguments, advice):
    process = run(*arguments.split())
    assert (process.code, process.out) == (2, "")
    assert advice in process.err


@pytest.mark.parametrize(("line", "code"), [("StreamsBuilder().stream('a b')", 2), ("1 / 0", 1)])
def test_an_error_on_import_shows_its_line(command, line, code):
    command.write("broken.py", f"from nakadipy.streams import StreamsBuilder\n{line}\n")
    process = command.run("streams", "describe", "broken:topology")
    assert (process.code, "line 2" in process.err, line in process.err) == (code, True, True)


def test_schedules_and_signals_work_while_a_pipe_is_quiet(command):
    os.mkfifo(command.folder / "pipe")
    process = command.start("streams", "run", "flows:beating", "--local=pipe", "--partitions=2")
    with (command.folder / "pipe").open("w"):
        wait_until(lambda: "0_0" in process.out and "0_1" in process.out)
        process.popen.send_signal(signal.SIGTERM)
        assert (process.code, process.logs[-1]["event"]) == (0, "stopped by SIGTERM")


def test_a_closed_output_ends_the_run_quietly(command, shell):
    command.write("many.jsonl", '{"n": 1}\n' * 20_000)
    process = shell("nakadipy streams run flows:lenient --local - < many.jsonl | head -1")
    assert (process.code, process.err, len(records(process))) == (0, "", 1)
