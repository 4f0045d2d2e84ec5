import json
from dataclasses import dataclass
from itertools import pairwise

import pytest

from nakadipy import (
    AfterBatchAction,
    EventDecodeError,
    HandlerError,
    HttpConnector,
    NakadiClient,
    Settings,
    UnparsableBatchError,
    WorkerSettings,
)
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, cursor, line, stream
from tests.helpers.waiting import failure_of, wait_until


@dataclass
class Numbered:
    n: int


def test_a_poison_batch_is_tried_a_limited_number_of_times_with_waits(server, start, logs):
    server.streams.answer(then=stream(line(1)))
    handler = Recorder(then=ValueError())
    failure_of(start(handler, handler_max_attempts=3), HandlerError)
    assert handler.seen == [1] * 3
    waits = [entry["wait_secs"] for entry in logs.saying("the batch failed")]
    assert len(waits) == 2
    assert waits == sorted(waits)
    assert 1.04 <= sum(waits) <= 2.11
    assert server.committed == []


def test_retrying_for_ever_outlasts_streams_and_never_skips(server, start, logs):
    server.streams.answer(then=stream(line(1), line(2)))

    def fail_on_the_first_stream(info):
        if info.stream_id == "stream-1":
            raise ValueError("database is down")
        return AfterBatchAction.CONTINUE

    handler = Recorder(then=fail_on_the_first_stream)
    start(handler, on_error="retry", commit_timeout_secs=1, max_backoff_secs=0.2)
    server.wait_for_commit(2, "stream-2")
    assert handler.seen.count(1) > 3
    assert server.reached == [("stream-2", "2")]
    assert logs.reasons == ["batch_failed"]
    assert "in fail_on_the_first_stream" in logs.saying("the batch failed")[0]["exception"]


@pytest.mark.parametrize(("policy", "letters"), [("skip", 0), ("dead_letter", 1)])
def test_a_poison_event_can_be_set_aside_and_only_then_is_committed(server, start, policy, letters):
    server.streams.answer(stream(line(1), line(2)))
    commits_at_write = []
    sink = {"dead_letter_sink": lambda _: commits_at_write.append(server.committed)}
    handler = Recorder(ValueError())
    start(handler, on_error=policy, handler_max_attempts=1, **(sink if letters else {}))
    server.wait_for_commit(2)
    assert handler.seen == [1, 2]
    assert commits_at_write == [[]] * letters


@pytest.mark.slow
def test_backoff_grows_although_every_connect_succeeds(server, start):
    server.streams.answer(then=stream(line(1)))
    start(Recorder(then=AfterBatchAction.RECONNECT))
    server.streams.wait_for(5)
    gaps = [later.at - earlier.at for earlier, later in pairwise(server.streams.requests[:5])]
    assert all(gap >= least for gap, least in zip(gaps, [0.1, 0.2, 0.4, 0.8], strict=True))
    assert server.committed == []


def test_an_event_that_does_not_fit_is_named_and_never_committed_past(server, start):
    server.streams.answer(
        stream(line(3, [{"n": 1}, {"n": "two"}, {"n": 3}], partition="5"), line(4, partition="5"))
    )
    handler = Recorder()
    error = failure_of(start(handler, event_class=Numbered), EventDecodeError)
    assert "event 2 of 3 in the batch at event type orders, partition 5, offset 3" in str(error)
    assert "`$.n`" in str(error)
    assert (error.index, error.raw, error.cursor.partition) == (1, b'{"n":"two"}', "5")
    assert handler.batches == server.committed == []


@pytest.mark.parametrize(
    ("bad", "offset"),
    [
        (line(2).replace(b'{"n":2}', b'{"n":007}'), "2"),
        (line(2).replace(b'{"n":2}', rb'{"n":"it\'s"}'), "2"),
        (line(2).replace(b'[{"n":2}]', b'{"n":2}'), "2"),
        (b"<html>Bad Gateway</html>\n", None),
        (b'{"events":[{"n":2}]}\n', None),
    ],
)
def test_a_line_that_is_no_batch_is_kept_and_never_committed_past(server, start, bad, offset):
    server.streams.answer(stream(line(1), server.commits.reach(1), bad + line(3)))
    error = failure_of(start(Recorder()), UnparsableBatchError)
    assert error.raw == bad.rstrip()
    assert (error.cursor and error.cursor.offset) == offset
    assert ("partition 0, offset 2" in str(error)) == bool(offset)
    assert server.committed == [("stream-1", "1")]


def test_retrying_for_ever_asks_for_an_unparsable_line_again(server, start, logs):
    server.streams.answer(stream(b"garbage\n", line(2)), stream(line(1)))
    start(Recorder(), on_error="retry")
    server.commits.wait_for(1)
    assert server.committed == [("stream-2", "1")]
    assert logs.reasons == ["batch_failed"]


@pytest.mark.parametrize("offset", ["BEGIN", "001-0001-000000000000000042", "001-0001--1"])
def test_unknown_fields_are_ignored_and_cursors_go_back_unchanged(server, start, offset):
    sent = cursor(offset, partition="eu-west/7")
    fields = {"events": [{"n": 1}], "extra": [1], "info": 5, "cursor": sent | {"shard": 9}}
    server.streams.answer(stream(json.dumps(fields).encode() + b"\r\n"))
    start(Recorder())
    server.commits.wait_for(1)
    assert server.commits.requests[0].body == {"items": [sent]}


def test_keep_alives_are_neither_handled_nor_committed(server, start):
    empty = json.dumps({"cursor": cursor(0), "events": []}).encode() + b"\n"
    server.streams.answer(stream(line(0, [], note="Stream started"), line(0, []), empty))
    handler = Recorder()
    client = start(handler)
    wait_until(lambda: client.metrics().keep_alives == 3)
    client.stop()
    client.join()
    assert handler.batches == server.committed == []


@pytest.mark.parametrize("on_error", ["stop", "retry"])
def test_a_handler_that_exits_ends_the_whole_client(server, start, on_error):
    server.streams.answer(stream(line(1), line(2)))
    handler = Recorder(SystemExit(3))
    client = start(handler, on_error=on_error)
    assert isinstance(failure_of(client, HandlerError).__cause__, SystemExit)
    assert not client.is_running
    assert handler.seen == [1]
    wait_until(lambda: not server.open_sockets)


@pytest.mark.parametrize("strategy", ["each_batch", "background"])
def test_an_unexpected_error_while_committing_ends_the_whole_client(server, logs, worker, strategy):
    class Broken(HttpConnector):
        def checkpoint(self, stream_id, subscription_id, cursors):
            raise ZeroDivisionError("a bug")

    server.streams.answer(stream(line(1)))
    settings = WorkerSettings(commit_strategy=strategy, **worker)
    with Broken(Settings(nakadi_host=server.url, subscription_id=SUBSCRIPTION)) as connector:
        client = NakadiClient(Recorder(), settings=settings, connector=connector)
        client.start()
        failure_of(client, ZeroDivisionError)
    assert not client.is_running
    assert "ZeroDivisionError: a bug" in logs.wait_for("client failed")["exception"]
