"""Nakadi's own dead-letter mode, which blames every batch that is uncommitted at a stream's end."""

import pytest

from nakadipy import AfterBatchAction, HttpConnector, Settings
from tests.helpers.waiting import wait_until

ANNOTATIONS = {
    "nakadi.zalando.org/subscription-max-event-send-count": "2",
    "nakadi.zalando.org/subscription-unprocessable-event-policy": "SKIP_EVENT",
}


@pytest.fixture
def worker(both_workers):
    return both_workers


@pytest.fixture
def where(orders, nakadi):
    orders(*(range(first, first + 20) for first in range(0, 80, 20)))
    with HttpConnector(Settings(nakadi_host=nakadi.url)) as connector:
        subscription = connector.subscriptions.create(
            "shop", "orders", read_from="begin", annotations=ANNOTATIONS
        )
    return {"nakadi_host": nakadi.url, "subscription_id": subscription.id}


@pytest.mark.slow
@pytest.mark.parametrize("batch_limit", [1, 5])
def test_only_the_event_that_keeps_failing_is_skipped(where, start, nakadi, logs, batch_limit):
    handled = set()

    def handle(events, info):
        numbers = {event["n"] for event in events}
        if 3 in numbers:
            return AfterBatchAction.RECONNECT
        handled.update(numbers)
        return AfterBatchAction.CONTINUE

    times = {"commit_timeout_secs": 1, "batch_flush_timeout_secs": 1, "max_backoff_secs": 0.5}
    start(handle, **where, **times, batch_limit=batch_limit)
    wait_until(lambda: nakadi.lag(where["subscription_id"]) == 0, 40)
    assert set(range(80)) - handled == {3}
    (warning,) = logs.saying("Nakadi's dead-letter mode is on")
    assert (warning["log_level"], warning["policy"]) == ("warning", "SKIP_EVENT")


def test_an_uncommitted_limit_that_the_user_has_set_is_kept_with_a_warning(where, start, logs):
    client = start(
        lambda events, info: AfterBatchAction.CONTINUE_NO_CHECKPOINT,
        **where,
        max_uncommitted_events=30,
    )
    wait_until(lambda: client.metrics().held_events == 30)
    assert logs.saying("so healthy ones can be lost")
