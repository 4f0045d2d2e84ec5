import threading

import pytest

from nakadipy import AbortedError, AfterBatchAction, HandlerError, StreamGoneError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, cut, line, problem, stream
from tests.helpers.waiting import failure_of, wait_until

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT


def test_stop_commits_and_ends(server, start):
    server.streams.answer(stream(line(1) + line(2) + line(3)))
    handler = Recorder(CONTINUE, AfterBatchAction.STOP)
    assert start(handler).join(20)
    assert handler.calls == ["start", "handle", "handle", "stop"]
    assert server.committed == [("stream-1", "1"), ("stream-1", "2")]


def test_abort_ends_without_a_commit(server, start):
    server.streams.answer(stream(line(1) + line(2)))
    handler = Recorder(AfterBatchAction.ABORT)
    assert failure_of(start(handler), AbortedError).cursor.offset == "1"
    assert handler.calls == ["start", "handle", "stream_end", "stop"]
    assert server.committed == []


def test_reconnect_drops_the_rest_of_the_stream(server, start, logs):
    server.streams.answer(then=stream(line(1) + line(2)))
    handler = Recorder(AfterBatchAction.RECONNECT)
    start(handler)
    server.commits.wait_for(2)
    assert handler.seen == [1, 1, 2]
    assert server.committed == [("stream-2", "1"), ("stream-2", "2")]
    assert logs.reasons == ["reconnect_requested"]


def test_a_held_batch_is_committed_by_nothing_but_its_own_partition(server, start):
    closing = line(1, [], note="Stream timeout reached")
    server.streams.answer(
        stream(line(1), line(2, partition="1"), line(1, []), closing),
        stream(line(3), line(4, partition="1")),
    )
    client = start(Recorder(HOLD, CONTINUE, HOLD, AfterBatchAction.STOP))
    assert client.join(20)
    assert server.committed == [("stream-1", "2"), ("stream-2", "4")]


@pytest.mark.parametrize("returned", [None, True, "continue"])
@pytest.mark.parametrize("on_error", ["stop", "retry"])
def test_any_other_return_value_is_the_handlers_error(server, start, returned, on_error):
    server.streams.answer(stream(line(1)))
    error = failure_of(start(Recorder(returned), on_error=on_error), HandlerError)
    assert "Return an AfterBatchAction" in str(error)
    assert server.committed == []


def test_a_retry_gets_the_events_as_they_were_sent(server, start):
    server.streams.answer(stream(line(1)))
    seen = []

    def handle(events, info):
        seen.append(events[0].pop("n", None))
        return AfterBatchAction.STOP if len(seen) > 1 else 1 / 0

    start(handle).join(20)
    assert seen == [1, 1]


@pytest.mark.parametrize("on_error", ["stop", "retry"])
def test_a_stop_between_tries_commits_nothing_and_is_no_failure(server, start, on_error):
    def stop_and_fail(info):
        wait_until(lambda: clients)[0].stop()
        raise ValueError

    class Flushing(Recorder):
        def on_stop(self):
            self.infos[-1].checkpoint()

    server.streams.answer(stream(line(1)))
    handler, clients = Flushing(then=stop_and_fail), []
    clients.append(start(handler, on_error=on_error))
    assert clients[0].join(20)
    assert (handler.seen, server.committed) == ([1], [])


class FalsyKeyError(KeyError):
    def __len__(self):
        return 0


@pytest.mark.parametrize("kind", [KeyError, FalsyKeyError])
def test_an_exception_after_a_lost_checkpoint_is_logged(server, start, logs, kind):
    def fail_after_the_checkpoint(info):
        with pytest.raises(StreamGoneError):
            info.checkpoint()
        raise kind("mine")

    server.streams.answer(stream(line(1)))
    server.commits.answer(problem(422))
    start(Recorder(fail_after_the_checkpoint))
    server.streams.wait_for(2)  # a stop any sooner would rightly fail over the lost commit
    assert "KeyError: 'mine'" in logs.wait_for("after its stream had ended")["exception"]


def test_checkpoint_returns_once_nakadi_has_answered_and_is_not_repeated(server, start):
    server.streams.answer(stream(line(1)))
    server.commits.answer(problem(503))
    sent = []

    def commit_by_hand(info):
        info.checkpoint()
        sent.extend(server.committed)
        return AfterBatchAction.STOP

    handler = Recorder(commit_by_hand)
    start(handler).join(20)
    assert sent == server.committed == [("stream-1", "1")] * 2
    info = handler.infos[0]
    assert (info.subscription_id, info.stream_id) == (SUBSCRIPTION, "stream-1")


def test_checkpoint_works_later_and_from_another_thread_but_only_on_its_stream(server, start):
    checkpointed = threading.Event()
    server.streams.answer(
        stream(line(1), line(2), lambda _: checkpointed.wait(20), cut), stream(line(2))
    )
    handler = Recorder(then=HOLD)
    start(handler)
    handler.wait_for(2)
    handler.infos[0].checkpoint()
    checkpointed.set()
    handler.wait_for(3)
    with pytest.raises(StreamGoneError):
        handler.infos[1].checkpoint()
    assert server.committed == [("stream-1", "1")]


def test_a_checkpoint_that_raises_through_the_handler_only_reconnects(server, start, logs):
    server.streams.answer(then=stream(line(1)))
    server.commits.answer(problem(422))
    handler = Recorder(then=lambda info: info.checkpoint() or AfterBatchAction.STOP)
    assert start(handler).join(20)
    assert handler.seen == [1, 1]
    assert logs.reasons == ["commit_rejected", "stopping"]
