from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nakadipy.local.subscriptions.assignment import assign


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
