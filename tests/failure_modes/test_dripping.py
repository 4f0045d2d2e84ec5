"""A server that sends a byte now and then never trips a timeout that each byte restarts."""

import socket

import pytest

from nakadipy import StreamGoneError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import drip, drip_after, line, pause, stream
from tests.helpers.waiting import failure_of

pytestmark = pytest.mark.slow

ENDLESS_HEADERS = drip_after(b"HTTP/1.1 200 OK\r\nX-Padding: ")
ENDLESS_BODY = drip_after(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n", b" ")


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        (stream(line(1), drip(b"\n")), "no whole line"),
        (stream(line(1), b'{"cursor":', drip(b"x")), "no whole line"),
        (stream(line(1), b'{"cursor":', drip(b"x" * 5000)), "no whole line"),
        (stream(line(1), drip(b""), gzip=True), "nothing"),
        (stream(line(1), drip_after(b"1;")), "nothing"),
    ],
    ids=[
        "blank lines",
        "an endless line",
        "a quicker one",
        "empty gzip blocks",
        "an endless chunk header",
    ],
)
def test_a_stream_that_completes_no_line_is_reconnected(server, start, logs, script, detail):
    server.streams.answer(script, stream(line(2)))
    start(Recorder(), max_silence_secs=2, batch_flush_timeout_secs=1, commit_timeout_secs=3)
    server.wait_for_commit(2, "stream-2")
    ended = logs.saying("stream ended")[0]
    assert ended["reason"] == "silence"
    assert ended["detail"].startswith(f"Nakadi sent {detail} for 2 s")


def test_a_long_line_may_take_longer_than_the_silence_that_is_allowed(server, start):
    whole = line(1, [{"n": 1, "padding": "x" * 600_000}])
    pieces = [whole[at : at + 20_000] for at in range(0, len(whole), 20_000)]
    server.streams.answer(stream(*(step for piece in pieces for step in (piece, pause(0.1)))))
    start(Recorder(), max_silence_secs=2, batch_flush_timeout_secs=1)
    server.wait_for_commit(1)


def test_headers_that_never_end_are_a_failure_to_connect(server, start, logs):
    server.streams.answer(ENDLESS_HEADERS, stream(line(1)))
    start(Recorder(), request_timeout_secs=1)
    server.wait_for_commit(1)
    assert "no answer within 1 s" in logs.saying("connecting failed")[0]["error"]


@pytest.mark.parametrize("answer", [ENDLESS_HEADERS, ENDLESS_BODY], ids=["headers", "body"])
def test_a_commit_whose_reply_never_ends_is_retried(server, start, answer):
    server.streams.answer(stream(line(1)))
    server.commits.answer(answer)
    client = start(Recorder(), request_timeout_secs=2)
    server.commits.wait_for(2)
    client.stop()
    assert client.join(20)
    assert client.metrics().committed_events == 1


def test_a_stop_gives_such_a_commit_only_a_moment_and_does_not_pass_for_clean(server, start):
    server.streams.answer(stream(line(1)))
    server.commits.answer(then=ENDLESS_HEADERS)
    client = start(Recorder(), request_timeout_secs=600, commit_timeout_secs=600)
    server.commits.wait_for(1)
    client.stop()
    assert "no answer within 5 s of the stop" in str(failure_of(client, StreamGoneError))


def test_a_stop_ends_a_commit_that_cannot_even_connect(server, start):
    def fill_the_accept_queue(info):
        server.shutdown()
        server.socket.listen(0)
        waiting.connect(server.server_address)
        client.stop()
        return Recorder().then

    server.streams.answer(stream(line(1)))
    with socket.socket() as waiting:
        client = start(Recorder(fill_the_accept_queue), request_timeout_secs=600)
        assert "no answer within 5 s of the stop" in str(failure_of(client, StreamGoneError))
