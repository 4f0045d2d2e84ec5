import io
from collections import Counter
from dataclasses import dataclass, field

import pytest

from nakadipy.streams import ProcessingError, Record, Tumbling, Windowed
from tests.helpers.streams import ms, pairs, triples, values


@dataclass
class Basket:
    items: list[int] = field(default_factory=list)


def raw(driver):
    return [(message.key, message.value) for message in driver.read_raw("out")]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda s: s.filter(lambda value: value), [("a", 1), (None, 2)]),
        (lambda s: s.filter_not(lambda key, value: key), [(None, 2)]),
        (lambda s: s.map(lambda k, v: (str(v), k)), [("1", "a"), ("2", None), ("None", "b")]),
        (lambda s: s.map_values(str), [("a", "1"), (None, "2"), ("b", "None")]),
        (lambda s: s.select_key(str), [("1", 1), ("2", 2), ("None", None)]),
        (lambda s: s.flat_map(lambda v: [("x", v)] * (v or 0)), [("x", 1), ("x", 2), ("x", 2)]),
        (lambda s: s.flat_map_values(lambda v: range(v or 0)), [("a", 0), (None, 0), (None, 1)]),
        (lambda s: s.peek(lambda value: "ignored"), [("a", 1), (None, 2), ("b", None)]),
    ],
)
def test_a_stateless_step_sees_nulls_and_keeps_time_and_headers(builder, drive, step, expected):
    step(builder.stream("in")).to("out")
    driver = drive(builder)
    for key, value in [("a", 1), (None, 2), ("b", None)]:
        driver.send("in", key, value, timestamp_ms=7, headers={"h": b"1"})
    assert driver.read("out") == [Record(*pair, 7, (("h", b"1"),)) for pair in expected]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s.map(lambda value: value), r"must return \(key, value\), not a str"),
        (lambda s: s.flat_map_values(lambda value: value), "iterable is needed, not a str"),
        (lambda s: s.to(lambda value: "no topic"), "cannot name a topic"),
        (lambda s: s.to("out", partitioner=lambda key, value, count: count), "chose 1, of 1"),
    ],
)
def test_a_result_of_the_wrong_shape_is_explained(builder, drive, step, message):
    step(builder.stream("in"))
    with pytest.raises(ProcessingError, match=message):
        drive(builder).send("in", "k", "ab")


def test_foreach_and_print_see_each_record(builder, drive, capsys):
    seen, file, source = [], io.StringIO(), builder.stream("in")
    source.foreach(seen.append)
    source.print()
    source.print("label", file=file)
    drive(builder).send("in", "k", {"a": "\n"})
    assert (seen, capsys.readouterr().out, file.getvalue()) == (
        [{"a": "\n"}],
        "'k': {'a': '\\n'}\n",
        "[label] 'k': {'a': '\\n'}\n",
    )


@pytest.mark.parametrize(("default", "rest"), [(None, []), ("rest", [("rest", 1)])])
def test_split_gives_a_record_to_the_first_branch_that_takes_it(builder, drive, default, rest):
    source = builder.stream("in")
    branches = source.split(big=lambda v: v > 9, even=lambda k, v: v % 2 == 0, default=default)
    for name, branch in branches.items():
        branch.select_key(lambda value, name=name: name).to("out")
    driver = drive(builder)
    for value in (10, 2, 1):
        driver.send("in", "k", value)
    assert pairs(driver) == [("big", 10), ("even", 2), *rest]


def test_merge_passes_on_each_record_of_each_stream(builder, drive):
    first = builder.stream("a")
    first.merge(builder.stream("b"), first).to("out")
    driver = drive(builder)
    driver.send("b", "k", 1)
    driver.send("a", "k", 2)
    assert values(driver) == [1, 2, 2]


def test_a_topic_can_be_computed_from_the_record(builder, drive):
    builder.stream("in").to(lambda key, value: f"{key}-{value % 2}")
    driver = drive(builder)
    for value in (1, 2, 3):
        driver.send("in", "k", value)
    assert (values(driver, "k-0"), values(driver, "k-1")) == ([2], [1, 3])


def test_a_partitioner_chooses_the_partition(builder, drive):
    spread = builder.stream("in").repartition(
        name="spread", partitions=3, partitioner=lambda key, value, count: value % count
    )
    spread.to("out", partitioner=lambda key, value, count: count - value)
    driver = drive(builder, partitions={"out": 9})
    for value in (4, 5):
        driver.send("in", "k", value)
    assert [message.partition for message in driver.read_raw("spread-repartition")] == [1, 2]
    assert [message.partition for message in driver.read_raw("out")] == [5, 4]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda s: s.filter(bool).peek(str).repartition(), (b"\0\1", b"\0\2")),
        (lambda s: s.merge(s.filter_not(bool)).split(all=bool)["all"], (b"\0\1", b"\0\2")),
        (lambda s: s.to_table().filter(bool).to_stream(), (b"\0\1", b"\0\2")),
        (lambda s: s.group_by_key().reduce(max).to_stream(), (b"\0\1", b"\0\2")),
        (lambda s: s.group_by_key().count().to_stream(), (b"\0\1", b"1")),
        (lambda s: s.map_values(abs), (b"\0\1", b"2")),
        (lambda s: s.select_key(str), (b"2", b"\0\2")),
        (lambda s: s.map(lambda key, value: (str(key), value)), (b"1", b"2")),
    ],
)
def test_a_serde_is_passed_on_until_a_step_changes_its_part(builder, drive, step, expected):
    step(builder.stream("in", key_serde="short", value_serde="short")).to("out")
    driver = drive(builder)
    driver.send("in", 1, 2)
    assert raw(driver) == [expected]


def test_merged_windowed_results_keep_their_key_serde(builder, drive):
    tens = Tumbling(ms(10), grace=ms(0))
    first, second = (builder.stream(t).group_by_key().windowed_by(tens).count() for t in "ab")
    first.to_stream().merge(second.to_stream()).to("out")
    driver = drive(builder)
    driver.send("b", "k", 1)
    assert pairs(driver) == [(Windowed("k", 0, 10), 1)]


def test_a_join_sees_a_global_table_through_its_steps(builder, drive):
    rates = builder.global_table("rates").filter(lambda rate: rate > 1).filter_not(lambda r: r > 5)
    labels = rates.map_values(lambda key, rate: f"{key}{rate}")
    builder.stream("in").left_join(labels, lambda _, label: label, key=str).to("out")
    driver = drive(builder, partitions={"rates": 3, "in": 2})
    for key, rate in [("a", 1), ("b", 2), ("c", 9)]:
        driver.send("rates", key, rate)
        driver.send("in", "k", key)
    assert values(driver) == [None, "b2", None]


def test_a_global_table_gives_each_update_once(builder, drive):
    builder.global_table("rates").map_values(str).to_stream().to("out")
    driver = drive(builder, partitions=3)
    for key, rate in [("a", 1), ("b", 2), ("a", None)]:
        driver.send("rates", key, rate)
    assert pairs(driver) == [("a", "1"), ("b", "2"), ("a", None)]


def test_a_global_table_can_be_regrouped(builder, drive):
    builder.global_table("homes").group_by(lambda who, town: (town, who)).count(name="sizes")
    driver = drive(builder, partitions=3)
    for who, town in [("ada", "Ayr"), ("bob", "Ayr"), ("ada", "Ely")]:
        driver.send("homes", who, town)
    assert list(driver.kv_store("sizes").all()) == [("Ayr", 1), ("Ely", 1)]


def test_a_cache_passes_on_each_keys_last_update_at_the_commit(builder, drive):
    builder.stream("in").group_by_key().count(name="counts", cache=True).to_stream().to("out")
    driver = drive(builder, auto_commit=False)
    for time, key in enumerate("aba"):
        driver.send("in", key, 0, timestamp_ms=time)
    assert (triples(driver), driver.kv_store("counts").get("a")) == ([], 2)
    driver.commit()
    assert triples(driver) == [("b", 1, 1), ("a", 2, 2)]


def test_a_cache_hides_a_row_that_came_and_went_but_not_a_deletion(builder, drive):
    builder.table("in", cache=True).to_stream().to("out")
    driver = drive(builder, auto_commit=False)
    driver.send("in", "old", 1)
    driver.commit()
    for key, value in [("new", 1), ("new", None), ("old", 2), ("old", None)]:
        driver.send("in", key, value)
    driver.commit()
    assert pairs(driver) == [("old", 1), ("old", None)]


def test_one_commit_empties_caches_that_feed_each_other(builder, drive):
    towns = builder.table("homes", cache=True).group_by(lambda town: (town, 1))
    towns.count(cache=True).to_stream().to("out")
    driver = drive(builder, auto_commit=False)
    for batch in (["Ayr"], ["Ely", "Rye"]):
        for town in batch:
            driver.send("homes", "ada", town)
        driver.commit()
    assert pairs(driver) == [("Ayr", 1), ("Ayr", 0), ("Rye", 1)]


@pytest.mark.parametrize(
    ("initializer", "aggregator", "expected"),
    [
        (Basket, lambda value, basket: Basket([*basket.items, value]), Basket([1, 2, 1])),
        (lambda: (0, 0), lambda value, sums: (sums[0] + 1, sums[1] + value), (3, 4)),
        (set, lambda value, seen: seen | {value}, {1, 2}),
        (Counter, lambda value, counts: counts + Counter([value]), Counter({1: 2, 2: 1})),
    ],
)
def test_an_aggregate_keeps_its_initializers_type(
    builder, drive, initializer, aggregator, expected
):
    builder.stream("in").group_by_key().aggregate(initializer, aggregator, name="so-far")
    driver = drive(builder)
    for value in (1, 2, 1):
        driver.send("in", "k", value)
        driver.restart()
    assert repr(driver.kv_store("so-far").get("k")) == repr(expected)
