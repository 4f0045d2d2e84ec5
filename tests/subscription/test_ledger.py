import math

from hypothesis import given
from hypothesis import strategies as st

from nakadipy import Cursor
from nakadipy.subscription.ledger import Ledger


def cursor(partition):
    return Cursor("orders", str(partition), "opaque", "token")


def commit(ledger, receipt, now, *, advanced=True):
    ledger.request_commit(receipt, now)
    ledger.commit(ledger.take_unsent(), now, advanced=advanced)


steps = st.lists(
    st.tuples(st.sampled_from(["receive", "hold", "commit"]), st.integers(0, 50), st.integers(1, 9))
)


@given(steps)
def test_its_counts_match_a_list_of_every_batch(steps):
    ledger = Ledger(60, 100)
    batches = []
    for step, pick, events in steps:
        if step == "receive" or not batches:
            receipt = ledger.receive(cursor(pick % 3), events, now=0)
            batches.append({"receipt": receipt, "events": events, "state": "new"})
            continue
        index = pick % len(batches)
        receipt = batches[index]["receipt"]
        ledger.hold(receipt) if step == "hold" else commit(ledger, receipt, 0)
        for batch in batches[: index + 1]:
            if batch["receipt"].cursor == receipt.cursor and batch["state"] != "commit":
                batch["state"] = step
    assert (ledger.held, ledger.committed, ledger.uncommitted) == tuple(
        sum(batch["events"] for batch in batches if batch["state"] in states)
        for states in (["hold"], ["commit"], ["new", "hold"])
    )


def test_only_the_newest_receipt_of_each_partition_is_sent():
    ledger = Ledger(60, 100)
    old, other, new = (ledger.receive(cursor(partition), 1, now=0) for partition in (0, 1, 0))
    for receipt in (new, other, old):
        ledger.request_commit(receipt, now=0)
    assert (ledger.take_unsent(), ledger.take_unsent()) == ([new, other], [])


def test_a_commit_falls_due_after_a_moment_or_a_quarter_of_the_window():
    ledger = Ledger(60, 100)
    first, second, third = (ledger.receive(cursor(0), 12, now=0) for _ in range(3))
    ledger.request_commit(first, now=1)
    ledger.request_commit(second, now=1.01)
    assert ledger.commit_due_at == 1.05
    ledger.request_commit(third, now=1.02)
    assert ledger.commit_due_at == 1.02
    ledger.take_unsent()
    assert ledger.commit_due_at == math.inf


def test_the_deadline_follows_nakadis_one_clock():
    ledger = Ledger(60, 100)
    first, second, third, fourth = (ledger.receive(cursor(0), 1, now) for now in (10, 20, 30, 31))
    assert ledger.deadline == 70
    commit(ledger, first, now=40, advanced=False)
    assert ledger.deadline == 70
    commit(ledger, second, now=50)
    assert ledger.deadline == 110
    ledger.closing = True
    commit(ledger, third, now=55)
    assert ledger.deadline == 110
    commit(ledger, fourth, now=56)
    assert ledger.deadline == math.inf


def test_the_reserve_waits_for_later_batches_but_not_past_half_the_commit_timeout():
    ledger = Ledger(commit_timeout=60, window=8, keeps_reserve=True)
    ledger.batch_secs = 25
    first, *_ = (ledger.receive(Cursor("orders", "0", str(n), "t"), 1, now=0) for n in range(8))
    ledger.request_commit(first, now=25)
    assert (ledger.take_unsent(now=26), ledger.commit_due_at) == ([], 30)
    assert ledger.take_unsent(now=30) == [first]
