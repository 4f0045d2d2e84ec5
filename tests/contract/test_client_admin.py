"""The connector's administration calls and the publisher, against the server under test."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from nakadipy import (
    Authorization,
    ConflictError,
    EventTypeDefinition,
    NoEventTypeError,
    NoSubscriptionError,
    Principal,
    Publisher,
    PublishError,
    RequestError,
    business_event,
    data_change_event,
)
from tests.helpers.site import Site

NUMBERED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture
def site(url):
    with Site(url) as site:
        yield site


def test_an_event_type_is_created_read_listed_and_deleted(site):
    types = site.connector.event_types
    created = site.event_type(
        schema=NUMBERED, partition_key_fields=("n",), retention=timedelta(hours=5), partitions=3
    )
    assert (created.schema, created.schema_version) == (NUMBERED, "1.0.0")
    assert (created.partition_strategy, created.retention) == ("hash", timedelta(hours=5))
    assert created.created_at.utcoffset() == timedelta(0)
    assert types.get(created.name) == created
    assert created in types.list()
    assert sorted(span.partition for span in types.partitions(created.name)) == ["0", "1", "2"]
    with pytest.raises(ConflictError, match="already exists"):
        types.create(created)
    assert types.create(created, exist_ok=True) == created
    types.delete(created.name)
    for call in (types.get, types.delete, types.partitions):
        with pytest.raises(NoEventTypeError):
            call(created.name)


def test_an_event_types_schema_evolves_within_nakadis_rules(site):
    types = site.connector.event_types
    created = site.event_type(schema=NUMBERED)
    longer = types.update(replace(created, retention=timedelta(days=3)))
    assert (longer.retention, longer.schema_version) == (timedelta(days=3), "1.0.0")
    wider = NUMBERED | {"properties": NUMBERED["properties"] | {"note": {"type": "string"}}}
    assert types.update(replace(longer, schema=wider)).schema_version == "1.1.0"
    with pytest.raises(RequestError):
        types.update(replace(longer, schema={"type": "object"}))


def test_an_update_changes_only_what_it_names(site):
    types = site.connector.event_types
    name = site.event_type(category="undefined", schema=NUMBERED, compatibility_mode="none").name
    labelled = types.update(EventTypeDefinition(name=name, labels={"team": "a"}))
    assert (labelled.category, labelled.schema) == ("undefined", NUMBERED)
    assert types.update(EventTypeDefinition(name=name, category="business")).labels == {"team": "a"}
    with pytest.raises(ValueError, match='partition_strategy="hash"'):
        types.update(EventTypeDefinition(name=name, partition_key_fields=("n",)))


def test_a_subscription_is_created_read_updated_and_deleted(site):
    subscriptions = site.connector.subscriptions
    name = site.event_type().name
    created = site.subscription(name, consumer_group="billing", labels={"team": "a"})
    assert (created.event_types, created.consumer_group) == ((name,), "billing")
    assert site.subscription(name, consumer_group="billing").id == created.id
    everyone = (Principal("user", "*"),)
    authorization = Authorization(admins=everyone, readers=everyone)
    subscriptions.update(created.id, authorization=authorization, annotations={"why": "test"})
    (listed,) = subscriptions.list(event_types=name)
    assert listed.labels == {"team": "a"}
    subscriptions.update(created.id, labels={"team": "b"})
    (listed,) = subscriptions.list(event_types=name)
    assert (listed.authorization, listed.annotations) == (authorization, {"why": "test"})
    assert listed.labels == {"team": "b"}
    with pytest.raises(ConflictError, match="has subscriptions"):
        site.connector.event_types.delete(name)
    subscriptions.delete(created.id)
    assert list(subscriptions.list(event_types=name)) == []
    with pytest.raises(NoSubscriptionError):
        subscriptions.delete(created.id)


@pytest.mark.parametrize("count", [4, 5])
def test_listing_goes_through_all_pages(site, count):
    name = site.event_type().name
    ids = [site.subscription(name, consumer_group=f"g{number}").id for number in range(count)]
    found = site.connector.subscriptions.list(owning_application=site.application, page_size=2)
    assert [subscription.id for subscription in found] == ids[::-1]


def test_cursors_are_reset_to_the_end_the_beginning_and_offsets(site):
    connector = site.connector
    name = site.numbers(range(5), partitions=2)
    subscription_id = site.subscription(name).id

    def lag_after(to):
        connector.cursors.reset(subscription_id, to)
        return connector.subscriptions.stats(subscription_id).unconsumed_events

    assert connector.cursors.get(subscription_id) == []
    assert lag_after("end") == 0
    at_the_end = connector.cursors.get(subscription_id)
    assert lag_after("begin") == 5
    assert lag_after({(name, "0"): "001-0001-000000000000000001"}) == 3
    (stats,) = connector.subscriptions.stats(subscription_id, time_lag=True).event_types
    assert all(partition.consumer_lag_seconds >= 0 for partition in stats.partitions)
    assert lag_after(at_the_end) == 0
    with pytest.raises(RequestError, match="unavailable"):
        lag_after({(name, "0"): "001-0001-000000000000000099"})
    copy = site.subscription(name, consumer_group="copy", read_from=at_the_end)
    connector.cursors.reset(copy.id, {})
    assert connector.subscriptions.stats(copy.id).unconsumed_events == 0


def test_each_rejected_event_is_reported_and_the_rest_published_in_order(site):
    name = site.event_type(schema=NUMBERED, partition_strategy="user_defined").name
    events = [business_event({"n": n}, partition="0") for n in range(8)]
    events[1]["n"] = "one"
    events[3]["metadata"]["partition"] = "99"
    events[4]["n"] = 2**70
    events[6]["pad"] = "x" * 1_000_000
    with pytest.raises(PublishError, match="4 of 8 events were rejected") as caught:
        Publisher(name, site.connector).publish(events)
    rejected = caught.value.rejected
    assert [(r.index, r.step) for r in rejected] == [
        (1, "validating"),
        (3, "partitioning"),
        (4, "parsing"),
        (6, "validating"),
    ]
    assert [r.eid for r in rejected] == [events[r.index]["metadata"]["eid"] for r in rejected]
    assert ("#/n" in rejected[0].reason, "too large" in rejected[3].reason) == (True, True)
    assert [event["n"] for event in site.read(name, 4)] == [0, 2, 5, 7]


def test_a_data_change_event_is_accepted(site):
    name = site.event_type(category="data", schema=NUMBERED, partition_key_fields=("n",)).name
    Publisher(name, site.connector).publish([data_change_event("create", "order", {"n": 1})])
    (event,) = site.read(name, 1)
    assert (event["data_op"], event["data_type"], event["data"]) == ("C", "order", {"n": 1})


@pytest.mark.parametrize("form", [dict, bytes])
def test_a_consumed_event_can_be_published_again_even_elsewhere(site, form):
    compacted = site.event_type(cleanup_policy="compact").name
    plain = site.event_type().name
    text = b'{"metadata":{"partition_compaction_key":"k"},"price":1.50}'
    Publisher(compacted, site.connector).publish([text])
    (consumed,) = site.read(compacted, 1, form)
    for name in (compacted, plain):
        Publisher(name, site.connector).publish([consumed])
    first, again = site.read(compacted, 2)
    (elsewhere,) = site.read(plain, 1)
    assert first["metadata"]["eid"] == again["metadata"]["eid"] == elsewhere["metadata"]["eid"]
    assert (b'"price":1.50' in site.read(plain, 1, bytes)[0]) is (form is bytes)
