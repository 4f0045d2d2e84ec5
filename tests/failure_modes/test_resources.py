import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nakadipy import AfterBatchAction, ConnectionFailedError, HttpConnector, Settings, SettingsError
from tests.helpers.handlers import Recorder, Ticking
from tests.helpers.scripted import SUBSCRIPTION, flood, hang, line, problem, stream
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("handler_class", [Recorder, Ticking])
@pytest.mark.parametrize(
    ("script", "sign"),
    [
        (stream(), "stream opened"),
        (problem(503, Retry_After=200), "connecting failed"),
        (problem(409, Retry_After=200), "waiting for a free slot"),
        (stream(flood), "stream opened"),
        (hang, None),
    ],
    ids=["idle", "backoff", "standby", "flowing", "awaiting headers"],
)
def test_a_stop_interrupts_every_wait_and_leaves_nothing(
    server, start, logs, handler_class, script, sign
):
    server.streams.answer(script)
    client = start(handler_class(), request_timeout_secs=200)
    logs.wait_for(sign) if sign else server.streams.wait_for(1)
    client.stop()
    assert client.join(20)  # each of these waits would last over three minutes
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("nakadipy")]
    wait_until(lambda: not server.open_sockets)
    assert len(server.streams.requests) == 1


def test_a_close_while_a_request_is_being_sent_ends_the_wait_for_its_reply():
    more_than_sockets_buffer = b'{"pad":"' + b"x" * 30_000_000 + b'"}'
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        host = f"http://127.0.0.1:{listener.getsockname()[1]}"
        connector = HttpConnector(Settings(nakadi_host=host, request_timeout_secs=200))
        reply = pool.submit(
            connector.publish_once, "orders", [more_than_sockets_buffer], compress=False
        )
        with listener.accept()[0] as peer, peer.makefile("rb") as request:
            request.readline()
            connector.close()
            request.read(len(more_than_sockets_buffer))
            assert isinstance(reply.exception(20), ConnectionFailedError)


def test_a_stop_does_not_wait_for_a_stuck_token_provider(server, start, logs):
    release = threading.Event()
    client = start(
        Recorder(), token_provider=lambda: release.wait(60) and None, commit_timeout_secs=1
    )
    logs.wait_for("the token provider or the request for a stream has not returned")
    client.stop()
    assert client.join(20)
    release.set()


@pytest.mark.parametrize("handler_class", [Recorder, Ticking])
def test_a_slow_handler_pauses_reading_and_loses_nothing(server, start, logs, handler_class):
    total, written = 400, []

    def send_200_megabytes(exchange):
        for offset in range(total):
            short = line(offset, [{"n": offset, "pad": "*"}])
            exchange.send_chunk(short.replace(b"*", b"x" * 500_000))
            written.append(time.monotonic())

    release = threading.Event()
    handler = handler_class(lambda info: release.wait(20) and AfterBatchAction.CONTINUE)
    server.streams.answer(stream(send_200_megabytes))
    start(handler, max_uncommitted_events=10**6, worker_buffer_bytes=5_000_000)
    wait_until(lambda: handler.batches and written and time.monotonic() - written[-1] > 0.5)
    assert len(written) < total / 4  # what the queues and the kernel's buffers hold
    release.set()
    server.wait_for_commit(total - 1)
    assert handler.seen == list(range(total))
    assert logs.reasons == []


def test_connections_are_reused_and_none_leaks(server, start):
    refusals = [problem(503, "x" * size) for size in (10, 100_000)] * 100
    server.streams.answer(*refusals, stream(b"".join(map(line, range(1000)))))
    start(Recorder(), max_backoff_secs=0.001, commit_strategy="each_batch")
    server.commits.wait_for(1)
    accepted = server.accepted
    server.commits.wait_for(1000)
    assert server.accepted == accepted
    assert len(server.open_sockets) == 2


def test_zeros_are_not_sent_and_no_slash_is_doubled(server, start):
    server.streams.answer(stream(line(1)))
    zeros = ["batch_limit", "stream_limit", "stream_timeout_secs", "batch_flush_timeout_secs"]
    start(
        Recorder(),
        nakadi_host=server.url + "/",
        max_uncommitted_events=7,
        **dict.fromkeys(zeros, 0),
    )
    server.commits.wait_for(1)
    base = f"/subscriptions/{SUBSCRIPTION}"
    assert server.streams.requests[0].target == f"{base}/events?max_uncommitted_events=7"
    assert server.commits.requests[0].target == f"{base}/cursors"


def test_the_default_uncommitted_limit_does_not_throttle_the_batch_limit(server, start, worker):
    start(Recorder(), batch_limit=100)
    server.streams.wait_for(1)
    query = server.streams.requests[0].query
    limit = "16000" if worker["use_concurrent_worker"] else "1000"
    assert query == {"batch_limit": "100", "max_uncommitted_events": limit}


def test_contradictions_are_explained_before_connecting(server, start, logs):
    with pytest.raises(SettingsError, match="below NAKADION_BATCH_LIMIT=100"):
        start(Recorder(), batch_limit=100, max_uncommitted_events=10)
    assert server.accepted == 0
    start(Recorder(), batch_limit=100, stream_limit=10)
    assert "STREAM_LIMIT=10 is below NAKADION_BATCH_LIMIT=100" in logs.lines[0]["event"]


def test_consuming_never_depends_on_the_statistics(server, start):
    server.others.answer(then=problem(503))
    server.streams.answer(stream(line(1)))
    start(Recorder())
    server.commits.wait_for(1)
    assert server.others.requests == []
