import threading

import pytest

from nakadipy import AfterBatchAction, ForbiddenError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import line, problem, reply, stream
from tests.helpers.waiting import failure_of, wait_until

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT


@pytest.fixture
def worker(both_workers):
    return both_workers | {"commit_strategy": "background"}


def test_handling_goes_on_during_a_commit_and_cursors_are_coalesced(server, start):
    rest = b"".join(line(n, partition=str(n % 2)) for n in range(1, 102))
    server.streams.answer(stream(line(0), server.commits.reach(1), rest))
    handler = Recorder(then=lambda info: HOLD if int(info.cursor.offset) >= 100 else CONTINUE)
    server.commits.answer(lambda exchange: handler.wait_for(102) or reply(204)(exchange))
    client = start(handler)
    wait_until(lambda: client.metrics().committed_events == 100)
    assert [sorted(request.cursors) for request in server.commits.requests] == [
        [("stream-1", "0")],
        [("stream-1", "98"), ("stream-1", "99")],
    ]


def test_finished_work_is_committed_while_a_later_call_lasts(server, start):
    server.streams.answer(stream(line(1) + line(2)))
    start(Recorder(CONTINUE, lambda info: server.wait_for_commit(1) or CONTINUE))
    server.wait_for_commit(2)
    assert server.committed == [("stream-1", "1"), ("stream-1", "2")]


def test_a_closing_line_sends_the_commit_without_waiting_for_the_timer(server, start, monkeypatch):
    monkeypatch.setattr("nakadipy.subscription.ledger._COMMIT_DELAY_SECS", 1000)
    closing = line(2, [], note="Stream timeout reached")
    server.streams.answer(stream(line(1), line(2), closing))
    handler = Recorder(CONTINUE, HOLD)
    handler.on_stream_end = lambda: server.wait_for_commit(1)
    start(handler)
    server.streams.wait_for(2)
    assert server.committed == [("stream-1", "1")]


def test_a_quarter_of_the_limit_sends_it_too(server, start, monkeypatch):
    monkeypatch.setattr("nakadipy.subscription.ledger._COMMIT_DELAY_SECS", 1000)
    server.streams.answer(stream(*map(line, range(1, 6))))
    start(Recorder(), max_uncommitted_events=20)
    server.wait_for_commit(5)
    assert server.committed == [("stream-1", "5")]


@pytest.mark.parametrize("action", [AfterBatchAction.ABORT, AfterBatchAction.RECONNECT])
def test_what_came_before_an_uncommitted_batch_is_still_committed(server, start, logs, action):
    server.streams.answer(stream(line(1) + line(2) + line(3)))
    client = start(Recorder(CONTINUE, action))
    logs.wait_for("stream ended")
    if action is AfterBatchAction.ABORT:
        failure_of(client, Exception)
    assert server.committed == [("stream-1", "1")]


def test_checkpoint_still_waits_for_nakadi(server, start):
    server.streams.answer(stream(line(1)))
    sent_on_return = []
    done = threading.Event()

    def handle(events, info):
        info.checkpoint()
        sent_on_return.extend(server.committed)
        done.set()
        return HOLD

    start(handle)
    assert done.wait(20)
    assert sent_on_return == [("stream-1", "1")]


def test_a_refusal_ends_the_client_although_the_stream_is_quiet(server, start):
    server.streams.answer(stream(line(1)))
    server.commits.answer(problem(403))
    failure_of(start(Recorder()), ForbiddenError)
