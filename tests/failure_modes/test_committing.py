import threading
import time

import pytest

from nakadipy import AfterBatchAction, ForbiddenError, StreamGoneError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import cursor, end, hang, line, problem, reply, reset, stream
from tests.helpers.waiting import failure_of, wait_until

pytestmark = pytest.mark.slow

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT
GONE = problem(422, "Session with stream id stream-1 not found")


def test_a_rejected_commit_is_not_retried_and_leads_to_a_new_stream(server, start, logs):
    server.streams.answer(then=stream(line(1)))
    server.commits.answer(GONE)
    handler = Recorder()
    start(handler)
    server.commits.wait_for(2)
    assert server.committed == [("stream-1", "1"), ("stream-2", "1")]
    assert handler.calls == ["start", "handle", "stream_end", "handle"]
    assert logs.reasons == ["commit_rejected"]
    assert "Session with stream id stream-1 not found" in logs.problems[0]["detail"]


def test_an_outdated_commit_is_a_visible_success(server, start, logs):
    results = [
        {"cursor": cursor(1), "result": "outdated"},
        {"cursor": cursor(9, "1"), "result": "committed"},
    ]
    server.streams.answer(stream(line(1), server.commits.reach(1), line(2)))
    server.commits.answer(reply(200, {"items": results}))
    client = start(Recorder())
    wait_until(lambda: client.metrics().committed_events == 2)
    assert server.committed == [("stream-1", "1"), ("stream-1", "2")]
    assert client.metrics().commits == {"outdated": 1, "committed": 2}
    assert len(logs.saying("outdated")) == 1
    assert logs.problems == []


def test_a_commit_is_retried_without_running_the_handler_again(server, start):
    server.streams.answer(stream(line(1)))
    server.commits.answer(problem(503), reset, hang, reply(200, b"<html>Sign in</html>"))
    handler = Recorder()
    client = start(handler, request_timeout_secs=2)
    wait_until(lambda: client.metrics().committed_events == 1)
    assert server.committed == [("stream-1", "1")] * 5
    assert handler.seen == [1]


def test_a_commit_that_is_never_answered_is_given_up_at_the_deadline(server, start, logs):
    def answer_only_the_second_stream(exchange):
        (hang if exchange.asked.cursors[0][0] == "stream-1" else reply(204))(exchange)

    server.streams.answer(then=stream(line(1)))
    server.commits.answer(then=answer_only_the_second_stream)
    client = start(Recorder(), commit_timeout_secs=2)
    wait_until(lambda: client.metrics().committed_events == 1)
    assert server.committed.count(("stream-1", "1")) >= 2
    assert logs.reasons == ["commit_failed"]


def test_a_commit_that_is_forbidden_ends_the_client(server, start):
    server.streams.answer(stream(line(1)))
    server.commits.answer(problem(403, "Application or subscription is blocked"))
    assert "is blocked" in str(failure_of(start(Recorder()), ForbiddenError))


def test_batches_of_a_dead_stream_are_dropped_and_cursors_keep_their_stream(server, start, worker):
    five = b"".join(line(offset) for offset in range(1, 6))
    server.streams.answer(stream(five, end), stream(five))
    server.commits.answer(GONE)
    running = []

    def handle(events, info):
        running.append(events[0]["n"])
        if info.stream_id == "stream-1" and worker["use_concurrent_worker"]:
            wait_until(lambda: clients and clients[0].metrics().batches == 10)
        running.append("done")
        return AfterBatchAction.CONTINUE

    clients = []
    clients.append(start(handle))
    server.wait_for_commit(5, "stream-2")
    assert running == [step for n in [1, 1, 2, 3, 4, 5] for step in (n, "done")]
    assert server.reached == [("stream-1", "1"), ("stream-2", "5")]


def test_a_handler_that_outlasts_the_commit_timeout_is_explained(nakadi, start, logs):
    nakadi.create_event_type("orders")
    nakadi.publish("orders", [{"n": 1}])
    subscription = nakadi.subscribe("orders")

    def slow(info):
        began = time.monotonic()
        logs.wait_for("the handler is slow")
        wait_until(lambda: time.monotonic() - began > 2.2)
        return AfterBatchAction.CONTINUE

    where = {"nakadi_host": nakadi.url, "subscription_id": subscription}
    start(Recorder(slow), commit_timeout_secs=2, **where)
    wait_until(lambda: nakadi.lag(subscription) == 0)
    # By name: a machine that pauses draws further warnings, and they are true.
    warning, ended = logs.wait_for("the handler is slow"), logs.wait_for("stream ended")
    assert "partition 0" in warning["cursor"]
    assert "NAKADION_BATCH_LIMIT" in warning["advice"]
    assert "commit timeout" in ended["detail"].lower()
    assert warning in logs.problems
    assert ended in logs.problems


def test_a_commit_that_hangs_is_called_overdue(server, start, logs):
    server.streams.answer(stream(line(1)))
    server.commits.answer(then=lambda exchange: logs.wait_for("overdue") and reply(204)(exchange))
    start(Recorder(), commit_timeout_secs=2)
    assert logs.wait_for("a commit is overdue")["uncommitted_events"] == 1


def test_the_commit_after_a_slow_handler_is_not_blamed_too(server, start, logs):
    def outlast_a_check(exchange):
        began = time.monotonic()
        wait_until(lambda: time.monotonic() - began > 0.5)
        reply(204)(exchange)

    server.streams.answer(stream(line(1)))
    server.commits.answer(then=outlast_a_check)
    handler = Recorder(lambda _: logs.wait_for("the handler is slow") and CONTINUE)
    client = start(handler, commit_timeout_secs=2)
    wait_until(lambda: client.metrics().committed_events == 1)
    assert logs.saying("overdue") == []


def test_deferred_commits_do_not_deadlock_against_a_low_uncommitted_limit(nakadi, start):
    nakadi.create_event_type("orders")
    nakadi.publish("orders", [{"n": n} for n in range(203)])
    subscription = nakadi.subscribe("orders")
    handler = Recorder()
    where = {"nakadi_host": nakadi.url, "subscription_id": subscription}
    start(handler, commit_strategy="background", max_uncommitted_events=10, **where)
    wait_until(lambda: handler.batches and nakadi.lag(subscription) == 0)
    assert handler.seen == list(range(203))


def test_deferred_commits_go_out_on_a_stream_that_has_fallen_quiet(server, start):
    server.streams.answer(stream(line(1) + line(2) + line(3) + line(4)))
    start(Recorder(CONTINUE, CONTINUE, CONTINUE, HOLD), commit_strategy="background")
    server.wait_for_commit(3)
    assert server.reached == [("stream-1", "3")]


def test_deferred_commits_arrive_before_a_stop_completes(server, start):
    server.streams.answer(stream(line(1) + line(2, partition="1") + line(3)))
    release = threading.Event()
    server.commits.answer(lambda exchange: release.wait(20) and problem(503)(exchange))
    handler = Recorder()
    client = start(handler, commit_strategy="background")
    handler.wait_for(3)
    client.stop()
    release.set()
    assert client.join(20)
    assert sorted(server.reached) == [("stream-1", "2"), ("stream-1", "3")]
    assert client.metrics().committed_events == 3


def test_held_batches_that_reach_the_limit_draw_a_warning_but_no_commit(server, start, logs):
    server.streams.answer(stream(*map(line, range(1, 11))))
    client = start(Recorder(then=HOLD), max_uncommitted_events=10)
    assert logs.wait_for("reach the uncommitted limit")["held_events"] == 10
    client.stop()
    client.join()
    assert server.committed == []


def test_held_batches_near_the_timeout_draw_a_warning_but_no_commit(server, start, logs):
    server.streams.answer(stream(line(1), line(2), line(3)))
    start(Recorder(then=HOLD), commit_timeout_secs=1)
    assert logs.wait_for("near the commit timeout")["held_events"] == 3
    assert server.committed == []


def test_the_running_batch_is_committed_before_a_stop_completes(server, start):
    server.streams.answer(stream(line(1) + line(2)))
    server.commits.answer(problem(503))
    release = threading.Event()
    handler = Recorder(lambda info: release.wait(20) and AfterBatchAction.CONTINUE)
    client = start(handler)
    handler.wait_for(1)
    client.stop()
    assert client.join(0.05) is False
    release.set()
    assert client.join(20)
    assert handler.seen == [1]
    assert server.committed == [("stream-1", "1")] * 2
    assert client.metrics().committed_events == 1


@pytest.mark.parametrize("refusal", [GONE, problem(503), problem(503, Retry_After=50)])
def test_a_stop_that_cannot_commit_is_bounded_and_is_a_failure(server, start, refusal):
    server.streams.answer(stream(line(1)))
    server.commits.answer(then=refusal)
    handler = Recorder(
        lambda info: wait_until(lambda: clients)[0].stop() or AfterBatchAction.CONTINUE
    )
    clients = []
    clients.append(start(handler))
    assert "offset 1 may come again" in str(failure_of(clients[0], StreamGoneError))


def test_a_partition_that_has_moved_costs_no_event(server, start):
    server.streams.answer(
        stream(line(1, partition="0"), line(2, partition="1")), stream(line(1, partition="0"))
    )
    server.commits.answer(problem(422, "Cursor cannot be committed with stream id stream-1"))
    handler = Recorder(
        then=lambda info: (
            HOLD if (info.stream_id, info.cursor.offset) == ("stream-1", "1") else CONTINUE
        )
    )
    client = start(handler)
    wait_until(lambda: client.metrics().committed_events == 1)
    assert sorted(handler.seen) == [1, 1, 2]
    assert server.committed == [("stream-1", "2"), ("stream-2", "1")]


def test_a_refused_commit_of_two_partitions_counts_for_neither(server, start):
    both = line(1) + line(2, partition="1") + line(8) + line(9, partition="1")
    first = line(0, partition="2")
    server.streams.answer(stream(first, server.commits.reach(1), both), stream(line(1)))
    handler = Recorder(then=lambda info: HOLD if info.cursor.offset in "89" else CONTINUE)

    def once_both_are_due(exchange):
        handler.wait_for(5)  # each partition's held batch comes after its finished one
        reply(204)(exchange)

    server.commits.answer(once_both_are_due, problem(422, "cannot be committed with stream id"))
    start(handler, commit_strategy="background")
    server.wait_for_commit(1, "stream-2")
    assert sorted(server.commits.requests[1].cursors) == [("stream-1", "1"), ("stream-1", "2")]
    assert sorted(handler.seen) == [0, 1, 1, 2, 8, 9]


def test_two_clients_trading_partitions_see_every_event_once(nakadi, start, logs):
    nakadi.create_event_type("orders", partitions=2)
    where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("orders")}

    def publish(first):
        for partition in (0, 1):
            numbers = range(first + partition, first + 100, 2)
            nakadi.publish("orders", [{"n": n} for n in numbers], partition=str(partition))

    one, two = Recorder(), Recorder()
    publish(0)
    start(one, **where)
    one.wait_for(1)
    start(two, **where)
    wait_until(lambda: len(logs.saying("stream opened")) == 2)
    publish(100)
    wait_until(lambda: len(one.seen) + len(two.seen) >= 200)
    assert sorted(one.seen + two.seen) == list(range(200))
    assert len(two.seen) >= 50
    assert logs.problems == []
