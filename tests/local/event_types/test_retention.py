import time
from pathlib import Path

import pytest

from nakadipy import SettingsError
from nakadipy.local import LocalNakadi
from nakadipy.local.event_types import retention
from nakadipy.local.files.event_files import EventFile
from nakadipy.local.files.feed import feeds_for

HOUR = 3600


@pytest.fixture
def nakadi():
    """Has room for ten of the `events`."""
    with LocalNakadi(max_bytes=105_000) as local:
        yield local


def events(numbers):
    return [{"n": n, "pad": "x" * 10_000} for n in numbers]


def kept(nakadi, name):
    return [event["n"] for event in nakadi.events(name)]


def test_the_oldest_events_of_any_type_make_room_and_that_is_said_once(nakadi, logs):
    nakadi.create_event_type("a", partitions=3)
    nakadi.create_event_type("b")
    nakadi.publish("a", events(range(6)))
    nakadi.publish("b", events(range(6)))
    nakadi.publish("a", events([6]))
    assert (kept(nakadi, "a"), kept(nakadi, "b")) == ([3, 4, 5, 6], [0, 1, 2, 3, 4, 5])
    assert len(logs.saying("forgets its oldest events")) == 1


def test_tiny_events_cost_more_than_their_text(nakadi):
    nakadi.create_event_type("e")
    nakadi.publish("e", [b"{}"] * 5000)
    assert 1000 < len(nakadi.events("e")) < 2000


def test_a_subscription_that_lost_events_is_told_how_many_and_carries_on(api, nakadi):
    subscription = api.prepare(0)
    nakadi.reset_cursors(subscription, "begin")
    nakadi.publish("e", events(range(25)))
    [stats] = api.stats(subscription, show_time_lag="true")
    assert (stats["unconsumed_events"], nakadi.lag(subscription)) == (25, 10)
    stream = api.open(subscription, batch_limit=10)
    note = "Stream started; skipped events due to retention time passed, count: 15"
    assert stream.summary() == (24, 10, note)
    assert (stream.commit(24).status_code, nakadi.lag(subscription)) == (204, 0)


def test_only_the_partition_of_the_first_line_is_told_of_its_lost_events(api, nakadi):
    subscription = api.prepare(0, 0)
    nakadi.reset_cursors(subscription, "begin")
    nakadi.publish("e", events(range(20)), partition="1")
    nakadi.publish("e", events(range(5)), partition="0")
    stream = api.open(subscription, batch_limit=5)
    assert [stream.summary(), stream.summary()] == [(4, 5, "Stream started"), (19, 5, None)]


def test_a_stream_that_is_overtaken_jumps_to_the_end_without_a_word(api, nakadi):
    stream = api.open(api.prepare(0), batch_flush_timeout=1)
    nakadi.publish("e", events(range(12)))
    assert stream.summary() == (-1, 0, "Stream started")
    nakadi.publish("e", events([12]))
    assert stream.summary() == (12, 1, None)


@pytest.mark.parametrize(
    ("policy", "hours", "left"), [("delete", 47, 1), ("delete", 49, 0), ("compact", 1000, 1)]
)
def test_events_expire_with_their_types_retention_time(api, nakadi, policy, hours, left):
    definition = {
        "name": "e",
        "owning_application": "shop",
        "category": "business",
        "enrichment_strategies": ["metadata_enrichment"],
        "cleanup_policy": policy,
        "schema": {"type": "json_schema", "schema": "{}"},
    }
    api.call("POST", "/event-types", json=definition)
    event_type = nakadi._broker.event_type("e")
    nakadi._broker.append([(event_type.logs["0"], b"{}")])
    retention.expire([event_type], time.monotonic() + hours * HOUR)
    assert len(nakadi.events("e")) == left


def test_a_fed_file_loses_nothing_to_either_bound(nakadi):
    Path("events").write_text(f'{{"pad":"{"x" * 10_000}"}}\n' * 50)
    with EventFile(Path("events")) as file:
        _, (feed,) = feeds_for(nakadi, {"e": file})
        feed.step(max_backlog=100, timeout=0)
    retention.expire(nakadi._broker.event_types(), time.monotonic() + 1000 * HOUR)
    assert len(nakadi.events("e")) == 50


@pytest.mark.parametrize("limit", [0, "1", None])
def test_a_bad_limit_is_named(limit):
    with pytest.raises(SettingsError, match="max_bytes must be 1 or more"):
        LocalNakadi(max_bytes=limit)
