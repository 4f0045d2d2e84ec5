import bisect
import time

import pytest

from nakadipy import AfterBatchAction, EventInfo, Retry, Router, Settings, SettingsError
from nakadipy.settings import BridgeSettings
from nakadipy.testing import NakadiFixture
from tests.helpers.keyed import AsyncKeyed, Keyed, Noting
from tests.helpers.waiting import wait_until

HOST = {"nakadi_host": "http://127.0.0.1:1"}


@pytest.fixture
def worker(both_workers):
    return both_workers


def assert_never_ahead_of(rate, times, began_at):
    """A call can be late, but never early."""
    times = sorted(times)
    for at in times:
        assert bisect.bisect_right(times, at) <= rate * (at - began_at + 0.1)


@pytest.mark.parametrize("kind", [Noting, Keyed, AsyncKeyed])
def test_events_come_no_faster_than_the_rate(orders, start, kind):
    backlog, times = orders(range(50), range(50, 100)), []
    handler, began_at = kind(lambda n, info: times.append(time.monotonic())), time.monotonic()
    start(handler, **backlog.where, batch_limit=25, max_events_per_sec=200)
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(50), range(50, 100))
    assert_never_ahead_of(200, times, began_at)


def test_batches_and_events_of_all_routes_share_the_rate(nakadi, start):
    times, router = [], Router()

    @router.on("a")
    def batch(events: list[dict], info):
        times.extend([time.monotonic()] * len(events))
        return AfterBatchAction.CONTINUE

    @router.on("b")
    def one(event, info: EventInfo):
        times.append(time.monotonic())

    for name in "ab":
        nakadi.create_event_type(name)
        nakadi.publish(name, [{}] * 50)
    where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("a", "b")}
    began_at = time.monotonic()
    start(router, **where, batch_limit=25, max_events_per_sec=200)
    wait_until(lambda: len(times) == 100)
    assert_never_ahead_of(200, times, began_at)


@pytest.mark.slow
@pytest.mark.parametrize("takes_batches", [True, False])
def test_it_never_causes_a_commit_timeout(orders, start, logs, takes_batches):
    backlog, seen = orders(range(40), range(40, 80)), []

    def batch(events, info):
        seen.extend(event["n"] for event in events)
        return AfterBatchAction.CONTINUE

    handler = batch if takes_batches else Keyed(lambda n, info: seen.append(n))
    settings = {"batch_limit": 1000, "batch_flush_timeout_secs": 1, "commit_timeout_secs": 3}
    start(handler, **backlog.where, **settings, max_events_per_sec=10, lag_interval_secs=15)
    backlog.wait_until_committed()
    assert (sorted(seen), logs.problems) == (list(range(80)), [])


@pytest.mark.parametrize(
    ("given", "limit", "batch_limit"),
    [
        ({"max_events_per_sec": 10, "batch_limit": 500}, 200, 100),
        ({"max_events_per_sec": 10, "max_uncommitted_events": 5000}, 200, None),
        ({"max_events_per_sec": 0.04, "batch_limit": 10}, 1, 1),
        ({"max_events_per_sec": 1000, "batch_limit": 100, "max_uncommitted_events": 100}, 100, 100),
    ],
)
def test_it_lowers_the_uncommitted_limit(given, limit, batch_limit):
    parameters = Settings(**HOST, **given).stream_parameters()
    assert (parameters.max_uncommitted_events, parameters.batch_limit) == (limit, batch_limit)


def test_a_rate_that_no_uncommitted_limit_fits_is_refused():
    with pytest.raises(SettingsError, match=r"raise the rate above 0\.025"):
        Settings(**HOST, max_events_per_sec=0.01)


def test_a_bridge_says_that_it_has_no_rate_limit(logs):
    where = HOST | {"kafka_bootstrap_servers": "127.0.0.1:1"}
    assert BridgeSettings(**where, max_events_per_sec=1).uncommitted_limit == 40_000
    assert logs.saying("does not apply to a bridge")


@pytest.mark.parametrize("events", [1, 60])
def test_a_retry_gets_its_turn_whether_or_not_other_events_wait(worker, events):
    router, done = Router(), []

    @router.on("orders", key=lambda order: order["id"])
    def handle(order: dict, info: EventInfo):
        if order["id"] == 0 and info.attempt < 3:
            raise Retry(after=0.01)
        done.append(order["id"])

    with NakadiFixture() as nakadi:
        nakadi.publish("orders", [{"id": number} for number in range(events)])
        nakadi.drain(router, max_events_per_sec=50, **worker)
    assert sorted(done) == list(range(events))
    assert done.index(0) < 59
