import os
from pathlib import Path

import pytest

from tests.helpers.waiting import wait_until


def write_events(count, then=""):
    Path("events.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(count)) + then)


def run_local(command, handler, **settings):
    return command.run("run", f"app:{handler}", "--local", "events.jsonl", **settings)


@pytest.mark.parametrize(
    ("count", "settings"),
    [
        (0, {}),
        (3456, {}),
        (150, {"batch_limit": 7, "batch_flush_timeout_secs": 600, "stream_limit": 40}),
        (50, {"max_uncommitted_events": 3}),
    ],
)
def test_every_event_arrives_once_and_in_order(command, count, settings):
    write_events(count)
    process = run_local(command, "show", **settings)
    assert (process.code, process.out.split()) == (0, [str(n) for n in range(count)])


def test_settings_for_a_real_nakadi_play_no_part(command, server):
    write_events(1)
    real = {"nakadi_host": server.url, "access_token_path": "missing", "subscription_id": "x"}
    process = run_local(command, "show", env={"HTTP_PROXY": server.url}, event_types="a", **real)
    assert (process.code, process.out, server.accepted) == (0, "0\n", 0)
    assert {entry["level"] for entry in process.logs} == {"info"}


def test_a_bad_record_is_named_after_the_events_before_it_were_handled(command):
    write_events(120, then='{"n": oops}\n{"n": 999}\n')
    process = run_local(command, "show")
    assert (process.code, len(process.out.split())) == (1, 120)
    assert process.logs[-1]["error"].startswith("events.jsonl, line 121: ")


def test_an_event_that_does_not_fit_is_traced_to_its_line(command):
    write_events(299, then='\n{"n": "x"}\n')
    process = run_local(command, "Typed")
    assert process.code == 1
    assert process.logs[-1]["event"].endswith("events.jsonl, line 301")


def test_a_missing_file_is_bad_usage(command):
    process = run_local(command, "show")
    assert process.code == 2
    assert "cannot open events.jsonl" in process.err


@pytest.mark.parametrize(
    ("handler", "code"), [("stop", 0), ("abort", 1), ("CommittingAtStop", 0), ("Holding", 1)]
)
def test_it_ends_whatever_the_handler_does(command, handler, code):
    write_events(200)
    process = run_local(command, handler)
    assert process.code == code
    assert ("holds events back" in process.err) == (handler == "Holding")


@pytest.mark.parametrize("handler", ["Holding", "CommittingAtStop"])
def test_a_handler_that_sits_on_a_whole_window_fails_the_run(command, handler):
    write_events(5000)
    process = run_local(command, handler)
    assert process.code == 1
    assert "NAKADION_MAX_UNCOMMITTED_EVENTS (1,000)" in process.logs[-1]["error"]


def test_a_quiet_pipe_holds_up_neither_its_events_nor_a_stop(command):
    os.mkfifo("events.jsonl")
    process = command.start("run", "app:show", "--local", "events.jsonl")
    with Path("events.jsonl").open("wb", buffering=0) as pipe:
        pipe.write(b'{"n": 1}\n{"n"')
        wait_until(lambda: process.out == "1\n")
        pipe.write(b": 2}")
        wait_until(lambda: process.out == "1\n2\n")
        process.popen.terminate()
        assert process.code == 0


def test_progress_shows_on_a_terminal_and_stays_out_of_the_output(on_terminal):
    write_events(500)
    process, shown = on_terminal("run", "app:show", "--local", "events.jsonl")
    assert "500 events committed" in shown
    assert process.out.split() == [str(n) for n in range(500)]


ROUTED = """
    import threading
    from nakadipy import Publisher, Router

    def show(event, info):
        print(f"{info.event_type}:{event['n']}\\n", end="")

    def pass_on(event, info):
        Publisher("order.sent").publish([{"n": -event["n"]}])

    def make(greeting="made", other=None):
        print(f"{greeting}:{threading.current_thread() is threading.main_thread()}")
        return Router(show)

    def make_nothing():
        pass

    router = Router(show)
    chain = Router()
    chain.add("order.paid", pass_on)
    chain.add("order.sent", show)
"""


def seen(process, event_type):
    pairs = (line.split(":") for line in process.out.split())
    return [value for name, value in pairs if name == event_type]


@pytest.mark.parametrize("concurrent", [False, True])
def test_several_event_types_are_fed_each_in_its_order(command, concurrent):
    command.write("routed.py", ROUTED)
    write_events(2500)
    Path("day=1").mkdir()
    Path("day=1/refunds.jsonl").write_text('{"n": 7}')
    inputs = ["order.paid=events.jsonl", "order.sent=events.jsonl", "day=1/refunds.jsonl"]
    process = command.run(
        *("run", "routed:router", *(f"--local={each}" for each in inputs)),
        event_types="other",
        use_concurrent_worker=concurrent,
    )
    assert (process.code, seen(process, "refunds")) == (0, ["7"])
    assert seen(process, "order.paid") == seen(process, "order.sent") == list(map(str, range(2500)))


def test_what_the_handler_publishes_to_a_fed_event_type_is_handled_too(command):
    command.write("routed.py", ROUTED)
    write_events(3)
    inputs = ("--local", "order.paid=events.jsonl", "--local", "order.sent=events.jsonl")
    process = command.run("run", "routed:chain", *inputs)
    numbers = sorted(map(int, seen(process, "order.sent")))
    assert (process.code, numbers) == (0, [-2, -1, 0, 0, 1, 2])


def test_a_quiet_pipe_holds_up_no_other_file(command):
    command.write("routed.py", ROUTED)
    write_events(1500)
    os.mkfifo("pipe")
    process = command.start("run", "routed:router", "--local=a=pipe", "--local=b=events.jsonl")
    with Path("pipe").open("wb", buffering=0) as pipe:
        pipe.write(b'{"n": 1}\n')
        wait_until(lambda: process.out.count("\n") == 1501)
    assert process.code == 0


@pytest.mark.parametrize(
    ("target", "inputs", "complaint"),
    [
        ("router", ["a=events.jsonl", "a=events.jsonl"], "two files for a"),
        ("router", ["1 a=events.jsonl"], "is not like order.paid=orders.jsonl"),
        ("router", ["a="], "is not like"),
        ("router", ["a=missing.jsonl"], "cannot open missing.jsonl"),
        ("chain", ["order.payd=events.jsonl"], "order.payd"),
        ("routr", ["events.jsonl"], "did you mean router?"),
        ("make_nothing", ["events.jsonl"], "NoneType"),
    ],
)
def test_a_wrong_input_or_factory_is_bad_usage(command, target, inputs, complaint):
    command.write("routed.py", ROUTED)
    write_events(1)
    process = command.run("run", f"routed:{target}", *(f"--local={each}" for each in inputs))
    assert (process.code, complaint in process.err) == (2, True), process.err


def test_replay_takes_a_factory_too(command):
    command.write("routed.py", ROUTED)
    command.write("failing.py", "def handle(events, info):\n    raise ValueError")
    write_events(1)
    options = {"on_error": "dead_letter", "handler_max_attempts": 1}
    command.run("run", "failing:handle", "--local", "a=events.jsonl", **options)
    process = command.run("replay", "routed:make", "dead-letters.jsonl")
    assert (process.code, seen(process, "a")) == (0, ["0"])


def test_a_factory_is_called_on_the_handlers_thread(command, nakadi):
    command.write("routed.py", ROUTED)
    write_events(1)
    assert command.run("run", "routed:make", "--local", "a=events.jsonl").out == "made:False\na:0\n"
    nakadi.create_event_type("b")
    nakadi.publish("b", [{"n": 1}])
    where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("b")}
    assert (
        command.run("run", "routed:make", "--until-caught-up", **where).out == "made:False\nb:1\n"
    )


NEEDING_METADATA = """
    import json
    from dataclasses import dataclass
    from nakadipy import AfterBatchAction, EventInfo, Handler, Metadata, Publisher, Router

    def ship(event: dict, info: EventInfo):
        Publisher("shipments").publish([{"n": event["n"]}], caused_by=info)
        print(info.metadata.eid, info.metadata.event_type)

    router = Router(ship)

    def make():
        return router

    @dataclass
    class Order:
        n: int
        metadata: Metadata

    class Batches(Handler[Order]):
        def handle(self, events, info):
            for order in events:
                print(order.metadata.eid, order.metadata.event_type)
            return AfterBatchAction.CONTINUE

    def plain(events, info):
        for event in events:
            print(json.dumps(event))
        return AfterBatchAction.CONTINUE
"""
SAMPLES = '{"n": 1}\n{"n": 1}\n{"n": 2, "metadata": {"eid": "mine"}}\n'


@pytest.mark.parametrize("target", ["ship", "router", "make", "Batches"])
def test_plain_samples_get_metadata_for_a_handler_that_asks_for_it(command, target):
    command.write("needing.py", NEEDING_METADATA)
    Path("events.jsonl").write_text(SAMPLES)
    process = command.run("run", f"needing:{target}", "--local", "order.paid=events.jsonl")
    eids, event_types = zip(*map(str.split, process.out.splitlines()), strict=True)
    assert (process.code, len(set(eids)), eids[2]) == (0, 3, "mine")
    assert event_types == ("order.paid",) * 3


def test_other_batch_handlers_get_events_as_written(command):
    command.write("needing.py", NEEDING_METADATA)
    Path("events.jsonl").write_text(SAMPLES)
    assert command.run("run", "needing:plain", "--local", "events.jsonl").out == SAMPLES


def test_an_unfit_event_is_found_in_its_file_although_metadata_was_added(command):
    command.write("needing.py", NEEDING_METADATA)
    write_events(2, then='{"n": "x"}')
    process = command.run("run", "needing:Batches", "--local", "events.jsonl")
    assert (process.code, "events.jsonl, line 3" in process.err) == (1, True)
