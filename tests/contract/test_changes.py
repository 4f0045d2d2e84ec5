"""What a deletion, a repartitioning and a tombstone do to a subscription that is being read."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.contract.api import BUSINESS, metadata, problem
from tests.contract.stream import at


def statuses(subscription):
    paths = (subscription.path + end for end in ("", "/stats", "/cursors"))
    return [subscription.api.call("GET", path).status_code for path in paths]


def deleted_while_read(api):
    subscription = api.prepare(1)
    stream = subscription.open()
    assert stream.commit(stream.batch().cursor).status_code == 204
    assert api.call("DELETE", subscription.path).status_code == 204
    assert stream.rest() == []
    return subscription, stream


def test_97_a_deleted_subscription_stays_in_the_cache_and_starts_afresh(api):
    subscription, _ = deleted_while_read(api)
    assert (statuses(subscription), subscription.offsets()) == ([200] * 3, [])
    assert subscription.stats() == [{"partition": "0", "state": "unassigned", "stream_id": ""}]
    listed = api.call("GET", "/subscriptions", params={"owning_application": api.application})
    assert listed.json()["items"] == []
    assert problem(subscription.reset(subscription.event_type.cursor(0)))[0] == 404
    assert problem(api.call("PUT", subscription.path, json=subscription.definition))[0] == 404
    stream = subscription.open()
    assert stream.batch().summary == (at(0), 1, "Stream started")
    assert (stream.commit(0).status_code, subscription.offsets()) == (204, [at(0)])


def test_98_a_commit_for_an_unknown_session_takes_it_out_of_the_cache(api):
    subscription, stream = deleted_while_read(api)
    assert problem(stream.commit(0)) == (422, f"Session with stream id {stream.id} not found")
    assert statuses(subscription) == [404] * 3
    assert [problem(subscription.try_open())[0], problem(stream.commit(0))[0]] == [404, 404]


def test_99_a_subscription_that_was_only_listed_is_gone_at_once(api):
    subscription = api.prepare(1)
    query = {"owning_application": api.application, "show_status": "true"}
    assert len(api.call("GET", "/subscriptions", params=query).json()["items"]) == 1
    assert api.call("DELETE", subscription.path).status_code == 204
    assert (statuses(subscription), subscription.try_open().status_code) == ([404] * 3, 404)


def repartition(event_type, count):
    body = {"partition_count": count}
    return event_type.api.call("PUT", f"{event_type.path}/partition-count", json=body)


@pytest.mark.slow
def test_100_repartitioning_closes_streams_with_the_words_of_a_reset(api):
    subscription = api.prepare(1, 0)
    event_type, stream = subscription.event_type, subscription.open()
    batch = stream.batch()
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(repartition, event_type, 3)
        assert stream.line().note == "Resetting subscription cursors"
        assert (stream.during(), answer.done()) == ([], False)
        assert subscription.try_open().status_code == 409
        assert stream.commit(batch.cursor).status_code == 204
        assert (stream.rest(), answer.result().status_code) == ([], 204)
    assert subscription.offsets() == [at(0), at(-1), at(-1)]
    assert api.call("GET", event_type.path).json()["default_statistic"]["read_parallelism"] == 3
    event_type.add(0, 0, 1)
    line = subscription.reopen().batch()
    assert (line.partition, line.offset) == ("2", at(0))
    assert problem(repartition(event_type, 2)) == (500, "Number of partitions can not decrease")


def keyed(key):
    return {"metadata": metadata(partition_compaction_key=key)}


def delete_events(event_type, *events):
    return event_type.api.call("POST", f"{event_type.path}/deleted-events", json=events)


def test_101_a_tombstone_is_never_streamed_and_leaves_a_lag(api):
    event_type = api.event_type(**BUSINESS, cleanup_policy="compact")
    assert event_type.publish([keyed("a")]).status_code == 200
    assert delete_events(event_type, keyed("a")).status_code == 200
    subscription = event_type.subscribe()
    stream = subscription.open()
    assert stream.commit(stream.batch().cursor).status_code == 204
    assert (stream.during(), subscription.stats()[0]["unconsumed_events"]) == ([], 1)
    assert event_type.publish([keyed("b")]).status_code == 200
    assert stream.batch().summary == (at(2), 1, None)


def test_102_a_tombstone_needs_a_key_and_a_compacted_event_type(api):
    compacted = api.event_type(**BUSINESS, cleanup_policy="compact")
    assert problem(delete_events(compacted, {"metadata": metadata()}))[0] == 400
    refused = delete_events(api.event_type(**BUSINESS), keyed("a"))
    assert (refused.status_code, refused.json()[0]["publishing_status"]) == (422, "aborted")
