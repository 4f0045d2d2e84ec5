"""What an event becomes."""

import json
import random
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from nakadipy import DeadLetter, DeadLetterError, SettingsError
from nakadipy.bridge import Bridge, BridgeSettings, EventRefusedError
from nakadipy.local import LocalNakadi
from tests.helpers.waiting import failure_of, wait_until

EID = "d6c10a92-3542-59a0-b8b1-f4aefa2053dd"
BOTH_GUARANTEES = pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])


@BOTH_GUARANTEES
def test_a_record_has_the_events_bytes_its_time_and_its_headers(site, guarantee):
    metadata = {
        "eid": EID,
        "occurred_at": "2013-01-01T11:15:00.123+01:00",
        "flow_id": "flöw",
        "span_ctx": {"traceparent": "00-ab-cd-01", "nakadi-eid": "forged"},
    }
    text = b'{"metadata":%b,"price":1.10,"name":"\\u00e9"}' % json.dumps(metadata).encode()
    site.create(category="undefined").publish([text])
    site.copy(processing_guarantee=guarantee)
    with site.nakadi.connector().batches(site.nakadi.subscribe(site.name)) as stream:
        (on_the_wire,) = next(iter(stream)).raw_events
    (message,) = site.messages()
    assert (message.key(), message.value()) == (None, bytes(on_the_wire))
    assert message.timestamp()[1] == 1_357_035_300_123
    assert dict(message.headers()) == {
        "nakadi-eid": EID.encode(),
        "nakadi-event-type": site.name.encode(),
        "nakadi-partition": b"0",
        "nakadi-flow-id": "flöw".encode(),
        "traceparent": b"00-ab-cd-01",
    }


ORDER = {"id": 7, "shop": {"name": "köln"}, "paid": True}
CHANGE = {"data_op": "C", "data_type": "order", "data": ORDER}


@pytest.mark.parametrize(
    ("definition", "event", "options", "key"),
    [
        ({"partition_key_fields": ("shop.name",)}, ORDER, {}, "köln"),
        ({"partition_key_fields": ("id", "paid")}, ORDER, {}, "[7,true]"),
        ({"partition_key_fields": ("id",), "category": "data"}, CHANGE, {}, "7"),
        ({"cleanup_policy": "compact"}, {"metadata": {"partition_compaction_key": "c"}}, {}, "c"),
        ({"partition_key_fields": ("id",)}, ORDER, {"bridge_key": "shop.name"}, "köln"),
        ({}, {"metadata": {"eid": EID}}, {"key": "metadata.eid"}, EID),
        ({}, ORDER, {"key": lambda order: order["id"] + 1}, "8"),
        ({"partition_key_fields": ("id",)}, ORDER, {"key": []}, None),
    ],
)
def test_the_key(site, definition, event, options, key):
    site.create(**definition).publish([event])
    site.copy(**options)
    assert [found for found, _ in site.kafka.read(site.name)] == [key]


@pytest.mark.parametrize("key", [None, "customer"])
def test_events_of_one_partition_keep_their_order_with_or_without_a_key(site, key):
    site.create(partitions=3)
    for partition in "012":
        events = [{"n": n, "customer": n % 5, "from": partition} for n in range(300)]
        site.publish(events, partition=partition)
    site.copy(key=key, batch_limit=7, max_uncommitted_events=100)
    orders, places = defaultdict(list), defaultdict(set)
    for message in site.messages():
        event = json.loads(message.value())
        orders[event["from"], message.key()].append(event["n"])
        places[event["from"], message.key()].add(message.partition())
    assert sum(map(len, orders.values())) == 900
    assert all(order == sorted(order) for order in orders.values())
    assert {len(found) for found in places.values()} == {1}


def test_a_topic_is_made_with_the_event_types_partitions_and_keeps_a_backfill(site):
    site.create(partitions=3).number(1)
    site.copy(topics={site.name: (topic := f"{site.name}-mapped")})
    assert (site.kafka.partitions(topic), site.kafka.partitions(site.name)) == (3, None)
    assert site.kafka.settings_of(topic, "retention.ms") == ["-1"]
    assert site.kafka.settings_of(site.cursor_topic, "cleanup.policy") == ["compact"]


def test_a_time_that_kafka_would_refuse_gives_way_to_nakadis_and_then_to_now(site):
    later = (datetime.now(UTC) + timedelta(days=2)).isoformat()
    times = [
        {"occurred_at": later, "received_at": "2020-01-01T00:00:00Z"},
        {"occurred_at": "1960-01-01T00:00:00Z", "received_at": later},
        {"occurred_at": "2013-01-01T00:00:00"},
        {"occurred_at": 5},
        "no object",
    ]
    site.create(category="undefined").publish([*({"metadata": each} for each in times), {}])
    began_ms = time.time() * 1000
    assert site.copy().replaced_timestamps == 6
    first, *others = [message.timestamp()[1] for message in site.messages()]
    assert first == 1_577_836_800_000
    assert [began_ms <= each <= time.time() * 1000 for each in others] == [True] * 5


def test_records_older_than_an_existing_topics_retention_draw_a_warning(site, logs):
    site.kafka.topic("orders", config={"retention.ms": 3_600_000})
    site.create().publish([{"metadata": {"occurred_at": "2013-01-01T00:00:00Z"}}, {}])
    assert site.copy().expiring_records == 1
    assert logs.wait_for("older than the retention")["retention_ms"] == 3_600_000


@BOTH_GUARANTEES
def test_the_largest_event_that_nakadi_takes_goes_through(site, guarantee):
    noise = random.Random(1).randbytes(499_400).hex()
    site.create().publish([{"n": n, "noise": noise} for n in range(3)])
    site.copy(processing_guarantee=guarantee, worker_buffer_bytes=100_000)
    assert site.numbers() == [0, 1, 2]


def spoil(site, fault):
    """Event 2 of five cannot go to Kafka. Event 3 is as large, but compresses well."""
    config = {"too large": {"max.message.bytes": 5000}, "compacted": {"cleanup.policy": "compact"}}
    site.kafka.topic("orders", config=config.get(fault))
    events = [{"n": n, "id": "a"} for n in range(5)]
    events[2] |= {"id": None if fault != "too large" else "a"}
    events[2]["text"], events[3]["text"] = random.Random(1).randbytes(9000).hex(), "x" * 18_000
    site.create().publish(events)
    keys = {"compacted": lambda event: event["id"], "raising": lambda event: event["id"].upper()}
    return keys.get(fault, "id")


FAULTS = {
    "too large": "max.message.bytes",
    "null": "key field id is null",
    "raising": "key function failed",
    "compacted": "is compacted",
}


@BOTH_GUARANTEES
@pytest.mark.parametrize("fault", FAULTS)
def test_an_event_that_cannot_go_to_kafka_becomes_a_dead_letter(site, tmp_path, fault, guarantee):
    metrics = site.copy(
        key=spoil(site, fault),
        batch_limit=5,
        on_error="dead_letter",
        dead_letter_path=(path := tmp_path / "dead"),
        processing_guarantee=guarantee,
    )
    (letter,) = map(DeadLetter.from_json, path.read_bytes().splitlines())
    assert (json.loads(letter.raw)["n"], letter.index) == (2, 2)
    assert FAULTS[fault] in letter.error
    assert "event 3 of the batch" in letter.error  # messages count from 1, as the consumer's do
    assert ("AttributeError" in letter.traceback) if fault == "raising" else not letter.traceback
    assert (site.numbers(), metrics.records, metrics.dead_lettered_events) == ([0, 1, 3, 4], 4, 1)


@pytest.mark.parametrize("fault", ["too large", "null"])
def test_by_default_it_ends_the_bridge_with_all_before_it_committed(site, fault):
    error = failure_of(site.start(key=spoil(site, fault)), EventRefusedError)
    assert FAULTS[fault] in str(error)
    assert (site.numbers(), site.nakadi.lag(site.subscription_id)) == ([0, 1], 3)


def test_with_retry_it_goes_through_once_the_topic_allows_it(site, logs):
    bridge = site.start(key=spoil(site, "too large"), on_error="retry")
    assert "max.message.bytes" in logs.wait_for("stream ended")["detail"]
    site.kafka.change(site.name, "max.message.bytes", "100000")
    site.await_drained(bridge)
    assert site.numbers() == [0, 1, 2, 3, 4]


def test_a_long_run_of_bad_events_is_taken_for_a_mistake_and_not_skipped(site, logs):
    site.create().number(*range(30))
    bridge = site.start(key="misspelt", on_error="skip", max_failures_in_a_row=3)
    assert "looks like an outage" in logs.wait_for("stream ended")["detail"]
    wait_until(lambda: site.nakadi.lag(site.subscription_id) == 27)
    assert bridge.metrics().skipped_events == 3


def test_a_partitioner_and_interceptors_apply(site):
    class Stamp:
        def on_produce(self, message):
            return type(message)(b"k", b'{"n":9}', 5, (), message.topic, -1, -1)

    site.create(partitions=3).number(1)
    site.copy(interceptors=[Stamp()], partitioner=lambda topic, key, count: count - 1)
    assert [(m.partition(), m.key(), m.value()) for m in site.messages()] == [(2, b"k", b'{"n":9}')]


def test_naming_an_event_type_that_the_subscription_lacks_is_an_error(site):
    error = failure_of(site.create().start(key={"ordres": "id"}), SettingsError)
    assert f"no event type 'ordres'; it has {site.name}" in str(error)


@pytest.mark.parametrize(
    ("arguments", "settings", "complaint"),
    [
        ({"key": "a..b"}, {}, "is no key"),
        ({"key": 5}, {}, "is no key"),
        ({"topics": {"a": "b c"}}, {}, "EVENT_TYPE=TOPIC"),
        ({"topics": "a"}, {}, "must be a dict"),
        ({}, {"subscription_id": None}, "SUBSCRIPTION_ID is not set"),
        ({}, {"kafka": {"acks": 1}}, "a guarantee rests on"),
        ({}, {"kafka": {"lingre.ms": 1}}, "lingre.ms"),
    ],
)
def test_bad_settings_are_refused_before_it_connects(arguments, settings, complaint):
    usual = {"nakadi_host": "http://127.0.0.1:1", "kafka_bootstrap_servers": "127.0.0.1:1"}
    with pytest.raises(SettingsError, match=complaint):
        Bridge(
            settings=BridgeSettings(**usual | {"subscription_id": EID} | settings), **arguments
        ).start()


@pytest.mark.parametrize(("good_between", "skipped"), [(True, 4), (False, 2)])
def test_only_events_that_are_too_large_in_a_row_count_as_an_outage(
    site, logs, good_between, skipped
):
    site.kafka.topic("orders", config={"max.message.bytes": 5000})
    large = {"text": random.Random(1).randbytes(9000).hex()}
    site.create().publish([{"n": 0}, *[large, {"n": 1}][: 1 + good_between] * 4])
    bridge = site.start(batch_limit=9, on_error="skip", max_failures_in_a_row=2)
    wait_until(lambda: logs.saying("stream ended") or not site.nakadi.lag(site.subscription_id))
    assert bridge.metrics().skipped_events == skipped
    assert site.numbers() == [0, 1, 1, 1, 1] * good_between


def test_half_of_a_surrogate_pair_harms_neither_its_event_nor_its_batch(site):
    events = [b'{"id":"a"}', rb'{"id":"b","text":"cut \ud83d"}', rb'{"id":"\\ud83d"}']
    LocalNakadi.publish(site.create(category="undefined").nakadi, site.name, events)
    site.copy(key="id", batch_limit=3)
    assert [(m.key(), m.value()) for m in site.messages()] == list(
        zip((b"a", b"b", rb"\ud83d"), events, strict=True)
    )


def test_a_topic_that_is_deleted_comes_back_with_the_right_retention(site):
    site.create().number(0)
    site.await_drained(bridge := site.start())
    site.kafka.delete(site.name)
    site.number(1)
    site.await_drained(bridge)
    assert (site.numbers(), site.kafka.settings_of(site.name, "retention.ms")) == ([1], ["-1"])


def test_running_out_of_memory_for_a_key_skips_no_event(site):
    def greedy(event):
        raise MemoryError

    site.create().number(1)
    failure_of(site.start(key=greedy, on_error="skip"), MemoryError)
    assert site.nakadi.lag(site.subscription_id) == 1


def test_an_async_key_function_ends_the_bridge_whatever_the_policy(site):
    async def look_up(event):
        return "k"

    site.create().number(1)
    error = failure_of(site.start(key=lambda e: look_up(e), on_error="skip"), SettingsError)
    assert "nothing here awaits" in str(error)
    assert site.nakadi.lag(site.subscription_id) == 1


def test_an_event_is_not_committed_if_its_dead_letter_sink_only_yields(site):
    async def write(letters):
        yield letters

    site.create().number(1)
    bridge = site.start(key="missing", on_error="dead_letter", dead_letter_sink=write)
    assert "nothing here iterates" in str(failure_of(bridge, DeadLetterError))
    assert site.nakadi.lag(site.subscription_id) == 1
