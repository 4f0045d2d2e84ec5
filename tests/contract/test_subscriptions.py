"""Creating, listing, changing and deleting subscriptions, and their stats."""

import pytest

from tests.contract.api import problem, unique
from tests.contract.stream import at


def test_53_creating_a_subscription_again_finds_the_first(api):
    names = [api.event_type().name, api.event_type().name]
    first = api.try_subscribe(event_types=names)
    body = first.json()
    assert (first.status_code, first.headers["Location"]) == (201, f"/subscriptions/{body['id']}")
    assert (body["consumer_group"], body["read_from"]) == ("default", "end")
    assert body["updated_at"] == body["created_at"]
    again = api.try_subscribe(event_types=names[::-1], read_from="begin")
    assert (again.status_code, again.json()) == (200, body)
    other = api.try_subscribe(event_types=names, consumer_group="other")
    assert (other.status_code, other.json()["id"] != body["id"]) == (201, True)


def test_54_an_invalid_subscription_is_refused(api):
    names, unknown = [api.event_type().name], unique("x")
    assert problem(api.call("POST", "/subscriptions", json={"event_types": names}))[0] == 422
    assert problem(api.try_subscribe(event_types=[]))[0] == 422
    assert problem(api.try_subscribe(event_types=[unknown])) == (
        422,
        f"Failed to create subscription, event type(s) not found: '{unknown}'",
    )
    assert problem(api.try_subscribe(event_types=names, read_from="middle"))[0] == 400


def test_55_the_end_is_where_it_is_at_the_first_stream(api):
    event_type = api.event_type()
    subscription = event_type.subscribe(read_from="end")
    event_type.add(1)
    stream = subscription.open()
    event_type.add(1)
    assert stream.line().summary[:2] == (at(1), 1)
    assert stream.during() == []


def test_56_a_subscription_can_start_from_cursors_if_it_has_them_all(api):
    event_type = api.filled(10, 10, 10, 10)
    offsets = [f"{7:018d}", f"{2:018d}", "BEGIN", f"{9:018d}"]
    cursors = [event_type.cursor(offset, str(index)) for index, offset in enumerate(offsets)]
    subscription = event_type.subscribe(read_from="cursors", initial_cursors=cursors)
    stream = subscription.open(max_uncommitted_events=100)
    firsts = {line.partition: line.offset for line in reversed(stream.batches(19))}
    assert (firsts, stream.during()) == ({"0": at(8), "1": at(3), "2": at(0)}, [])
    assert problem(api.try_subscribe(event_types=[event_type.name], read_from="cursors")) == (
        422,
        "initial_cursors should contain cursors for all partitions of subscription",
    )


def test_57_subscriptions_are_listed_newest_first_in_pages(api):
    def listed(**query):
        query["owning_application"] = api.application
        return api.call("GET", "/subscriptions", params=query)

    older, newer = api.prepare(0), api.prepare(0)
    assert listed().json() == {"items": [newer.definition, older.definition], "_links": {}}
    link = listed(limit=2).json()["_links"]["next"]["href"]
    assert "offset=2&limit=2" in link
    assert api.call("GET", link).json()["items"] == []
    assert [problem(listed(limit=0))[0], problem(listed(offset=-1))[0]] == [400, 400]


@pytest.mark.parametrize("streaming", [False, True])
def test_58_a_subscription_can_be_deleted_once(api, streaming):
    subscription = api.prepare(1)
    if streaming:
        subscription.open().batch()
    assert api.call("DELETE", subscription.path).status_code == 204
    assert problem(api.call("DELETE", subscription.path))[0] == 404


def test_59_an_unused_subscription_has_no_counts(api):
    assert api.prepare(1).stats() == [{"partition": "0", "state": "unassigned", "stream_id": ""}]


def test_60_the_stats_count_what_is_not_committed(api):
    subscription = api.prepare(15)
    stream = subscription.open(max_uncommitted_events=20)
    stream.batches(15)
    owned = {"partition": "0", "state": "assigned", "assignment_type": "auto"}
    assert subscription.stats() == [owned | {"stream_id": stream.id, "unconsumed_events": 15}]
    assert stream.commit(9).status_code == 204
    assert subscription.stats() == [owned | {"stream_id": stream.id, "unconsumed_events": 5}]


def test_61_the_time_lag_is_shown_on_request(api):
    subscription = api.prepare(4)
    stream = subscription.open()
    stream.batches(4)
    assert "consumer_lag_seconds" not in subscription.stats()[0]
    assert subscription.stats(show_time_lag="true")[0]["consumer_lag_seconds"] >= 0
    assert stream.commit(3).status_code == 204
    [stats] = subscription.stats(show_time_lag="true")
    assert (stats["consumer_lag_seconds"], stats["unconsumed_events"]) == (0, 0)
