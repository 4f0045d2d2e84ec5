from itertools import pairwise

import pytest

from nakadipy import AfterBatchAction, HandlerError, OffsetUnavailableError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import chunk, cut, end, hang, line, problem, stream
from tests.helpers.waiting import failure_of

EXPIRED = "Stream started; skipped events due to retention time passed, count: 12"


def test_a_later_batch_never_hides_a_failed_one(server, start):
    server.streams.answer(stream(line(1), line(2)))
    handler = Recorder(then=ValueError("database is down"))
    error = failure_of(start(handler), HandlerError)
    assert handler.seen == [1, 1, 1]
    assert server.committed == []
    assert "event type orders, partition 0, offset 1: ValueError: database is down" in str(error)
    assert error.cursor.offset == "1"
    assert error.__cause__ is handler.then


def test_a_later_batch_waits_until_the_failed_one_has_succeeded(server, start):
    server.streams.answer(stream(line(1), line(2)))
    handler = Recorder(ValueError())
    start(handler)
    server.wait_for_commit(2)
    assert handler.seen == [1, 1, 2]


def test_no_commit_passes_unfinished_work_and_other_partitions_carry_on(server, start, worker):
    others = b"".join(line(offset, partition="1") for offset in range(10, 40))
    server.streams.answer(stream(line(1) + line(2) + others))

    def slow_then_failing(info):
        if info.cursor.offset != "1":
            return AfterBatchAction.CONTINUE
        if worker["use_concurrent_worker"]:
            server.wait_for_commit(39)
        raise ValueError

    handler = Recorder(then=slow_then_failing)
    failure_of(start(handler, handler_max_attempts=1), HandlerError)
    assert 2 not in handler.seen
    assert server.reached == [("stream-1", "39")] * worker["use_concurrent_worker"]


def test_each_batch_is_committed_before_the_next_is_started(server, start):
    server.streams.answer(stream(line(1) + line(2) + line(3)))
    commits_so_far = []

    def handle(events, info):
        commits_so_far.append(len(server.committed))
        return AfterBatchAction.CONTINUE

    start(handle, commit_strategy="each_batch")
    server.commits.wait_for(3)
    assert commits_so_far == [0, 1, 2]


@pytest.mark.parametrize("chunked", [True, False])
def test_a_batch_that_arrives_with_the_headers_is_delivered(server, start, chunked):
    frame = chunk if chunked else bytes

    def script(exchange):
        exchange.write(exchange.stream_head(chunked=chunked) + frame(line(1)))
        server.commits.wait_for(1)
        exchange.write(frame(line(2)))
        hang(exchange)

    server.streams.answer(script)
    handler = Recorder()
    start(handler)
    server.commits.wait_for(2)
    assert handler.seen == [1, 2]


def test_a_batch_is_delivered_before_the_crlf_that_ends_its_chunk(server, start):
    """Jetty sends that CRLF only with the next chunk."""
    server.streams.answer(stream(lambda exchange: exchange.write(chunk(line(1))[:-2])))
    start(Recorder())
    server.commits.wait_for(1)
    assert server.committed == [("stream-1", "1")]


def test_long_and_fragmented_lines_arrive_intact(server, start):
    big = {"n": 1, "text": "é\u2028€\u0085" * 500_000}
    data = line(1, [big])
    inside_a_character = data.index("€".encode(), 3_000_000) + 1
    cuts = [0, 7, 65_537, inside_a_character, len(data) - 1, len(data)]
    pieces = [data[begin:stop] for begin, stop in pairwise(cuts)]
    server.streams.answer(stream(*pieces, line(2) + line(3) + line(4)))
    handler = Recorder()
    start(handler)
    server.wait_for_commit(4)
    assert handler.batches == [[big], [{"n": 2}], [{"n": 3}], [{"n": 4}]]


@pytest.mark.parametrize("ending", [cut, end])
def test_half_a_line_is_a_network_fault_and_is_dropped(server, start, logs, ending):
    server.streams.answer(stream(line(1), line(2)[:40], ending), stream(line(2)))
    handler = Recorder()
    start(handler)
    server.commits.wait_for(2)
    assert handler.seen == [1, 2]
    assert server.committed == [("stream-1", "1"), ("stream-2", "2")]
    assert logs.reasons == ["connection_lost"]


@pytest.mark.parametrize(
    "lines",
    [[line(20, note=EXPIRED)], [line(19, [], note=EXPIRED), line(20)]],
    ids=["on a batch", "on a keep-alive"],
)
def test_expired_events_are_reported_to_the_log_and_the_handler(server, start, logs, lines):
    server.streams.answer(stream(*lines, line(21)))
    handler = Recorder()
    start(handler)
    handler.wait_for(2)
    assert [info.note for info in handler.infos] == [EXPIRED, None]
    assert [(entry["partition"], entry["note"]) for entry in logs.problems] == [("0", EXPIRED)]


def test_an_unavailable_offset_ends_the_client_and_moves_no_cursor(server, start):
    server.streams.answer(problem(412, "offset 7 for partition 0 is unavailable"))
    error = failure_of(start(Recorder()), OffsetUnavailableError)
    assert (error.status, error.detail) == (412, "offset 7 for partition 0 is unavailable")
    assert server.commits.requests == server.others.requests == []
