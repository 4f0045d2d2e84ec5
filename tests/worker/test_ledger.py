import math

from hypothesis import given
from hypothesis import strategies as st

from nakadipy import Cursor
from nakadipy.worker.ledger import Ledger


def cursor(partition):
    return Cursor("orders", str(partition), "opaque", "token")


steps = st.lists(
    st.tuples(st.sampled_from(["receive", "hold", "commit"]), st.integers(0, 50), st.integers(1, 9))
)


@given(steps)
def test_its_counts_match_a_list_of_every_batch(steps):
    ledger = Ledger(60)
    batches = []
    for step, pick, events in steps:
        if step == "receive" or not batches:
            receipt = ledger.receive(cursor(pick % 3), events, now=0)
            batches.append({"receipt": receipt, "events": events, "state": "new"})
            continue
        index = pick % len(batches)
        receipt = batches[index]["receipt"]
        worthwhile = batches[index]["state"] != "commit"
        assert ledger.worth_committing([receipt]) == [receipt] * worthwhile
        ledger.hold(receipt) if step == "hold" else ledger.commit([receipt], 0, advanced=True)
        for batch in batches[: index + 1]:
            if batch["receipt"].cursor == receipt.cursor and batch["state"] != "commit":
                batch["state"] = step
    assert (ledger.held, ledger.committed, ledger.uncommitted) == tuple(
        sum(batch["events"] for batch in batches if batch["state"] in states)
        for states in (["hold"], ["commit"], ["new", "hold"])
    )


def test_only_the_newest_receipt_of_each_partition_is_sent():
    ledger = Ledger(60)
    old, other, new = (ledger.receive(cursor(partition), 1, now=0) for partition in (0, 1, 0))
    assert ledger.worth_committing([new, other, old]) == [new, other]


def test_the_deadline_follows_nakadis_one_clock():
    ledger = Ledger(60)
    first, second, third = (ledger.receive(cursor(0), 1, now) for now in (10, 20, 30))
    assert ledger.deadline == 70
    ledger.commit([first], now=40, advanced=False)
    assert ledger.deadline == 70
    ledger.commit([second], now=50, advanced=True)
    assert ledger.deadline == 110
    ledger.commit([third], now=55, advanced=True)
    assert ledger.deadline == math.inf
