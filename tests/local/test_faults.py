import math
import select
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest
import requests
import urllib3

from nakadipy import NakadiError, SettingsError
from tests.helpers.waiting import wait_until

STARTED = "Stream started"
NOTHING, FIRST = "001-0001--1", "001-0001-000000000000000000"


def has_bytes(stream):
    return bool(select.select([stream.response.raw], [], [], 0)[0])


def test_a_cut_stream_has_no_proper_end(api, nakadi):
    stream = api.open(api.prepare(1))
    stream.batch()
    assert nakadi.faults.cut_streams() == 1
    with pytest.raises(urllib3.exceptions.ProtocolError):
        stream.line()


def test_a_cut_stream_holds_its_partition_until_it_commits(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    stream.batch()
    nakadi.faults.cut_streams()
    assert api.try_open(subscription).status_code == 409
    assert stream.commit(0).status_code == 204
    assert api.try_open(subscription).status_code == 200


def test_a_cut_stream_lets_go_at_the_commit_timeout(api, nakadi):
    subscription = api.prepare(1)
    api.open(subscription, commit_timeout=1).batch()
    nakadi.faults.cut_streams()
    wait_until(lambda: api.owners(subscription) == [""])
    assert api.open(subscription).summary() == (0, 1, STARTED)


@pytest.mark.parametrize("fault", ["cut_streams", "stall_streams"])
def test_a_fault_can_be_kept_to_one_subscription(api, nakadi, fault):
    struck, spared = api.prepare(0), nakadi.subscribe("e")
    streams = api.open(struck), api.open(spared)
    assert getattr(nakadi.faults, fault)(struck) == 1
    nakadi.publish("e", [{}])
    assert streams[1].summary() == (0, 1, STARTED)


@pytest.mark.slow
def test_a_stalled_stream_is_silent_through_its_own_end_and_a_later_one_works(api, nakadi):
    subscription = api.prepare(0)
    stalled = api.open(subscription, commit_timeout=2, batch_flush_timeout=1)
    stalled.line()
    assert nakadi.faults.stall_streams() == 1
    nakadi.publish("e", [{}])
    wait_until(lambda: api.owners(subscription) == [""])
    assert api.open(subscription).summary() == (0, 1, STARTED)
    assert not has_bytes(stalled)
    nakadi.faults.resume_streams()
    lines = list(iter(stalled.summary, None))
    assert ((0, 1, None) in lines, lines[-1]) == (True, (0, 0, "Commit timeout reached"))


def test_leaving_a_stalled_stream_frees_its_slot(api, nakadi):
    subscription = api.prepare(0)
    stream = api.open(subscription, batch_flush_timeout=1)
    nakadi.faults.stall_streams()
    stream.response.close()
    wait_until(lambda: api.owners(subscription) == [""])


def test_after_a_reset_a_commit_of_two_batches_costs_the_session(api, nakadi):
    subscription = api.prepare(9)
    stream = api.open(subscription, max_uncommitted_events=3)
    assert [stream.summary()[0] for _ in range(3)] == [0, 1, 2]
    assert nakadi.faults.reset_connections() == 1
    with pytest.raises(urllib3.exceptions.ProtocolError):
        stream.line()
    assert api.owners(subscription) == [stream.id]
    assert [stream.commit(position).status_code for position in (1, 2)] == [204, 422]
    assert api.open(subscription).summary() == (2, 1, STARTED)


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "status"), [(1, 204), (2, 422)])
def test_failed_keep_alives_share_a_pass_unless_at_the_limit(api, nakadi, limit, status):
    subscription = api.prepare(1, 0, 0)
    stream = api.open(subscription, max_uncommitted_events=limit, batch_flush_timeout=1)
    stream.batch()
    nakadi.faults.reset_connections()
    clock = api.open(nakadi.subscribe("e"), partitions=["1"], batch_flush_timeout=2)
    clock.line()  # by now the keep-alives have fallen due
    assert stream.commit(0).status_code == status


@pytest.mark.slow
def test_a_stream_that_missed_a_commit_stands_still_until_its_timeout(api, nakadi):
    subscription = api.prepare(3)
    limits = {"max_uncommitted_events": 2, "batch_flush_timeout": 1, "commit_timeout": 2}
    stream = api.open(subscription, **limits)
    stream.batch(), stream.batch()
    nakadi.faults.miss_commits()
    assert [stream.commit(position).status_code for position in (0, 1, 1)] == [204, 204, 200]
    assert nakadi.lag(subscription) == 1
    *quiet, last = iter(stream.summary, None)
    assert (set(quiet), last) == ({(1, 0, None)}, (1, 0, "Commit timeout reached"))
    assert api.open(subscription).summary() == (2, 1, STARTED)


def test_a_missed_commit_concerns_one_partition(api, nakadi):
    stream = api.open(api.prepare(1, 2), max_uncommitted_events=2)
    stream.batch(), stream.batch()
    nakadi.faults.miss_commits()
    assert [stream.commit(0, partition=each).status_code for each in "01"] == [204, 204]
    assert stream.summary() == (1, 1, None)


def test_a_stream_that_begins_to_close_finds_the_commits_that_it_missed(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    stream.batch()
    nakadi.faults.miss_commits()
    assert stream.commit(0).status_code == 204
    nakadi.faults.cut_streams()
    assert api.owners(subscription) == [""]


def test_repartitioning_waits_for_no_stream_and_moves_no_cursor(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    stream.batch()
    nakadi.faults.repartition("e", 2)
    nakadi.publish("e", [{}], partition="1")
    assert stream.summary() == (0, 0, "Resetting subscription cursors")
    assert api.try_open(subscription).status_code == 409
    assert (stream.commit(0).status_code, stream.summary()) == (204, None)
    assert api.offsets(subscription) == [FIRST, NOTHING]
    assert api.open(subscription).batch()["cursor"]["partition"] == "1"
    with pytest.raises(NakadiError, match="can not decrease"):
        nakadi.faults.repartition("e", 1)


def test_failed_commits_store_nothing_and_run_out(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    nakadi.faults.fail_commits(500, times=2)
    assert [stream.commit(0).json()["status"] for _ in range(2)] == [500, 500]
    assert nakadi.cursors(subscription) == {("e", "0"): NOTHING}
    assert stream.commit(0).status_code == 204


def test_a_commit_can_be_stored_and_still_fail(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    nakadi.faults.fail_commits(stored=True)
    assert stream.commit(0).status_code == 503
    assert nakadi.cursors(subscription) == {("e", "0"): FIRST}
    assert stream.commit(0).json()["items"][0]["result"] == "outdated"


@pytest.mark.parametrize("partitions", [None, ["0"]])
def test_refused_connects_take_no_slot(api, nakadi, partitions):
    subscription = api.prepare(0)
    nakadi.faults.fail_connects(429, times=2)
    statuses = [api.try_open(subscription, partitions).status_code for _ in range(3)]
    assert statuses == [429, 429, 200]


def test_racing_requests_share_the_count(api, nakadi):
    url = f"{nakadi.url}/subscriptions/unknown/events"
    nakadi.faults.fail_connects(times=10)
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: requests.get(url, timeout=20).status_code, range(30))
    assert sorted(statuses) == [404] * 20 + [503] * 10


def test_clear_ends_the_faults_that_have_no_count(api, nakadi):
    subscription = api.prepare(0, 0)
    stream = api.open(subscription)
    nakadi.faults.stall_streams()
    nakadi.faults.fail_commits(times=None)
    nakadi.faults.fail_connects(times=None)
    nakadi.publish("e", [{}], partition="0")
    for _ in range(3):
        assert (stream.commit(0).status_code, api.try_open(subscription).status_code) == (503, 503)
    nakadi.faults.clear()
    assert stream.summary() == (0, 1, STARTED)
    assert (stream.commit(0).status_code, api.try_open(subscription).status_code) == (204, 200)


def test_a_delayed_commit_can_miss_the_commit_timeout(api, nakadi):
    stream = api.open(api.prepare(1), commit_timeout=1)
    stream.batch()
    nakadi.faults.delay_commits(1.1, times=1)
    assert stream.commit(0).json()["detail"] == f"Session with stream id {stream.id} not found"


def test_a_delay_runs_out(api, nakadi):
    stream = api.open(api.prepare(2))
    nakadi.faults.delay_commits(math.inf, times=1)
    with ThreadPoolExecutor(2) as pool:
        commits = [pool.submit(stream.commit, position) for position in (0, 1)]
        done, held = wait(commits, 20, FIRST_COMPLETED)
        assert (len(done), len(wait(held, 0.2).not_done)) == (1, 1)
        nakadi.faults.clear()
        assert all(commit.result(20).ok for commit in commits)


def test_closing_waits_for_no_delay_stall_or_reset(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    stream.batch()
    nakadi.faults.delay_commits(math.inf)
    with ThreadPoolExecutor(3) as pool:
        commit = pool.submit(stream.commit, 0)
        reset = pool.submit(nakadi.reset_cursors, subscription, "begin")
        stream.line()
        nakadi.faults.stall_streams()
        assert not wait([commit, reset], 0.2).done
        assert not wait([pool.submit(nakadi.close), commit, reset], 10).not_done


def test_a_forced_rebalance_swaps_partitions_as_they_are_committed(api, nakadi):
    subscription = api.prepare(0, 0)
    streams = {stream.id: stream for stream in (api.open(subscription), api.open(subscription))}
    busy, idle = api.owners(subscription)
    nakadi.publish("e", [{}], partition="0")
    streams[busy].batch()
    nakadi.faults.rebalance(subscription)
    assert api.owners(subscription) == [busy, busy]
    assert streams[busy].commit(0).status_code == 204
    assert api.owners(subscription) == [idle, busy]
    assert streams[busy].commit(0).status_code == 422


def test_a_lone_stream_must_commit_to_get_its_partition_back(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription, batch_flush_timeout=1)
    stream.batch()
    nakadi.faults.rebalance(subscription)
    nakadi.publish("e", [{}])
    assert (stream.summary(), api.stats(subscription)[0]["state"]) == ((0, 0, None), "reassigning")
    stream.commit(0)
    assert stream.batch()["cursor"]["offset"].endswith("1")


@pytest.mark.slow
def test_a_lone_stream_that_misses_the_hand_over_is_closed(api, nakadi):
    stream = api.open(api.prepare(1, 1), commit_timeout=3, batch_flush_timeout=1)
    stream.batch(), stream.batch()
    nakadi.faults.rebalance()
    assert stream.summary() == (0, 0, None)
    stream.commit(0, partition="1")  # restarts the commit timeout, but not the hand-over's
    assert set(iter(stream.summary, None)) == {(0, 0, None)}


@pytest.mark.parametrize(
    ("fault", "arguments", "complaint"),
    [
        ("fail_commits", {"status": 204}, "status must be an HTTP error status"),
        ("fail_connects", {"status": "503"}, "status must be an HTTP error status"),
        ("fail_connects", {"times": 0}, "times must be 1 or more"),
        ("fail_commits", {"times": True}, "times must be 1 or more"),
        ("fail_commits", {"stored": "no"}, "stored must be True or False"),
        ("fail_publishes", {"status": 200}, "status must be an HTTP error status"),
        ("fail_publishes", {"every": 0}, "every must be 1 or more"),
        ("miss_commits", {"times": 0}, "times must be 1 or more"),
        ("repartition", {"event_type": "e", "partitions": "2"}, "partitions must be a whole"),
        ("delay_commits", {"seconds": -1}, "seconds must be a number"),
        ("delay_commits", {"seconds": math.nan}, "seconds must be a number"),
        ("delay_commits", {"seconds": "1"}, "seconds must be a number"),
    ],
)
def test_a_bad_argument_is_named(nakadi, fault, arguments, complaint):
    with pytest.raises(SettingsError, match=complaint):
        getattr(nakadi.faults, fault)(**arguments)


@pytest.mark.parametrize(
    "fault", ["cut_streams", "stall_streams", "resume_streams", "reset_connections", "rebalance"]
)
def test_an_unknown_subscription_is_an_error(nakadi, fault):
    with pytest.raises(NakadiError, match='"unknown" does not exist'):
        getattr(nakadi.faults, fault)("unknown")
