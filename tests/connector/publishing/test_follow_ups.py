import json
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pydantic
import pytest

from nakadipy import (
    AfterBatchAction,
    EventInfo,
    EventTypeDefinition,
    HttpConnector,
    Metadata,
    Publisher,
    PublishError,
    Settings,
    business_event,
    data_change_event,
)
from tests.helpers.scripted import line, problem, reply, stream
from tests.helpers.waiting import wait_until

EID = "00000000-0000-4000-8000-000000000001"
OTHER_EID = "00000000-0000-4000-8000-000000000002"
METADATA = Metadata(EID, datetime(2026, 1, 2, tzinfo=UTC), event_type="orders", flow_id="checkout")
CAUSE = {"metadata": json.loads(msgspec.json.encode(METADATA)), "n": 1}


@dataclass
class Order:
    metadata: Metadata


class OwnMetadata(pydantic.BaseModel):
    eid: uuid.UUID
    event_type: str
    flow_id: str


class OrderModel(pydantic.BaseModel):
    metadata: OwnMetadata


@pytest.fixture
def to(server):
    """Makes a publisher to an event type."""
    with HttpConnector(Settings(nakadi_host=server.url)) as connector:
        server.others.answer(then=reply(200))
        yield lambda name="shipments", category="business", **options: Publisher(
            EventTypeDefinition(name=name, category=category), connector, **options
        )


def sent(server):
    return [event for request in server.others.requests for event in request.body]


def eids(server):
    return [event["metadata"]["eid"] for event in sent(server)]


@pytest.fixture
def handled(server, start):
    """Has a client call the function once for each of its attempts at the cause."""

    def handle_with(*attempts, **settings):
        left = list(attempts)

        def handle(events, info):
            left.pop(0)(events[0])
            if left:
                raise OSError("once more")
            return AfterBatchAction.STOP

        server.streams.answer(stream(line(0, [CAUSE])))
        client = start(handle, **settings)
        wait_until(lambda: not client.is_running)
        client.join()

    return handle_with


@pytest.mark.parametrize(
    "cause",
    [METADATA, EventInfo("orders", "0", METADATA), CAUSE, Order(METADATA), OrderModel(**CAUSE)],
)
def test_a_follow_up_has_its_causes_flow_and_an_eid_that_no_version_changes(server, to, cause):
    to().publish([{"b": 1, "a": [2]}], caused_by=cause)
    (event,) = sent(server)
    del event["metadata"]["occurred_at"]
    assert event["metadata"] == {
        "eid": "f8b0a08d-3a68-52e0-aa1f-49f4d115515b",
        "parent_eids": [EID],
        "flow_id": "checkout",
    }


def test_the_helpers_take_a_cause():
    for build in (business_event, lambda data, **k: data_change_event("create", "t", data, **k)):
        first, again, other = (build({"n": n}, caused_by=CAUSE)["metadata"] for n in (1, 1, 2))
        assert first["eid"] == again["eid"] != other["eid"]
        assert (first["parent_eids"], first["flow_id"]) == ([EID], "checkout")


def test_follow_ups_never_share_an_eid_and_another_attempt_repeats_them(server, to, handled):
    def attempt(order):
        to().publish([{"n": 1}, {"n": 1}, {"n": 2}], caused_by=order)
        to().publish([{"n": 1}], caused_by=order)
        to("invoices").publish([{"n": 1}], caused_by=order)
        to().publish([business_event({"n": 1}, caused_by=order) for _ in range(2)])
        to().publish([{"n": 1}], caused_by={"metadata": order["metadata"] | {"eid": OTHER_EID}})
        to().publish([{"n": 1}], caused_by={"metadata": order["metadata"] | {"event_type": "x"}})

    handled(attempt, attempt)
    assert len(set(eids(server))) == 9
    assert eids(server)[:9] == eids(server)[9:]


def test_an_attempt_that_skips_a_follow_up_does_not_give_its_eid_to_the_next(server, to, handled):
    handled(
        lambda order: to().publish([{"n": 1}, {"n": 2}], caused_by=order),
        lambda order: to().publish([{"n": 2}], caused_by=order),
    )
    first, second, repeated = eids(server)
    assert first != second == repeated


def test_a_new_client_repeats_the_eid_and_another_subscription_does_not(server, to, handled):
    for settings in ({}, {}, {"subscription_id": OTHER_EID}):
        handled(lambda order: to().publish([{"n": 1}], caused_by=order), **settings)
    first, restarted, other = eids(server)
    assert first == restarted != other


def test_a_handlers_own_retry_of_a_failed_call_repeats_the_eid(server, to, handled):
    publisher = to(retry_for=timedelta(0))
    server.others.answer(problem(503))

    def attempt(order):
        with pytest.raises(PublishError):
            publisher.publish([{"n": 1}], caused_by=order)
        publisher.publish([{"n": 1}], caused_by=order)
        publisher.publish([{"n": 1}], caused_by=order)

    handled(attempt)
    failed, retried, another = eids(server)
    assert failed == retried != another


def test_what_the_caller_chose_is_kept(server, to):
    event = business_event({}, eid=OTHER_EID, flow_id="mine", parent_eids=[OTHER_EID])
    to().publish([event], caused_by=CAUSE)
    assert sent(server)[0]["metadata"] == event["metadata"] | {"parent_eids": [EID, OTHER_EID]}


def test_a_helpers_random_eid_gives_way_to_a_derived_one(server, to):
    for _ in range(2):
        to().publish([data_change_event("update", "t", {"id": 7})], caused_by=CAUSE)
    assert len(set(eids(server))) == 1


def test_a_cause_that_is_passed_on_becomes_a_new_event(server, to):
    consumed = {"metadata": CAUSE["metadata"] | {"parent_eids": [OTHER_EID]}}
    to().publish([consumed], caused_by=consumed)
    metadata = sent(server)[0]["metadata"]
    assert metadata["eid"] != EID
    assert (metadata["parent_eids"], metadata["flow_id"]) == ([EID], "checkout")


def test_a_follow_up_has_metadata_in_an_undefined_event_type_too(server, to):
    to(category="undefined").publish([{}], caused_by=CAUSE)
    assert sent(server)[0]["metadata"]["parent_eids"] == [EID]


@pytest.mark.parametrize(
    ("cause", "complaint"),
    [
        (EventInfo("logs", "0"), "this one of logs has none"),
        ({"n": 1}, "this dict has none. Give the handler's EventInfo"),
        ({"metadata": "text"}, "this dict has none"),
        (EID, "this str has none"),
    ],
)
def test_a_cause_without_metadata_is_refused_before_anything_is_sent(server, to, cause, complaint):
    with pytest.raises(ValueError, match=complaint):
        to().publish([{}], caused_by=cause)
    with pytest.raises(ValueError, match=complaint):
        business_event({}, caused_by=cause)
    assert sent(server) == []


def test_fields_that_are_none_can_be_left_out_of_every_kind_of_event(server, to):
    class Model(pydantic.BaseModel):
        note: str | None = None
        text: str = "null"

    class Struct(msgspec.Struct):
        model: Model
        note: str | None = None

    @dataclass
    class Parcel:
        parts: list = field(default_factory=lambda: [Struct(Model()), None])
        total: Decimal = Decimal("1.25")
        note: str | None = None

    events = [Parcel(), Model(), {"a": {"b": None}}, b'{"note":null}']
    to(category="undefined", omit_none=True).publish(events)
    assert sent(server) == [
        {"parts": [{"model": {"text": "null"}}, None], "total": 1.25},
        {"text": "null"},
        {"a": {}},
        {"note": None},
    ]
