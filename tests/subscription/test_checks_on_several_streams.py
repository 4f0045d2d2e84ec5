"""The checks, and the run until caught up, while a client reads a backlog on several streams."""

import json

import pytest

from nakadipy import NoSubscriptionError, State
from tests.helpers.backlogs import Waiting, assert_each_once_and_in_order, concurrently
from tests.helpers.scripted import cut
from tests.helpers.waiting import failure_of, wait_until

pytestmark = pytest.mark.slow

PARTITIONS = range(8)


@pytest.fixture
def at_work(orders, start):
    """Starts a client on a backlog, and returns once it handles all partitions at a time."""

    def start_client(events, **settings):
        source, handler = orders(*[range(events) for _ in PARTITIONS]), Waiting(0.1)
        client = start(handler, **concurrently(source, batch_limit=10, **settings))
        wait_until(lambda: handler.most_at_once == len(PARTITIONS))
        return source, handler, client

    return start_client


def test_a_run_until_caught_up_handles_everything_once(at_work, logs):
    source, handler, client = at_work(603, until_caught_up=True)
    assert client.join(30)
    assert (len(handler.finished), source.lag, logs.problems) == (8 * 603, 0, [])
    assert_each_once_and_in_order(handler)


def test_a_deletion_ends_the_client_and_nothing_is_handled_again(at_work):
    source, handler, client = at_work(3000)
    source.delete_subscription()
    failure_of(client, NoSubscriptionError)
    assert_each_once_and_in_order(handler)


@pytest.mark.parametrize("until_caught_up", [False, True])
def test_streams_that_are_overtaken_lose_only_what_has_expired(
    at_work, until_caught_up, monkeypatch
):
    # The count is exact only if no check outlasts its stream's wait, as it can on a busy machine.
    monkeypatch.setattr("nakadipy.subscription.checks.expiry._WAIT_SECS", 5)
    source, handler, client = at_work(3000, commit_timeout_secs=6, until_caught_up=until_caught_up)
    with source.at_once():
        for partition in PARTITIONS:
            source.expire(2900, partition)
    if until_caught_up:
        assert client.join(40)
    else:
        wait_until(lambda: not handler.running and not client.metrics().uncommitted_events)
        for partition in PARTITIONS:
            source.publish(range(3000, 3010), partition)
        source.wait_until_committed(40)
    left = {(partition, n) for partition in PARTITIONS for n in range(2900, 3000)}
    assert left <= set(handler.finished)
    handled = {event for event in handler.finished if event[1] < 3000}
    assert len(handled) + client.metrics().expired_events == 8 * 3000


@pytest.mark.parametrize("sent_bytes", [-5, 0], ids=["in the line", "before the line"])
def test_cuts_name_the_partition_that_has_the_bad_event(orders, start, gateway, logs, sent_bytes):
    source, handler = orders(*[range(600) for _ in PARTITIONS]), Waiting(0.1)

    def edit(text, exchange):
        batch = json.loads(text)
        if batch["cursor"]["partition"] == "5" and {"n": 55} in batch.get("events", ()):
            if sent_bytes:
                exchange.send_chunk(text[:sent_bytes])
            cut(exchange)
        return text

    gateway.edit = edit
    settings = {"nakadi_host": gateway.url, "commit_timeout_secs": 6, "max_backoff_secs": 0.2}
    client = start(handler, **concurrently(source, batch_limit=10, **settings))
    wait_until(lambda: (it := client.health()).state is State.STUCK and "orders:5" in it.detail, 60)
    assert {entry.get("partition", "5") for entry in logs.saying("cut at the same")} == {"5"}
    assert max(n for partition, n in handler.finished if partition == 5) < 55
