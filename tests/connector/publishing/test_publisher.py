import json
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nakadipy import (
    EventTypeDefinition,
    ForbiddenError,
    HttpConnector,
    InvalidResponseError,
    Publisher,
    PublishError,
    PublishResult,
    RequestError,
    ServerError,
    Settings,
    business_event,
    data_change_event,
)
from tests.helpers.scripted import problem, reply

ORDERS = EventTypeDefinition(name="orders")
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


@pytest.fixture
def connector(server):
    with HttpConnector(Settings(nakadi_host=server.url, max_backoff_secs=0.01)) as connector:
        server.others.answer(then=reply(200))
        yield connector


def numbered(count):
    return [{"n": n} for n in range(count)]


def sent(server):
    return [[event["n"] for event in request.body] for request in server.others.requests]


def partly(*statuses):
    return reply(207, [{"publishing_status": status, "step": "publishing"} for status in statuses])


def test_requests_are_bounded_by_count_and_by_bytes(server, connector):
    events = [{"n": n, "pad": "x" * size} for n, size in enumerate([0, 0, 0, 0, 3000, 1200, 1200])]
    publisher = Publisher(ORDERS, connector, max_batch_events=3, max_batch_bytes=2000)
    assert publisher.publish(iter(events)) == 7
    assert sent(server) == [[0, 1, 2], [3], [4], [5], [6]]
    encodings = [request.headers["Content-Encoding"] for request in server.others.requests]
    assert encodings == [None, None, "gzip", "gzip", "gzip"]


def test_compression_can_be_turned_off(server, connector):
    Publisher(ORDERS, connector, compress=False).publish(numbered(100))
    assert server.others.requests[0].headers["Content-Encoding"] is None


def test_only_unsubmitted_events_are_retried_with_their_eids_and_before_later_ones(
    server, connector
):
    server.others.answer(partly("submitted", "failed", "submitted", "aborted"), problem(503))
    assert Publisher(ORDERS, connector, max_batch_events=4).publish(numbered(5)) == 5
    assert sent(server) == [[0, 1, 2, 3], [1, 3], [1, 3], [4]]
    first, _, third, _ = (request.body for request in server.others.requests)
    assert third == first[1::2]


@pytest.mark.parametrize(
    ("refusal", "cause"), [(503, ServerError), (403, ForbiddenError), (400, RequestError)]
)
def test_giving_up_accounts_for_every_event_taken(server, connector, refusal, cause):
    server.others.answer(partly("submitted", "failed"), then=problem(refusal))
    publisher = Publisher(ORDERS, connector, max_batch_bytes=250, retry_for=timedelta(seconds=0.3))
    events = iter(numbered(5))
    with pytest.raises(PublishError) as caught:
        publisher.publish(events)
    error = caught.value
    assert (error.published, error.taken, list(events)) == (1, 3, numbered(5)[3:])
    assert isinstance(error.__cause__, cause)
    server.others.answer(then=reply(200))
    assert publisher.publish(error.unconfirmed) == 2
    assert sent(server)[-1] == [1, 2]
    assert server.others.requests[-1].body[0] == server.others.requests[0].body[1]


def test_a_token_that_has_worked_is_waited_for(server, connector, monkeypatch):
    monkeypatch.setattr("nakadipy.connector.http.retries._START_UP_RETRY_SECS", 0)
    server.others.answer(reply(200), problem(401), problem(401))
    assert Publisher(ORDERS, connector, max_batch_events=1).publish(numbered(2)) == 2


def test_events_before_a_failing_source_are_published(server, connector):
    def source():
        yield from numbered(2)
        raise OSError("disk")

    with pytest.raises(PublishError, match="after 2 of them: disk") as caught:
        Publisher(ORDERS, connector).publish(source())
    assert (caught.value.published, sent(server)) == (2, [[0, 1]])


@pytest.mark.parametrize("bad", [5, b"{", b"[]", {"x": object()}, {"metadata": 1}, {"x": "\ud800"}])
def test_what_is_no_event_is_rejected_without_being_sent(server, connector, bad):
    rejected = []
    assert Publisher(ORDERS, connector).publish([{"n": 0}, bad, {"n": 2}], rejected.append) == 2
    assert [(r.index, r.step) for r in rejected] == [(1, "encoding")]
    assert sent(server) == [[0], [2]]


def test_raising_from_the_callback_stops_at_the_first_rejection(server, connector):
    with pytest.raises(ZeroDivisionError):
        Publisher(ORDERS, connector).publish([{"n": 0}, 5, {"n": 2}], lambda _: 1 / 0)
    assert sent(server) == [[0]]


class Judging(HttpConnector):
    """Follows Nakadi's rules, in memory: events with a `fault` are refused, and all with them."""

    def __init__(self):
        super().__init__(Settings(nakadi_host="http://127.0.0.1:9"))
        self.stored = []
        self.events_seen = 0

    def publish_once(self, event_type, events, *, compress):
        events = list(map(json.loads, events))
        self.events_seen += len(events)
        for step in ("validating", "partitioning"):
            if culprit := next((event for event in events if event["fault"] == step), None):
                failed = PublishResult("failed", step, "no")
                return [
                    failed if event is culprit else PublishResult("aborted") for event in events
                ]
        self.stored += [event["n"] for event in events]
        return [PublishResult("submitted")] * len(events)


@given(st.lists(st.sampled_from([None, None, "validating", "partitioning"])), st.integers(1, 20))
def test_each_event_is_stored_once_and_in_order_or_else_reported(faults, limit):
    rejected = []
    with Judging() as nakadi:
        events = ({"n": n, "fault": fault} for n, fault in enumerate(faults))
        Publisher(ORDERS, nakadi, max_batch_events=limit).publish(events, rejected.append)
    assert nakadi.stored == [n for n, fault in enumerate(faults) if not fault]
    assert [(r.index, r.step) for r in rejected] == [(n, f) for n, f in enumerate(faults) if f]


def test_many_bad_events_do_not_make_the_work_quadratic():
    with Judging() as nakadi, pytest.raises(PublishError, match="500 of 500 events were rejected"):
        Publisher(ORDERS, nakadi).publish([{"n": 0, "fault": "validating"}] * 500)
    assert nakadi.events_seen < 500 * 10


def test_typed_events_are_written_with_their_values_intact(server, connector):
    @dataclass
    class Order:
        total: Decimal
        at: datetime

    class Model(pydantic.BaseModel):
        order_id: int = pydantic.Field(alias="orderId")

    Publisher(EventTypeDefinition(name="o", category="undefined"), connector).publish(
        [Order(Decimal("1.25"), NOON), Model(orderId=7)]
    )
    assert server.others.requests[0].body == [
        {"total": 1.25, "at": "2026-01-02T12:00:00Z"},
        {"orderId": 7},
    ]


def test_the_helpers_build_whole_events():
    parent = uuid.uuid4()
    event = business_event({"n": 1}, occurred_at=NOON, parent_eids=iter([parent]), partition=3)
    assert uuid.UUID(event["metadata"].pop("eid")).version == 4
    assert event == {
        "metadata": {
            "occurred_at": "2026-01-02T12:00:00Z",
            "parent_eids": [str(parent)],
            "partition": "3",
        },
        "n": 1,
    }
    change = data_change_event("delete", "shop.order", {"id": 7})
    assert change.pop("metadata").keys() == {"eid", "occurred_at"}
    assert change == {"data_op": "D", "data_type": "shop.order", "data": {"id": 7}}


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: business_event({}, occurred_at=datetime(2026, 1, 2)), "needs a time zone"),
        (lambda: business_event({}, ied="x"), "ied is not one of eid"),
        (lambda: business_event({}, parent_eids=str(uuid.uuid4())), r"pass \[eid\]"),
        (lambda: business_event([1]), "a list has no fields"),
        (lambda: business_event({"metadata": {}}), "has metadata already"),
        (lambda: data_change_event("insert", "t", {}), "one of create, update"),
        (lambda: Publisher(ORDERS, object()).publish({"n": 1}), r"pass \[event\]"),
    ],
)
def test_misuse_is_explained(build, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        build()


@pytest.mark.parametrize(
    ("status", "body"), [(200, b"<html>Please sign in</html>"), (200, {"ok": 1}), (202, b"")]
)
def test_a_success_that_is_not_nakadis_confirms_no_event(server, connector, status, body):
    server.others.answer(reply(status, body))
    with pytest.raises(InvalidResponseError):
        connector.publish_once("orders", [b"{}"])


@pytest.mark.parametrize("category", ["business", "undefined"])
def test_bytes_that_are_not_utf8_are_rejected_and_not_stored_garbled(server, connector, category):
    publisher = Publisher(EventTypeDefinition(name="orders", category=category), connector)
    rejected = []
    assert publisher.publish(['{"city":"Köln"}'.encode("latin-1"), {"n": 1}], rejected.append) == 1
    assert [(item.index, item.step) for item in rejected] == [(0, "encoding")]
    assert sent(server) == [[1]]


@pytest.mark.parametrize("category", ["business", "undefined"])
def test_a_consumed_event_with_half_a_surrogate_pair_goes_out_as_it_is(server, connector, category):
    publisher = Publisher(EventTypeDefinition(name="orders", category=category), connector)
    assert publisher.publish([rb'{"a":"cut \ufffd","b":"cut \ud83d","c":["\ude00"]}']) == 1
    (event,) = server.others.requests[0].body
    assert (event["a"], event["b"], event["c"]) == ("cut \ufffd", "cut \ud83d", ["\ude00"])


def test_a_name_is_not_taken_for_a_value_beside_half_a_surrogate_pair(server, connector):
    publisher = Publisher(EventTypeDefinition(name="orders", category="business"), connector)
    assert publisher.publish([rb'{"\ufffd":"\ud83d","metadata":{"flow_id":"\ud83d"}}']) == 1
    (event,) = server.others.requests[0].body
    assert (event["\ufffd"], event["metadata"]["flow_id"]) == ("\ud83d", "\ufffd")


def test_a_rejection_is_not_lost_to_an_async_callback(connector):
    async def keep(rejection):
        pass

    with pytest.raises(TypeError, match=r"on_rejected, keep at .* nothing here awaits"):
        Publisher(ORDERS, connector).publish([7], keep)
