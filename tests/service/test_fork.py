"""A process may fork while its client runs, as multiprocessing does."""

import json
import socket
import sys

import pytest

from dev.kafka_broker import reserve_port
from tests.helpers.scripted import SUBSCRIPTION, hang, line, stream, until
from tests.helpers.waiting import wait_until

PREAMBLE = """
    import json, multiprocessing, os, pathlib, sys, time
    from nakadipy import AfterBatchAction, NakadiClient

    def until(condition):
        while not condition():
            time.sleep(0.01)

    def committed(events):
        until(lambda: client.metrics().committed_events >= events)

    client = NakadiClient(lambda events, info: AfterBatchAction.CONTINUE)
"""


@pytest.fixture
def launch(command, server):
    def start(program, **settings):
        command.write("main.py", PREAMBLE + program)
        where = {"nakadi_host": server.url, "subscription_id": SUBSCRIPTION, "lag_interval_secs": 0}
        return command.start("-uW", "ignore", "main.py", program=sys.executable, **where | settings)

    return start


def test_the_child_is_not_healthy_and_its_stop_leaves_the_parent_alone(server, launch, tmp_path):
    server.streams.answer(stream(line(1), until((tmp_path / "forked").exists), line(2)))
    process = launch("""
    with client:
        committed(1)
        if not (child := os.fork()):
            health = client.health()
            client.stop()
            try:
                client.join()
            except RuntimeError as error:
                facts = [health.live, health.ready, client.is_running, str(error) == health.detail]
                print("child:", json.dumps([*facts, health.detail]))
            sys.exit()
        os.waitpid(child, 0)
        pathlib.Path("forked").touch()
        committed(2)
    """)
    assert process.code == 0
    *facts, detail = json.loads(process.out.partition("child:")[2].splitlines()[0])
    assert facts == [False, False, False, True]
    assert "start it after the fork" in detail
    assert (server.committed, len(server.streams.requests)) == (
        [("stream-1", "1"), ("stream-1", "2")],
        1,
    )


def test_a_child_that_lives_on_holds_neither_the_stream_nor_the_port(server, launch, tmp_path):
    hung_up, port = [], reserve_port()

    def note_the_hang_up(exchange):
        try:
            hang(exchange)
        finally:
            hung_up.append(True)

    server.streams.answer(stream(line(1), note_the_hang_up))
    process = launch(
        """
    client.start()
    committed(1)
    if not os.fork():
        pathlib.Path("forked").touch()
        deadline = time.monotonic() + 60
        until(lambda: os.path.exists("done") or time.monotonic() > deadline)
        os._exit(0)
    until(lambda: os.path.exists("forked"))
    os._exit(0)  # as after kill -9, with no chance to shut a socket down
    """,
        metrics_host="127.0.0.1",
        metrics_port=port,
    )
    try:
        assert process.code == 0
        wait_until(lambda: hung_up)
        socket.create_server(("127.0.0.1", port)).close()
    finally:
        (tmp_path / "done").touch()


def test_a_child_that_makes_requests_gets_connections_of_its_own(server, launch):
    server.streams.answer(stream(line(1)))
    process = launch("""
    with client:
        committed(1)
        commit = lambda: client.connector.checkpoint("child", client.subscription_id, [])
        child = multiprocessing.get_context("fork").Process(target=commit)
        child.start()
        child.join()
    sys.exit(child.exitcode)
    """)
    assert process.code == 0
    assert (len(server.commits.requests), server.accepted) == (2, 3)
