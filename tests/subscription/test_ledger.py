import math
from itertools import takewhile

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
        batch = batches[pick % len(batches)]
        receipt = batch["receipt"]
        if step == "hold" and batch["state"] != "new":
            continue
        batch["state"] = step
        ledger.hold(receipt, 0) if step == "hold" else ledger.request_commit(receipt, 0)
        ledger.commit(ledger.take_unsent(), 0, advanced=True)
    held = committed = 0
    for partition in range(3):
        own = [batch for batch in batches if batch["receipt"].cursor == cursor(partition)]
        finished = list(takewhile(lambda batch: batch["state"] != "new", own))
        newest = list(takewhile(lambda batch: batch["state"] == "hold", reversed(finished)))
        held += sum(batch["events"] for batch in newest)
        committed += sum(batch["events"] for batch in finished if batch not in newest)
    total = sum(batch["events"] for batch in batches)
    assert (ledger.held, ledger.committed, ledger.received) == (held, committed, total)


def test_a_batch_is_not_committed_before_an_earlier_one_has_finished():
    ledger = Ledger(60, 10_000)
    first, *later = (ledger.receive(cursor(0), 1, now=0) for _ in range(5000))
    for receipt in later[:-1]:
        ledger.request_commit(receipt, now=0)
    ledger.skip(later[-1], now=0)
    assert (ledger.take_unsent(), ledger.commit_due_at) == ([], math.inf)
    ledger.request_commit(first, now=0)
    assert ledger.take_unsent() == [later[-1]]


def test_a_batch_that_has_finished_early_is_not_committed_past_one_that_must_come_again():
    ledger = Ledger(60, 100)
    first, second, third = (ledger.receive(cursor(0), 1, now=0) for _ in range(3))
    ledger.request_commit(third, now=0)
    ledger.block(second)
    ledger.request_commit(second, now=0)
    ledger.request_commit(first, now=0)
    assert ledger.take_unsent() == [first]


def test_only_the_newest_receipt_of_each_partition_is_sent():
    ledger = Ledger(60, 100)
    old, other, new = (ledger.receive(cursor(partition), 1, now=0) for partition in (0, 1, 0))
    for receipt in (new, other, old):
        ledger.request_commit(receipt, now=0)
    assert (ledger.take_unsent(), ledger.take_unsent()) == ([other, new], [])


def test_a_commit_falls_due_after_a_moment_or_a_quarter_of_the_limit():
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
    ledger = Ledger(commit_timeout=60, uncommitted_limit=8, keeps_reserve=True)
    ledger.batch_secs = 25
    first, *_ = (ledger.receive(Cursor("orders", "0", str(n), "t"), 1, now=0) for n in range(8))
    ledger.request_commit(first, now=25)
    assert (ledger.take_unsent(now=26), ledger.commit_due_at) == ([], 30)
    assert ledger.take_unsent(now=30) == [first]
