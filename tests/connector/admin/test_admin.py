"""What a real server will not do on request. The rest is in tests/contract."""

import pytest

from nakadipy import (
    ConflictError,
    EventTypeDefinition,
    ForbiddenError,
    HttpConnector,
    InvalidResponseError,
    NoSubscriptionError,
    Settings,
)
from nakadipy.service.context import ServiceContext
from nakadipy.service.deadlines import RequestScope
from tests.helpers.scripted import cut, problem, reply

STORED = {
    "name": "orders",
    "category": "undefined",
    "schema": {"type": "json_schema", "schema": '{ "type": "object" }', "version": "1.2.0"},
    "event_owner_selector": {"type": "static", "name": "retailer", "value": "7"},
}


@pytest.fixture
def connector(server):
    with HttpConnector(Settings(nakadi_host=server.url, max_backoff_secs=0.01)) as connector:
        yield connector


def page(ids, next_link=None):
    items = [{"id": id_, "owning_application": "a", "event_types": ["e"]} for id_ in ids]
    return reply(
        200, {"items": items, "_links": {"next": {"href": next_link}} if next_link else {}}
    )


def test_listing_takes_only_the_position_from_a_link(server, connector):
    server.others.answer(
        page("ab", "http://elsewhere.invalid/x?owning_application=a&offset=9 b&token=T1&limit=2"),
        problem(503),
        page("bc", "/subscriptions?offset=4&limit=2"),
        page(""),
    )
    found = connector.subscriptions.list(owning_application="a&offset=9 b", page_size=2)
    assert [subscription.id for subscription in found] == ["a", "b", "c"]
    same = {"owning_application": "a&offset=9 b", "limit": "2"}
    assert [request.query for request in server.others.requests] == [
        same,
        same | {"token": "T1"},
        same | {"token": "T1"},
        same | {"offset": "4"},
    ]


def test_retries_draw_one_warning_for_each_kind_of_error(server, connector, logs):
    server.others.answer(problem(503), problem(503), page("a"), problem(503), cut, page("a"))
    for _ in range(2):
        assert len(list(connector.subscriptions.list())) == 1
    assert [(line["event"], "HTTP 503" in line["error"]) for line in logs.problems] == [
        ("a request failed; retrying", True),
        ("a request failed; retrying", False),
    ]


def test_a_service_is_left_to_report_the_failures_of_its_own_requests(server, connector, logs):
    server.others.answer(problem(503), page("a"))
    with RequestScope(ServiceContext()):
        assert len(list(connector.subscriptions.list())) == 1
    assert logs.problems == []


def test_a_link_that_leads_in_a_circle_is_an_error(server, connector):
    server.others.answer(then=page("a", "/subscriptions?offset=1"))
    with pytest.raises(InvalidResponseError, match="no further page"):
        list(connector.subscriptions.list())


def test_a_delete_whose_answer_was_lost_has_succeeded(server, connector):
    server.others.answer(cut, then=problem(404))
    connector.subscriptions.delete("s")
    with pytest.raises(NoSubscriptionError):
        connector.subscriptions.delete("s")


def test_a_conflict_is_final_except_in_the_race_to_create_a_subscription(server, connector):
    created = reply(200, {"id": "s", "owning_application": "a", "event_types": ["e"]})
    server.others.answer(problem(409), created, then=problem(409))
    assert connector.subscriptions.create("a", "e").id == "s"
    with pytest.raises(ConflictError):
        connector.event_types.create(EventTypeDefinition(name="e"))
    assert len(server.others.requests) == 3


def test_an_update_keeps_unknown_fields_and_the_schemas_spelling(server, connector):
    server.others.answer(then=reply(200, STORED))
    connector.event_types.update(
        EventTypeDefinition(name="orders", schema={"type": "object"}, audience="x")
    )
    assert server.others.requests[1].body == STORED | {"audience": "x"}


@pytest.mark.parametrize("name", ["", ".", ".."])
def test_a_name_cannot_lead_to_another_resource(server, connector, name):
    with pytest.raises(ValueError, match="neither an id nor a name"):
        connector.event_types.delete(name)
    server.others.answer(reply(200))
    connector.event_types.delete(f"{name}/a?b#c")
    assert [request.target for request in server.others.requests] == [
        f"/event-types/{name}%2Fa%3Fb%23c"
    ]


def test_a_refusal_names_a_remedy_that_fits_administration(server, connector):
    server.others.answer(problem(403, "Access on ADMIN denied"))
    with pytest.raises(ForbiddenError, match=r"ADMIN denied.*the resource's authorization"):
        connector.cursors.reset("s", {("e", "0"): "BEGIN"})


@pytest.mark.parametrize(
    "stored", [{"name": "e"}, STORED | {"category": 5}, STORED | {"options": 1}]
)
def test_an_event_type_of_another_shape_is_a_clear_error(server, connector, stored):
    server.others.answer(then=reply(200, stored))
    with pytest.raises(InvalidResponseError, match="is unreadable"):
        connector.event_types.get("e")
