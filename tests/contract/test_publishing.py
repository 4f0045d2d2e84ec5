"""Event types, and what happens to the events that are published to them."""

import gzip
from datetime import datetime

from tests.contract.api import BUSINESS, EventType, metadata, problem, schema, unique
from tests.contract.stream import at

NUMBERED = schema({"properties": {"n": {"type": "integer"}}})


def outcomes(response):
    assert response.status_code == 422, response.text
    return [(item["publishing_status"], item["step"]) for item in response.json()]


def test_62_an_event_type_is_created_once_and_deleted_when_unused(api):
    event_type = EventType(api, api.definition())
    created = api.try_create(event_type.definition)
    assert (created.status_code, created.content) == (201, b"")
    assert problem(api.try_create(event_type.definition))[0] == 409
    subscription = event_type.subscribe()
    assert problem(api.call("DELETE", event_type.path))[0] == 409
    assert api.call("DELETE", subscription.path).status_code == 204
    assert api.call("DELETE", event_type.path).status_code == 200
    gone = (404, f'EventType "{event_type.name}" does not exist.')
    assert problem(api.call("GET", event_type.path)) == gone
    assert problem(api.try_create(api.definition(category="business")))[0] == 422


def test_63_a_partition_shows_its_oldest_and_newest_offset(api):
    event_type = api.event_type()
    path = f"{event_type.path}/partitions"
    shown = {"partition": "0", "oldest_available_offset": at(0)}
    assert api.call("GET", path).json() == [shown | {"newest_available_offset": at(-1)}]
    event_type.add(1)
    assert api.call("GET", f"{path}/0").json() == shown | {"newest_available_offset": at(0)}
    assert problem(api.call("GET", f"{path}/43766")) == (404, "partition not found")


def test_64_metadata_is_enriched_and_then_unfit_to_publish(api):
    event_type, given = api.event_type(**BUSINESS), metadata()
    response = event_type.publish([{"metadata": given}], X_Flow_Id="f1")
    assert (response.status_code, response.content) == (200, b"")
    [event] = event_type.subscribe().open().batch().events
    assert datetime.fromisoformat(event["metadata"]["received_at"]).tzinfo
    assert event["metadata"]["published_by"]
    assert event["metadata"] == given | {
        "event_type": event_type.name,
        "partition": "0",
        "version": "1.0.0",
        "flow_id": "f1",
        "received_at": event["metadata"]["received_at"],
        "published_by": event["metadata"]["published_by"],
    }
    assert outcomes(event_type.publish([event])) == [("failed", "validating")]


def test_65_one_invalid_event_stops_the_whole_batch(api):
    event_type = api.event_type(schema=NUMBERED)
    assert outcomes(event_type.publish([{"n": 1}, {"n": "two"}, {"n": 3}])) == [
        ("aborted", "validating"),
        ("failed", "validating"),
        ("aborted", "none"),
    ]
    assert event_type.newest() == {"0": at(-1)}


def test_66_an_event_may_have_999_000_bytes(api):
    def of_size(size):
        return b'[{"a":"%b"}]' % (b"x" * (size - len('{"a":""}')))

    event_type = api.event_type()
    assert event_type.publish(of_size(999_000)).status_code == 200
    response = event_type.publish(of_size(999_001))
    assert outcomes(response) == [("failed", "validating")]
    assert response.json()[0]["detail"] == "Event too large: 999001 bytes, max size is 999000 bytes"


def test_67_what_is_not_a_batch_of_events_is_a_bad_request(api):
    plain, business = api.event_type(), api.event_type(**BUSINESS)
    assert problem(plain.publish(b"{}"))[0] == 400
    assert problem(plain.publish(b'[{"a":1,"a":2}]'))[0] == 400
    assert problem(business.publish([{"n": 1}]))[0] == 400
    assert problem(EventType(api, {"name": unique("x")}).publish([{}]))[0] == 404
    assert plain.publish([]).status_code == 200


def test_68_keys_hash_as_in_java_and_a_chosen_partition_must_exist(api):
    hashed = api.event_type(8, partition_strategy="hash", partition_key_fields=["key"])
    expected = {"Hello": "2", "customer-42": "3", "polygenelubricants": "0"}
    assert hashed.publish([{"key": key} for key in expected]).status_code == 200
    lines = hashed.subscribe().open().batches(3)
    assert {line.events[0]["key"]: line.partition for line in lines} == expected
    response = api.filled(0, 0).publish([{"metadata": metadata(partition="99")}])
    assert outcomes(response) == [("failed", "partitioning")]


def test_69_a_compaction_key_is_needed_just_where_there_is_compaction(api):
    compacted = api.event_type(**BUSINESS, cleanup_policy="compact")
    keyed = [{"metadata": metadata(partition_compaction_key="k")}]
    assert compacted.publish(keyed).status_code == 200
    assert outcomes(compacted.publish([{"metadata": metadata()}])) == [("failed", "validating")]
    assert outcomes(api.event_type(**BUSINESS).publish(keyed)) == [("failed", "validating")]


def test_70_only_a_post_may_be_gzipped(api):
    event_type = api.event_type()
    response = event_type.publish(gzip.compress(b'[{"n":1}]'), Content_Encoding="gzip")
    assert (response.status_code, event_type.newest()) == (200, {"0": at(0)})
    refused = api.call("GET", event_type.path, {"Content-Encoding": "gzip"})
    assert refused.status_code == 406
    assert refused.json()["detail"] == "GET method doesn't support gzip content encoding"
