"""Nakadi stores a commit, but its stream does not hear of it and sends no more."""

import uuid

import pytest
import requests

from nakadipy import EventTypeDefinition, HttpConnector, Publisher, Settings
from tests.helpers.backlogs import Waiting, assert_each_once_and_in_order, concurrently
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow

TIME = "2026-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("partitions", "settings"),
    [
        (1, {"use_concurrent_worker": False}),
        (3, {"use_concurrent_worker": False, "batch_limit": 10}),
        (1, {"batch_limit": 10, "max_streams": 1}),
    ],
)
def test_the_client_goes_on_and_says_why(orders, start, nakadi, logs, partitions, settings):
    made, handler = orders(*[range(2000)] * partitions), Waiting(0)
    nakadi.faults.miss_commits()
    client = start(handler, **concurrently(made, **settings))
    handler.wait_for(2000 * partitions, timeout=15)
    assert_each_once_and_in_order(handler)
    (warning,) = logs.problems
    assert warning["reason"] == "commit_missed"
    assert warning["detail"].startswith("Nakadi has missed a commit: it sent no more events")
    assert client.metrics().disconnects == {"commit_missed": 1}


def test_a_stream_that_nakadi_closes_for_it_is_explained_too(orders, start, nakadi, logs):
    made, handler = orders(range(1000)), Waiting(0.02)
    start(handler, **concurrently(made, commit_timeout_secs=6))
    handler.wait_for(5)
    nakadi.faults.miss_commits()
    (warning,) = wait_until(lambda: logs.problems)
    assert warning["detail"].startswith("Nakadi has missed a commit")
    handler.wait_for(len(handler.finished) + 10)
    assert_each_once_and_in_order(handler)


def test_tombstones_at_the_end_are_not_taken_for_it(nakadi, start, logs):
    definition = EventTypeDefinition(
        name="orders", owning_application="shop", cleanup_policy="compact"
    )
    events = [{"n": n, "metadata": {"partition_compaction_key": str(n)}} for n in range(150)]
    with HttpConnector(Settings(nakadi_host=nakadi.url)) as connector:
        Publisher(connector.event_types.create(definition), connector).publish(events)
    tombstones = [
        {"metadata": {**event["metadata"], "eid": str(uuid.uuid4()), "occurred_at": TIME}}
        for event in events[:5]
    ]
    url = f"{nakadi.url}/event-types/orders/deleted-events"
    requests.post(url, json=tombstones, timeout=10).raise_for_status()
    subscription, handler = nakadi.subscribe("orders"), Waiting(0)
    client = start(handler, nakadi_host=nakadi.url, subscription_id=subscription)
    wait_until(lambda: client.metrics().keep_alives >= 2)  # ten seconds
    assert (len(handler.finished), nakadi.lag(subscription)) == (150, 5)
    assert (logs.reasons, logs.problems) == ([], [])
