import gzip
import json

import pytest

META = {"eid": "d6c10a92-3542-59a0-b8b1-f4aefa2053dd", "occurred_at": "2013-01-01T10:15:00Z"}
BUSINESS = {"category": "business", "enrichment_strategies": ["metadata_enrichment"]}


def create(api, partitions=1, **fields):
    definition = {
        "name": "e",
        "owning_application": "shop",
        "category": "undefined",
        "schema": {"type": "json_schema", "schema": "{}"},
        "default_statistic": {
            "messages_per_minute": 1,
            "message_size": 1,
            "read_parallelism": 1,
            "write_parallelism": 1,
        }
        | {"read_parallelism": partitions, "write_parallelism": 1},
    }
    return api.call("POST", "/event-types", json=definition | fields)


def publish(api, events, **options):
    body = events if isinstance(events, bytes) else json.dumps(events)
    return api.call("POST", "/event-types/e/events", data=body, **options)


def used_partitions(api):
    partitions = api.call("GET", "/event-types/e/partitions").json()
    return [p["partition"] for p in partitions if p["newest_available_offset"] != "001-0001--1"]


def test_enrichment_touches_only_the_metadata(api, nakadi):
    create(api, **BUSINESS)
    body = b'[{"a": 1.50, "metadata": %b, "z": "\\u00e9"}]' % json.dumps(META).encode()
    assert publish(api, body, headers={"X-Flow-Id": "f1"}).headers["X-Flow-Id"] == "f1"
    line = next(api.open(nakadi.subscribe("e")).raw_lines)
    assert b'[{"a":1.50,"metadata":{' in line
    assert b'},"z":"\\u00e9"}]' in line
    metadata = json.loads(line)["events"][0]["metadata"]
    assert metadata.pop("received_at").endswith("Z")
    assert metadata == META | {
        "event_type": "e",
        "partition": "0",
        "version": "1.0.0",
        "published_by": "unauthenticated",
        "flow_id": "f1",
    }


@pytest.mark.parametrize(
    ("keys", "partition"),
    [
        (["Hello"], "10"),
        (["customer-42"], "5"),
        (["polygenelubricants"], "6"),
        (["\U0001f600"], "5"),
        (["a", "Hello"], "11"),
    ],
)
def test_keys_hash_as_they_do_in_java(api, keys, partition):
    fields = [f"key.k{n}" for n in range(len(keys))]
    create(api, 12, partition_strategy="hash", partition_key_fields=fields)
    publish(api, [{"key": {f"k{n}": key for n, key in enumerate(keys)}}])
    assert used_partitions(api) == [partition]


@pytest.mark.parametrize(
    "body",
    [b"", b"{}", b"[1]", b"[{}", b"[{}]x", b'[{"a":1,"a":2}]', b'[{"a":NaN}]', b"[\xff]"],
)
def test_what_is_not_an_array_of_objects_is_refused(api, body):
    create(api)
    reply = publish(api, body)
    assert reply.status_code == 400
    assert reply.json()["detail"].startswith("Error occurred when parsing event(s). ")


def test_bodies_may_be_gzipped_and_chunked_but_not_endless(api):
    create(api)
    zipped = gzip.compress(b"[{}]")
    options = {"headers": {"Content-Encoding": "gzip"}}
    chunked = api.call(
        "POST", "/event-types/e/events", data=iter([zipped[:5], zipped[5:]]), **options
    )
    assert (chunked.status_code, used_partitions(api)) == (200, ["0"])
    assert publish(api, b"[{}]", **options).status_code == 400
    assert publish(api, gzip.compress(b" " * 70_000_000, 1), **options).status_code == 413
    assert publish(api, b"[" * 100_000).status_code == 400


def test_stored_events_are_listed_in_the_order_of_publishing(nakadi):
    nakadi.create_event_type("e", partitions=8)
    events = [{"n": n} for n in range(100)]
    nakadi.publish("e", events[:60])
    nakadi.publish("e", events[60:])
    assert nakadi.events("e") == events


@pytest.mark.parametrize(("stored", "kept"), [(False, [0, 1, 3]), (True, [0, 1, 2, 3])])
def test_a_publish_can_be_made_to_fail_in_part(api, nakadi, stored, kept):
    create(api, **BUSINESS)
    nakadi.faults.fail_publishes(every=3, stored=stored)
    reply = publish(api, [{"n": n, "metadata": META} for n in range(4)])
    item = {"step": "publishing", "eid": META["eid"], "partition": "0"}
    submitted = item | {"publishing_status": "submitted", "detail": ""}
    failed = item | {"publishing_status": "failed", "detail": "timed out"}
    assert (reply.status_code, reply.json()) == (207, [submitted, submitted, failed, submitted])
    assert [event["n"] for event in nakadi.events("e")] == kept
    assert publish(api, [{"metadata": META}] * 4).status_code == 200


def test_publishes_can_be_refused_until_cleared_but_never_the_tests_own(api, nakadi):
    create(api)
    nakadi.faults.fail_publishes(503, times=None)
    assert [publish(api, [{"n": 1}]).status_code for _ in range(2)] == [503, 503]
    nakadi.publish("e", [{"n": 2}])
    nakadi.faults.clear()
    publish(api, [{"n": 3}])
    assert nakadi.events("e") == [{"n": 2}, {"n": 3}]
