from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nakadipy.local.assignment import assign
from tests.support.waiting import wait_until


def test_partitions_are_split_evenly_and_come_back(api):
    subscription = api.prepare(*[0] * 8)
    first, second = api.open(subscription), api.open(subscription)
    assert Counter(api.owners(subscription)) == {first.id: 4, second.id: 4}
    second.response.close()
    wait_until(lambda: api.owners(subscription) == [first.id] * 8)


def test_a_hand_over_waits_for_the_commit(api):
    subscription = api.prepare(1, 1)
    first = api.open(subscription)
    cursors = {
        batch["cursor"]["partition"]: batch["cursor"] for batch in (first.batch(), first.batch())
    }
    second = api.open(subscription, batch_flush_timeout=1)
    (moving,) = [item for item in api.stats(subscription) if item["state"] == "reassigning"]
    assert moving["stream_id"] == first.id
    cursor = cursors[moving["partition"]]
    assert first.commit_cursors(cursor).status_code == 204
    assert second.summary() == (0, 0, "Stream started")
    detail = first.commit_cursors(cursor).json()["detail"]
    assert detail.endswith(f"cannot be committed with stream id {first.id}")


def test_what_an_owner_never_commits_goes_to_the_next(api):
    subscription = api.prepare(1, 1)
    first = api.open(subscription, commit_timeout=1)
    first.batch()
    second = api.open(subscription)
    assert {second.batch()["cursor"]["partition"] for _ in range(2)} == {"0", "1"}


def test_a_missed_hand_over_silently_ends_a_stream_that_still_commits(api, nakadi):
    subscription = api.prepare(1, 1)
    first = api.open(subscription, commit_timeout=2, batch_flush_timeout=1)
    first.batch()
    api.open(subscription, partitions=["1"])
    notes = set()
    for line in iter(first.line, None):
        notes.add(line.get("info", {}).get("debug"))
        if line["cursor"]["partition"] == "0" and "events" not in line:
            first.commit_cursors(line["cursor"])
            nakadi.publish("e", [{}], partition="0")
    assert notes == {None}


def test_named_partitions_are_taken_first_and_only_once(api):
    subscription = api.prepare(0, 0, 0)
    automatic = api.open(subscription)
    direct = api.open(subscription, partitions=["0", "2"])
    assert api.owners(subscription) == [direct.id, automatic.id, direct.id]
    kinds = [item["assignment_type"] for item in api.stats(subscription)]
    assert kinds == ["direct", "auto", "direct"]
    assert api.try_open(subscription, partitions=["1", "2"]).status_code == 409
    assert api.try_open(subscription).status_code == 409
    assert api.try_open(subscription, partitions=["7"]).status_code == 422


def test_a_stream_left_without_a_partition_is_closed(api):
    subscription = api.prepare(0)
    displaced = api.open(subscription, commit_timeout=1)
    api.open(subscription, partitions=["0"])
    assert displaced.summary() is None


@given(
    st.lists(st.sampled_from([None, *"abcdx"]), min_size=4),
    st.sets(st.sampled_from("abcd"), min_size=1),
)
def test_shares_are_even_and_only_a_surplus_moves(holders, streams):
    before = {("e", str(n)): holder for n, holder in enumerate(holders)}
    after = assign(before, (), dict.fromkeys(streams, ()))
    shares = Counter(after.values())
    assert set(shares) == streams
    assert max(shares.values()) - min(shares.values()) <= 1
    for stream in streams:
        kept = sum(before[key] == after[key] == stream for key in before)
        assert kept == min(shares[stream], holders.count(stream))
