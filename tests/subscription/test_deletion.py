import threading
import time

import pytest

from nakadipy import AfterBatchAction, NoSubscriptionError, State
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import hang, line, pause, problem, reply, stream
from tests.helpers.waiting import failure_of, wait_until

LISTING = "/subscriptions"
EMPTY_LISTING = reply(200, {"items": []})


def through(gateway, source):
    return source.where | {"nakadi_host": gateway.url, "batch_flush_timeout_secs": 1}


def test_a_deletion_ends_the_client_and_nothing_is_handled_again(orders, start, both_workers, logs):
    source, handler = orders([1, 2, 3]), Recorder()
    client = start(handler, **source.where, **both_workers)
    source.wait_until_committed()
    source.delete_subscription()
    assert f"{source.id} has been deleted" in str(failure_of(client, NoSubscriptionError))
    assert handler.seen == [1, 2, 3]


def test_a_client_that_is_restarted_after_the_deletion_handles_nothing(orders, start):
    source, handler = orders([1, 2, 3]), Recorder()
    first = start(Recorder(), **source.where)
    source.wait_until_committed()
    first.stop()
    first.join(20)
    source.delete_subscription()
    failure_of(start(handler, **source.where), NoSubscriptionError)
    assert handler.seen == []


def test_a_standby_does_not_take_the_slot_that_a_deletion_frees(orders, start):
    source, handler = orders([1]), Recorder()
    first = start(Recorder(), commit_timeout_secs=1, **source.where)
    source.wait_until_committed()
    standby = start(handler, commit_timeout_secs=1, max_backoff_secs=0.1, **source.where)
    wait_until(lambda: standby.health().state is State.WAITING_FOR_SLOT)
    source.delete_subscription()
    for client in (first, standby):
        failure_of(client, NoSubscriptionError)
    assert handler.seen == []


def test_a_client_that_waits_for_the_subscription_opens_no_further_stream(orders, start, gateway):
    source, handler = orders([1, 2, 3]), Recorder()
    settings = {"wait_for_subscription": True, "max_backoff_secs": 0.05}
    client = start(handler, **settings, **through(gateway, source))
    source.wait_until_committed()
    source.delete_subscription()
    wait_until(lambda: client.health().state is State.WAITING_FOR_SUBSCRIPTION)
    streams, listings = gateway.count("/events"), gateway.count(LISTING)
    wait_until(lambda: gateway.count(LISTING) >= listings + 3)
    assert (handler.seen, gateway.count("/events")) == ([1, 2, 3], streams)


def test_a_commit_that_finds_no_subscription_does_not_end_a_client_that_waits(server, start):
    server.streams.answer(stream(line(1)), then=problem(404))
    server.commits.answer(problem(404))
    client = start(Recorder(), wait_for_subscription=True)
    wait_until(lambda: client.health().state in (State.WAITING_FOR_SUBSCRIPTION, State.FAILED))
    assert client.health().state is State.WAITING_FOR_SUBSCRIPTION


@pytest.mark.parametrize(
    "answer",
    [
        problem(403),
        problem(404),
        EMPTY_LISTING,
        pytest.param(reply(200, b"<html>"), marks=pytest.mark.slow),
        pytest.param(problem(503), marks=pytest.mark.slow),
        pytest.param(hang, marks=pytest.mark.slow),
    ],
    ids=["403", "404", "always empty", "not JSON", "503", "no answer"],
)
def test_a_listing_that_does_not_work_neither_ends_nor_stalls(orders, start, gateway, logs, answer):
    gateway.answers[LISTING] = answer
    source, handler = orders(range(12)), Recorder()
    client = start(handler, stream_limit=1, **through(gateway, source))
    source.wait_until_committed(timeout=12)  # a wait of 2 s for each stream would take twice that
    assert (handler.seen, client.is_running, logs.problems) == (list(range(12)), True, [])


def test_one_listing_that_omits_the_subscription_is_not_believed(orders, start, gateway):
    answers = [gateway.forward, EMPTY_LISTING]
    gateway.answers[LISTING] = lambda it: (answers.pop(0) if answers else gateway.forward)(it)
    source = orders(range(3))
    client = start(Recorder(), stream_limit=1, **through(gateway, source))
    source.wait_until_committed()
    assert (answers, client.is_running) == ([], True)


@pytest.mark.slow
def test_a_listing_that_comes_late_still_ends_the_client(orders, start, gateway, logs):
    source, may_answer = orders([]), threading.Event()
    client = start(Recorder(), **through(gateway, source))
    logs.wait_for("stream opened")
    gateway.answers[LISTING] = lambda it: (may_answer.wait(20), gateway.forward(it))
    source.delete_subscription()
    wait_until(lambda: len(logs.saying("stream opened")) == 2)
    may_answer.set()
    failure_of(client, NoSubscriptionError)


@pytest.mark.slow
def test_the_wait_for_the_listing_counts_towards_the_commit_timeout(orders, start, gateway):
    """Otherwise work that outlasts the timeout would seem punctual, and not be committed late."""
    gateway.answers[LISTING] = lambda it: (pause(1)(it), gateway.forward(it))
    gateway.edit = lambda text, exchange: None if b"Commit timeout" in text else text
    source = orders([1])
    handler = Recorder(lambda info: time.sleep(3.5) or AfterBatchAction.CONTINUE)
    start(handler, commit_timeout_secs=4, **through(gateway, source))
    source.wait_until_committed()
    assert handler.seen == [1]


@pytest.mark.slow
def test_the_reconnect_of_an_idle_client_costs_one_more_request(orders, start, gateway, logs):
    source = orders([], [])
    start(Recorder(), stream_timeout_secs=1, **through(gateway, source))
    wait_until(lambda: len(logs.saying("stream opened")) == 2)
    before = len(gateway.paths)
    wait_until(lambda: len(logs.saying("stream opened")) == 3)
    assert gateway.paths[before:] == [f"/subscriptions/{source.id}/events", LISTING]
