"""However updates race across partitions, a foreign-key join ends as the relational join."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nakadipy.streams import StreamsBuilder
from nakadipy.testing import TopologyTestDriver

pytestmark = pytest.mark.slow

keys = st.sampled_from(["a", "b", "ab", "c"])
rows = st.none() | st.fixed_dictionaries({"ref": st.none() | keys, "n": st.integers(0, 1)})
updates = st.tuples(st.sampled_from(["left", "right"]), keys, rows, st.integers(0, 5))
bursts = st.lists(st.lists(updates, min_size=1, max_size=8), min_size=1, max_size=5)
counts = st.integers(1, 4)

OVERTAKEN_DELETION = [
    [("right", "a", {"ref": None, "n": 0}, 0), ("left", "a", {"ref": "a", "n": 0}, 0)],
    [("left", "a", None, 0), ("left", "a", {"ref": None, "n": 0}, 0)],
]


def racing(how, right_topic):
    """The driver finishes each input before the next, so one input carries a burst of updates.

    They are all in their topics before the first is joined, and their timestamps decide the race.
    """
    builder = StreamsBuilder()
    burst = builder.stream("bursts").flat_map(lambda items: [(item[1], item) for item in items])
    for topic in {"left", right_topic}:
        burst.filter(lambda item, topic=topic: item[0] == topic).to(topic + "-timed")
    tables = {}
    for topic in {"left", right_topic}:
        timed = builder.stream(topic + "-timed", timestamp=lambda item: item[3])
        tables[topic] = timed.map_values(lambda item: item[2]).to_table()
    join = getattr(tables["left"], how)
    result = join(
        tables[right_topic],
        lambda left, right: [left, right],
        foreign_key=lambda row: row["ref"],
        name="joined",
    )
    result.to_stream().to("out")
    return builder.build()


def relational(how, left, right):
    pairs = {key: [row, right.get(row["ref"])] for key, row in left.items() if row}
    return {key: pair for key, pair in pairs.items() if pair[1] or how == "left_join"}


@pytest.mark.parametrize("right_topic", ["right", "left"], ids=["two tables", "with itself"])
@pytest.mark.parametrize("how", ["join", "left_join"])
@settings(max_examples=60, deadline=None)
@given(bursts=bursts, left_count=counts, right_count=counts, restarts=st.booleans())
@example(bursts=OVERTAKEN_DELETION, left_count=1, right_count=1, restarts=True)
def test_it_settles_on_the_relational_join(
    how, right_topic, bursts, left_count, right_count, restarts
):
    partitions = {"left-timed": left_count, "right-timed": right_count}
    tables, result = {"left": {}, "right": {}}, {}
    with TopologyTestDriver(racing(how, right_topic), partitions=partitions) as driver:
        for burst in bursts:
            driver.send("bursts", None, burst)
            for topic, key, row, _ in burst:
                tables[topic][key] = row
            result |= {record.key: record.value for record in driver.read("out")}
            present = {key: pair for key, pair in result.items() if pair is not None}
            assert present == relational(how, tables["left"], tables[right_topic])
            # One that is left behind shows in no result, but the store would grow for ever.
            subscriptions = list(driver.kv_store("joined-subscriptions").all())
            assert len(subscriptions) == sum(bool(r and r["ref"]) for r in tables["left"].values())
            if restarts:
                driver.restart()


def test_two_regrouped_tables_can_be_joined(builder, drive):
    left, right = (builder.stream(it).group_by(lambda name: name).count() for it in "ab")
    left.join(right, lambda one, other: [one, other], foreign_key=str).to_stream().to("out")
    driver = drive(builder, partitions=2)
    driver.send("b", None, "1")
    driver.send("a", None, "x")
    assert [(it.key, it.value) for it in driver.read("out")] == [("x", [1, 1])]
