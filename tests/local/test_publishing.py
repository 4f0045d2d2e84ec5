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


def test_an_event_types_life(api, nakadi):
    assert (create(api).status_code, create(api).status_code) == (201, 409)
    assert api.call("GET", "/event-types/e").json()["partition_strategy"] == "random"
    assert [item["name"] for item in api.call("GET", "/event-types").json()] == ["e"]
    assert api.call("GET", "/event-types/e/partitions/0").json() == {
        "partition": "0",
        "oldest_available_offset": "001-0001-000000000000000000",
        "newest_available_offset": "001-0001--1",
    }
    subscription = nakadi.subscribe("e")
    assert api.call("DELETE", "/event-types/e").status_code == 409
    api.call("DELETE", f"/subscriptions/{subscription}")
    assert api.call("DELETE", "/event-types/e").status_code == 200
    assert api.call("GET", "/event-types/e").json()["detail"] == 'EventType "e" does not exist.'


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"name": "1st"}, 422),
        ({"name": None}, 422),
        ({"name": 5}, 400),
        ({"category": "business"}, 422),
        ({"category": "gossip"}, 400),
        ({"partition_strategy": "hash"}, 422),
        ({"schema": {"type": "json_schema", "schema": "{"}}, 422),
    ],
)
def test_a_bad_event_type_is_refused(api, fields, status):
    assert create(api, **fields).status_code == status


def test_creating_a_subscription_is_idempotent_and_end_is_fixed_by_the_first_stream(api):
    create(api)
    wanted = {"owning_application": "shop", "event_types": ["e"]}
    new = api.call("POST", "/subscriptions", json=wanted)
    again = api.call("POST", "/subscriptions", json=wanted | {"read_from": "begin"})
    assert (new.status_code, again.status_code, again.json()) == (201, 200, new.json())
    assert api.call("GET", new.headers["Location"]).json()["read_from"] == "end"
    publish(api, [{"n": 0}])
    stream = api.open(new.json()["id"])
    publish(api, [{"n": 1}])
    assert stream.batch()["events"] == [{"n": 1}]


def test_a_subscription_can_start_from_cursors(api):
    api.prepare(5)
    wanted = {"owning_application": "shop", "event_types": ["e"], "read_from": "cursors"}
    assert api.call("POST", "/subscriptions", json=wanted).status_code == 422
    wanted["initial_cursors"] = [{"event_type": "e", "partition": "0", "offset": "2"}]
    subscription = api.call("POST", "/subscriptions", json=wanted).json()["id"]
    assert api.open(subscription).batch()["events"] == [{"n": 3}]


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


def test_a_producer_may_choose_the_partition(api):
    create(api, 4, partition_strategy="user_defined", **BUSINESS)
    (item,) = publish(api, [{"metadata": META | {"partition": "99"}}]).json()
    assert (item["publishing_status"], item["step"]) == ("failed", "partitioning")
    publish(api, [{"metadata": META | {"partition": "2"}}])
    assert used_partitions(api) == ["2"]


def test_one_event_too_large_stores_nothing(api):
    create(api)
    largest, too_large = (b'{"a":"%b"}' % (b"x" * (size - 8)) for size in (999_000, 999_001))
    reply = publish(api, b"[%b,%b,{}]" % (largest, too_large))
    assert reply.status_code == 422
    assert [(i["publishing_status"], i["step"], i["detail"]) for i in reply.json()] == [
        ("aborted", "validating", ""),
        ("failed", "validating", "Event too large: 999001 bytes, max size is 999000 bytes"),
        ("aborted", "none", ""),
    ]
    assert used_partitions(api) == []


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
