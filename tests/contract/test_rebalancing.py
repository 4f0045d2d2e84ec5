"""How partitions are shared out among streams."""

import pytest

from tests.contract.api import problem
from tests.contract.stream import at
from tests.helpers.waiting import wait_until

EIGHT = set("01234567")
NONE_EACH, ONE_EACH = [0] * 8, [1] * 8


def consume(stream, events):
    """Commits that many events, and gives the partitions that they came from."""
    lines = stream.batches(events)
    assert stream.commit(*(line.cursor for line in lines)).status_code == 204
    return {line.partition for line in lines}


def test_44_partitions_are_split_evenly_and_come_back(api):
    subscription = api.prepare(*ONE_EACH)
    a = subscription.open()
    assert consume(a, 8) == EIGHT
    b = subscription.open(stream_limit=4)
    subscription.wait_for_shares({a: 4, b: 4})
    assert a.during() == []
    subscription.event_type.add(*ONE_EACH)
    of_a, of_b = consume(a, 4), consume(b, 4)
    assert (len(of_a), len(of_b), of_a | of_b) == (4, 4, EIGHT)
    b.rest()
    subscription.wait_for_shares({a: 8})
    assert a.during() == []
    subscription.event_type.add(*ONE_EACH)
    assert consume(a, 8) == EIGHT


def test_45_a_partition_is_handed_over_once_it_is_committed(api):
    subscription = api.prepare(1, 1)
    a = subscription.open()
    cursors = {line.partition: line.cursor for line in a.batches(2)}
    b = subscription.open(batch_flush_timeout=1)
    [moving] = wait_until(lambda: [p for p in subscription.stats() if p["state"] == "reassigning"])
    assert moving["stream_id"] == a.id
    assert b.during(1.5) == []
    cursor = cursors[moving["partition"]]
    assert a.commit(cursor).status_code == 204
    wait_until(lambda: subscription.partitions_of(b) == {moving["partition"]})
    line = b.line()
    assert (line.partition, line.offset, line.events) == (moving["partition"], at(0), [])
    assert problem(a.commit(cursor))[0] == 422


@pytest.mark.slow
def test_46_what_a_stream_never_commits_goes_to_the_next(api):
    subscription = api.prepare(1, 0, 0, 0, 0, 0, 0, 1)
    a = subscription.open(commit_timeout=5)
    held = {line.partition: line.events for line in a.batches(2)}
    b = subscription.open()
    assert not any(line.events for line in a.rest())
    assert {line.partition: line.events for line in b.batches(2)} == held


def test_47_a_stream_gets_just_the_partitions_that_it_names(api):
    subscription = api.prepare(*[2] * 8)
    stream = subscription.open(["5", "6"])
    lines = stream.batches(4)
    expected = [(partition, at(n)) for partition in "56" for n in (0, 1)]
    assert sorted((line.partition, line.offset) for line in lines) == expected
    assert stream.during() == []
    assert stream.commit(*(line.cursor for line in lines)).status_code == 204
    kinds = {p["partition"]: p.get("assignment_type") for p in subscription.stats()}
    assert kinds == dict.fromkeys(EIGHT) | {"5": "direct", "6": "direct"}


def test_48_automatic_streams_share_what_is_not_named(api):
    subscription = api.prepare(*NONE_EACH)
    # One at a time: Nakadi can miss a change that comes on the heels of another.
    a = subscription.open()
    subscription.wait_for_shares({a: 8})
    b = subscription.open()
    subscription.wait_for_shares({a: 4, b: 4})
    six = subscription.open(["6"])
    subscription.wait_for_shares({six: 1})
    seven = subscription.open(["7"])
    subscription.wait_for_shares({a: 3, b: 3, six: 1, seven: 1})
    subscription.event_type.add(*ONE_EACH)
    assert consume(a, 3) | consume(b, 3) == EIGHT - {"6", "7"}
    assert (consume(six, 1), consume(seven, 1)) == ({"6"}, {"7"})


def test_49_a_named_partition_is_taken_and_given_back(api):
    subscription = api.prepare(*NONE_EACH)
    automatic = subscription.open()
    subscription.wait_for_shares({automatic: 8})
    direct = subscription.open(["6"], stream_limit=1)
    subscription.wait_for_shares({automatic: 7, direct: 1})
    subscription.event_type.add(*ONE_EACH)
    assert (consume(automatic, 7), consume(direct, 1)) == (EIGHT - {"6"}, {"6"})
    direct.rest()
    subscription.wait_for_shares({automatic: 8})
    subscription.event_type.add(*ONE_EACH)
    assert consume(automatic, 8) == EIGHT


def test_50_a_partition_can_be_named_by_only_one_stream(api):
    subscription = api.prepare(*NONE_EACH)
    subscription.open(["6"])
    status, detail = problem(subscription.try_open(["5", "6"]))
    assert status == 409
    assert detail.startswith(
        "The following partitions are already requested by other stream(s) of this subscription"
    )


def test_51_named_partitions_use_up_slots(api):
    subscription = api.prepare(*NONE_EACH)
    subscription.open(list("0123456"))
    assert [subscription.try_open().status_code for _ in range(2)] == [200, 409]


def test_52_a_stream_left_without_a_partition_is_closed(api):
    subscription = api.prepare(0)
    automatic = subscription.open(commit_timeout=1)
    subscription.wait_for_shares({automatic: 1})
    direct = subscription.open(["0"])
    assert automatic.rest() == []
    assert automatic.ended - direct.opened == pytest.approx(2.5, abs=1.4)
