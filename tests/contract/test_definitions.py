"""Beyond the numbered scenarios: what a definition may hold, and what an update may change."""

import json

import pytest

from tests.contract.api import DATA, problem


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"name": "1st"}, 422),
        ({"category": "other"}, 400),
        ({"audience": "everyone"}, 400),
        ({"compatibility_mode": None}, 422),
        ({"partition_strategy": "hash"}, 422),
        ({"partition_strategy": "user_defined"}, 422),
        ({"cleanup_policy": "compact"}, 422),
        ({"default_statistic": {"read_parallelism": 2}}, 422),
        ({"options": {"retention_time": 1000}}, 422),
        ({"labels": {"team": "two words"}}, 422),
    ],
)
def test_a_bad_event_type_is_refused(api, fields, status):
    assert problem(api.try_create(api.definition(**fields)))[0] == status


def test_an_event_type_keeps_its_name_category_and_partitions(api):
    event_type = api.event_type()
    more_partitions = {"default_statistic": api.definition(2)["default_statistic"]}
    statuses = [
        api.call("PUT", event_type.path, json=event_type.definition | change).status_code
        for change in ({"name": "other"}, DATA, more_partitions, {"labels": {"team": "a"}})
    ]
    assert statuses == [422, 422, 422, 200]
    assert api.call("GET", event_type.path).json()["labels"] == {"team": "a"}


def test_a_subscription_changes_only_in_its_rights_and_tags(api):
    subscription = api.prepare(0)
    moved = api.call("PUT", subscription.path, json=subscription.definition | {"read_from": "end"})
    assert problem(moved) == (422, "Not allowed to change read from")
    users = [{"data_type": "user", "value": api.application}]
    change = {"labels": {"team": "a"}, "authorization": {"admins": users, "readers": users}}
    response = api.call("PUT", subscription.path, json=subscription.definition | change)
    assert response.status_code == 204
    # Nakadi may answer a GET of the subscription from its cache, but never a listing.
    listing = api.call("GET", "/subscriptions", params={"reader": f"user:{api.application}"})
    [listed] = listing.json()["items"]
    assert listed == subscription.definition | change | {"updated_at": listed["updated_at"]}


def test_a_definition_must_be_labelled_as_json(api):
    body = json.dumps(api.definition())
    assert problem(api.call("POST", "/event-types", {"Content-Type": None}, data=body))[0] == 415
