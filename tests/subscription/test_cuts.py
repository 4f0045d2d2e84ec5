import json
import re
import shlex

import pytest

from nakadipy import State
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, cut, end, line, stream
from tests.helpers.waiting import wait_until

STUCK = "cut at the same place"
BAD = 13


def offset(position):
    return f"001-0001-{position:018d}"


def stuck_detail(client):
    return wait_until(lambda: (it := client.health()).state is State.STUCK and it.detail)


@pytest.fixture
def consume(orders, start, gateway):
    """Starts a client whose streams end at the event `BAD`, with `line[:sent_bytes]`."""

    def start_client(source, handler, sent_bytes, **settings):
        def edit(text, exchange):
            if any(event["n"] == BAD for event in json.loads(text).get("events", ())):
                if sent_bytes:
                    exchange.send_chunk(text[:sent_bytes])
                cut(exchange)
            return text

        gateway.edit = edit
        quick = {"commit_timeout_secs": 1, "batch_flush_timeout_secs": 1, "max_backoff_secs": 0.2}
        return start(handler, **source.where | {"nakadi_host": gateway.url} | quick | settings)

    return start_client


@pytest.mark.slow
@pytest.mark.parametrize("sent_bytes", [-5, 0], ids=["in the line", "before the line"])
def test_the_command_that_is_named_skips_the_bad_event_and_no_other(
    orders, consume, command, logs, both_workers, sent_bytes
):
    source, handler = orders([], range(10, 16)), Recorder()
    client = consume(source, handler, sent_bytes, max_uncommitted_events=1, **both_workers)
    detail = stuck_detail(client)
    assert f"event type orders, partition 1, offset {offset(3)}" in detail
    named = re.search("To skip that one event, run `(.*)`", detail)[1]
    entry = logs.wait_for(STUCK)
    assert (entry["partition"], entry["offset"], entry["command"]) == ("1", offset(3), named)
    arguments = shlex.split(named)[1:]
    assert command.run(*arguments, "--yes", nakadi_host=source.where["nakadi_host"]).code == 0
    source.wait_until_committed()
    wait_until(lambda: client.health().state is State.CONSUMING)
    assert sorted(set(handler.seen)) == [10, 11, 12, 14, 15]


@pytest.mark.slow
def test_a_command_that_would_skip_good_events_says_so(orders, consume):
    client = consume(orders(range(10, 15)), Recorder(), -5, batch_limit=5)
    detail = stuck_detail(client)
    assert f"the batch that ends at event type orders, partition 0, offset {offset(4)}" in detail
    assert "NAKADION_BATCH_LIMIT=1 and NAKADION_MAX_UNCOMMITTED_EVENTS=1" in detail
    assert "through that offset (5)" in detail


@pytest.mark.slow
def test_with_several_suspects_no_command_is_named(orders, consume):
    detail = stuck_detail(consume(orders([BAD], [], [BAD]), Recorder(), 0))
    assert "one of: orders:0 after 001-0001--1, orders:2 after 001-0001--1" in detail
    assert "cursors reset" not in detail


def test_the_start_of_the_line_is_enough_if_nakadi_answers_nothing_else(server, start, logs):
    server.streams.answer(then=stream(line(7, partition="2")[:-5], end))
    detail = stuck_detail(start(Recorder(), max_backoff_secs=0.05))
    assert f"--subscription {SUBSCRIPTION} --partition orders:2 --to 7`" in detail
    server.streams.wait_for(8)
    assert [entry["cuts"] for entry in logs.saying(STUCK)] == [3]


def test_cuts_at_different_places_are_not_reported(server, start, logs):
    server.streams.answer(*(stream(line(n), line(n + 1)[:-5], cut) for n in range(5)))
    start(Recorder(), max_backoff_secs=0.05)
    server.streams.wait_for(6)
    assert logs.saying(STUCK) == []


def test_cuts_of_a_stream_that_has_nothing_to_send_are_not_reported(orders, start, gateway, logs):
    source = orders([])
    source.start_at_the_beginning()
    gateway.answers["/events"] = stream(cut)
    start(Recorder(), max_backoff_secs=0.05, **source.where | {"nakadi_host": gateway.url})
    wait_until(lambda: len(logs.reasons) >= 6)
    assert logs.saying(STUCK) == []
