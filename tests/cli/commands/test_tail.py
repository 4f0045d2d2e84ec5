import json
import signal

import pytest

from tests.helpers.history import publish_around_a_time
from tests.helpers.waiting import wait_until


@pytest.fixture
def host(nakadi):
    nakadi.create_event_type("orders")
    return {"nakadi_host": nakadi.url}


def test_it_stops_at_the_limit_and_reports_leftovers(command, nakadi, admin, host):
    nakadi.publish("orders", [b'{"n":1.10}', b'{"n":2}', b'{"n":3}'])
    left = admin.subscriptions.create(
        "nakadipy", "orders", consumer_group=f"nakadipy-tail-{'0' * 32}"
    )
    process = command.run("tail", "orders", "--from", "begin", "--limit", 2, **host)
    assert (process.code, process.out) == (0, '{"n":1.10}\n{"n":2}\n')
    assert [item.id for item in admin.subscriptions.list()] == [left.id]
    advice = process.err.splitlines()[0].partition("Delete it: nakadipy ")[2]
    assert command.run(*advice.split(), **host).code == 0
    assert list(admin.subscriptions.list()) == []


def start_tail(command, host, on_hangup):
    """A process inherits the signals that are ignored, and the tests may run under nohup."""
    before = signal.signal(signal.SIGHUP, on_hangup)
    try:
        process = command.start("tail", "orders", **host)
    finally:
        signal.signal(signal.SIGHUP, before)
    wait_until(lambda: "reading through" in process.err)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_deletes_the_subscription(command, admin, host, number):
    process = start_tail(command, host, signal.SIG_DFL)
    process.popen.send_signal(number)
    assert (process.code, list(admin.subscriptions.list())) == (0, [])


def test_a_closed_pipe_ends_it_on_a_quiet_stream(shell, nakadi, admin, host):
    nakadi.publish("orders", [{"n": 1}])
    process = shell("nakadipy tail orders --from begin | head -n 1", **host)
    assert (process.code, json.loads(process.out)) == (0, {"n": 1})
    assert list(admin.subscriptions.list()) == []


def test_it_reconnects(command, nakadi, host):
    nakadi.publish("orders", [{"n": 0}])
    process = command.start("tail", "orders", "--limit", 1, **host)
    wait_until(lambda: "reading through" in process.err)
    nakadi.faults.cut_streams()
    wait_until(lambda: "reconnecting" in process.err)
    nakadi.publish("orders", [{"n": 1}])
    assert (process.code, json.loads(process.out)) == (0, {"n": 1})


def test_controls_are_escaped_on_a_terminal(screen, nakadi, host):
    event = {"text": "\x9b2J\x1b[0m\x7f\u202e[red]é"}
    nakadi.publish("orders", [json.dumps(event, ensure_ascii=False).encode()])
    view = screen("tail", "orders", "--from", "begin", "--limit", "1", **host)
    assert view.code == 0
    line = view.text.splitlines()[-1]
    assert line.isprintable()
    assert json.loads(line) == event


def test_it_starts_at_a_time(command, nakadi, admin):
    time = publish_around_a_time(admin, "orders", before=3, after=2)
    process = command.run("tail", "orders", "--from", time, "-n", 2, nakadi_host=nakadi.url)
    assert [json.loads(line)["n"] for line in process.out.splitlines()] == [3, 4]
    assert (process.code, list(admin.subscriptions.list())) == (0, [])


@pytest.mark.parametrize(("start", "said"), [("1h", "category undefined"), ("41", "is not begin")])
def test_a_start_that_cannot_be_found_is_bad_usage(command, admin, host, start, said):
    process = command.run("tail", "orders", "--from", start, **host)
    assert (process.code, said in process.err, list(admin.subscriptions.list())) == (2, True, [])


def test_it_outlasts_answers_that_nakadi_would_not_give(command, nakadi, host):
    nakadi.faults.fail_commits(405)
    nakadi.publish("orders", [{"n": 1}])
    process = command.start("tail", "orders", "--from", "begin", **host)
    wait_until(lambda: "reconnecting" in process.err)
    assert "HTTP 405" in process.err
