"""Which requests for a stream are refused."""

import uuid

import pytest

from tests.contract.api import Api, problem
from tests.contract.stream import at


@pytest.mark.parametrize("part", ["/events", "/cursors", "/stats", ""])
def test_25_an_unknown_subscription_is_not_found(api, part):
    unknown = uuid.uuid4()
    response = api.call("GET", f"/subscriptions/{unknown}{part}")
    assert problem(response) == (404, f'Subscription with id "{unknown}" does not exist')


def test_26_a_parameter_out_of_range_is_named(api):
    subscription = api.prepare(0)
    bad = [{"batch_limit": 0}, {"commit_timeout": 61}, {"commit_timeout": -1}]
    assert [problem(subscription.try_open(**parameters)) for parameters in bad] == [
        (422, "batch_limit can't be lower than 1"),
        (422, "commit_timeout can not be more than 60"),
        (422, "commit_timeout can not be less than 0"),
    ]


def test_27_odd_parameters_are_let_through(api):
    event_type = api.filled(5)
    assert event_type.subscribe().try_open(commit_timeout=0).status_code == 200
    stream = event_type.subscribe().open(batch_limit=5, stream_limit=2)
    assert stream.line().summary[:2] == (at(1), 2)
    assert stream.during() == []


def test_28_there_are_no_more_streams_than_partitions(api):
    subscription = api.prepare(0)
    subscription.open()
    assert problem(subscription.try_open()) == (
        409,
        f"No free slots for streaming available for subscription {subscription.id}. Total slots: 1",
    )


def test_29_named_partitions_must_be_distinct_and_exist(api):
    subscription = api.prepare(0)
    assert problem(subscription.try_open(["0", "0"])) == (422, "Duplicated partition specified")
    assert problem(subscription.try_open(["1"])) == (
        422,
        "Wrong partitions specified - some partitions don't belong to subscription: "
        f"EventTypePartition{{eventType='{subscription.event_type.name}', partition='1'}}",
    )


@pytest.mark.parametrize(("method", "part"), [("GET", "events"), ("POST", "cursors")])
def test_30_a_request_without_a_token_is_unauthorized(guarded_url, method, part):
    response = Api(guarded_url).call(method, f"/subscriptions/{uuid.uuid4()}/{part}")
    assert response.status_code == 401
    assert response.json()["detail"] == "Full authentication is required to access this resource"
