"""Standard error can be a pipe that nobody reads."""

import os
import select
import signal
import sys

import pytest
import requests

from dev.kafka_broker import reserve_port
from tests.helpers.scripted import SUBSCRIPTION, line, stream
from tests.helpers.waiting import wait_until

APP = """
    import sys
    from nakadipy import AfterBatchAction

    def failing(events, info):
        raise ValueError("x" * 100_000)

    def printing(events, info):
        print("x" * 100_000, file=sys.stderr)
        return AfterBatchAction.CONTINUE
"""


@pytest.mark.parametrize(
    ("handler", "culprit"), [("failing", "a write to the log"), ("printing", "the handler")]
)
def test_the_health_shows_the_hang_and_sigterm_commits_and_stops(server, command, handler, culprit):
    def probe():
        return requests.get(f"http://127.0.0.1:{port}/health/live", timeout=20)

    server.streams.answer(stream(line(1)))
    command.write("app.py", APP)
    port, (unread, stderr) = reserve_port(), os.pipe()
    try:
        process = command.start(
            *("run", f"app:{handler}"),
            terminal=stderr,
            nakadi_host=server.url,
            subscription_id=SUBSCRIPTION,
            on_error="skip",
            handler_max_attempts=1,
            max_handler_secs=1,
            metrics_host="127.0.0.1",
            metrics_port=port,
        )
        wait_until(lambda: server.streams.requests and not probe().ok, every=0.05)
        (health,) = probe().json()["clients"]
        assert (health["state"], health["detail"].startswith(culprit)) == ("slow_call", True)
        process.popen.send_signal(signal.SIGTERM)
        assert (process.code, server.committed) == (0, [("stream-1", "1")])
    finally:
        os.close(unread)
        os.close(stderr)


@pytest.mark.parametrize("setup", ["", "structlog.configure()", "logging.basicConfig()"])
def test_a_program_whose_log_goes_to_the_same_pipe_stops_too(server, command, setup):
    server.streams.answer(stream(line(1)))
    command.write("app.py", APP)
    program = f"import app, logging, nakadipy, os, structlog\n{setup}\n"
    program += "os.dup2(2, 1); nakadipy.NakadiClient(app.failing).run()"
    unread, stderr = os.pipe()
    try:
        process = command.start(
            *("-c", program),
            program=sys.executable,
            terminal=stderr,
            nakadi_host=server.url,
            subscription_id=SUBSCRIPTION,
            on_error="skip",
            handler_max_attempts=1,
        )
        wait_until(lambda: not select.select([], [stderr], [], 0)[1])
        process.popen.send_signal(signal.SIGTERM)
        assert (process.code, server.committed) == (0, [("stream-1", "1")])
    finally:
        os.close(unread)
        os.close(stderr)
