"""The order in which a backlog comes, and what the read-ahead buffer does to a hand-over."""

import itertools

import pytest

from tests.contract.stream import at
from tests.helpers.waiting import wait_until


def test_80_a_backlog_comes_in_long_runs_and_each_stream_starts_alike(api):
    event_type = api.filled(1500, 1500, 1500)
    orders = []
    for _ in range(2):
        stream = event_type.subscribe().open(batch_limit=100, max_uncommitted_events=4500)
        partitions = (line.partition for line in stream.batches(4500))
        orders.append([partition for partition, _ in itertools.groupby(partitions)])
    assert (sorted(orders[0]), orders[1]) == (["0", "1", "2"], orders[0])


def test_81_live_events_come_from_every_partition(api):
    subscription = api.prepare(0, 0, 0)
    stream = subscription.open(max_uncommitted_events=100)
    for _ in range(3):
        subscription.event_type.add(2, 2, 2)
        assert sorted(line.partition for line in stream.batches(6)) == list("001122")


@pytest.mark.slow
def test_82_what_was_read_ahead_is_sent_before_a_hand_over(api):
    subscription = api.prepare(700)
    old = subscription.open(batch_limit=100, max_uncommitted_events=200)
    old.batches(200)
    new = subscription.open(["0"], batch_limit=100, max_uncommitted_events=100)
    wait_until(lambda: subscription.stats()[0]["state"] == "reassigning")
    assert new.during() == []
    for committed, refill in (199, 200), (399, 100):
        assert old.commit(committed).status_code == 204
        assert old.batches(refill)[-1].offset == at(committed + refill)
    assert old.during() == []
    assert old.commit(499).status_code == 204
    assert new.batch().offset == at(599)


def test_83_a_named_partition_with_nothing_outstanding_is_served_at_once(api):
    subscription = api.prepare(600, 600)
    automatic = subscription.open()
    [busy] = {line.partition for line in automatic.batches(10)}
    [waiting] = {"0", "1"} - {busy}
    direct = subscription.open([waiting])
    line = direct.batch()
    assert (line.partition, line.offset) == (waiting, at(0))
    assert {
        each["partition"]: (each["state"], each["stream_id"], each["assignment_type"])
        for each in subscription.stats()
    } == {busy: ("assigned", automatic.id, "auto"), waiting: ("assigned", direct.id, "direct")}
    assert subscription.try_open().status_code == 409


@pytest.mark.slow
def test_84_a_missed_hand_over_is_silence_on_an_open_connection(api):
    subscription = api.prepare(50)
    old = subscription.open(commit_timeout=4, batch_flush_timeout=1, max_uncommitted_events=2)
    old.batches(2)
    new = subscription.open(["0"])
    old.during(2.5)
    assert old.commit(0).status_code == 204  # restarts the commit timeout, but not the hand-over's
    old.during(2)
    assert old.during(1.3) == []
    assert old.rest() == []
    assert new.batch().offset == at(1)
