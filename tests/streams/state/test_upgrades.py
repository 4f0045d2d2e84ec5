"""A new version of a program meets the state of an earlier one."""

import operator
from contextlib import closing
from dataclasses import dataclass, field, make_dataclass
from typing import NamedTuple

import msgspec
import pydantic
import pytest

from nakadipy.streams import (
    Exact,
    JoinWindow,
    Session,
    StateError,
    StreamsBuilder,
    TopologyError,
    Tumbling,
    key_value_store,
)
from nakadipy.streams import transducers as xf
from tests.helpers.stores import Bench, Database
from tests.helpers.streams import ms, pairs, values


@dataclass
class Old:
    count: int = 0


@dataclass
class New:
    total: int = 0


@dataclass
class Wider:
    count: int = 0
    note: str = ""


class OldModel(pydantic.BaseModel):
    count: int = 0


class NewModel(pydantic.BaseModel):
    total: int = 0


class Sparse(msgspec.Struct, omit_defaults=True):
    total: int = 0


def holding(kind):
    return make_dataclass("Holder", [("parts", list[kind], field(default_factory=list))])


def pair_of(*names):
    return NamedTuple("Pair", [(name, int) for name in names])


def topology_of(steps, **options):
    builder = StreamsBuilder(**options)
    steps(builder)
    return builder.build()


def counting(kind, name="count", **options):
    def add(value, total):
        return kind(**{name: getattr(total, name) + 1})

    def steps(builder):
        totals = builder.stream("in").group_by_key().aggregate(kind, add, name="s", **options)
        totals.to_stream().map_values(lambda total: getattr(total, name)).to("out")

    return topology_of(steps)


def summing(serde, **options):
    def steps(builder):
        grouped = builder.stream("in").group_by_key()
        sums = grouped.reduce(operator.add, name="s", value_serde=serde, **options)
        sums.to_stream().to("out", value_serde="json")

    return topology_of(steps)


def regrouped_count(key_serde):
    def steps(builder):
        grouped = builder.stream("in").group_by(lambda _: "7", key_serde=key_serde)
        grouped.count(name="s").to_stream().to("out")

    return topology_of(steps)


def fed(drive, topology, *inputs, **options):
    driver = drive(topology, **options)
    for value in inputs:
        driver.send("in", "k", value, timestamp_ms=1)
    driver.read_raw("out")
    return driver


def next_result(driver, value=1):
    driver.send("in", "k", value, timestamp_ms=2)
    return values(driver)[-1]


def renamed(old):
    return New(old["count"])


CHANGES = {
    "renamed field": (counting(Old), lambda: counting(New, "total"), "`count`, which seems"),
    "other number": (summing("long"), lambda: summing("double"), "'long', and is now 'double'"),
    "other keys": (regrouped_count("string"), lambda: regrouped_count("json"), "key_serde was"),
}


@pytest.mark.parametrize("keep_folder", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_store_that_would_be_misread_is_refused_at_the_start(drive, change, keep_folder):
    before, after, reason = CHANGES[change]
    driver = fed(drive, before, 5, 5, 5, rocksdb=keep_folder)
    with pytest.raises(StateError, match=rf"store 's' .*{reason}.*migrate\('s', .*version=1"):
        driver.restart(after(), keep_folder=keep_folder)


@pytest.mark.parametrize(
    ("change", "function", "options", "expected"),
    [
        ("renamed field", renamed, {}, 4),
        ("other number", float, {"value_serde": "long"}, 22.0),
        ("other keys", lambda count: count, {"key_serde": "string"}, 4),
    ],
)
def test_a_migration_gives_the_right_result(drive, change, function, options, expected):
    before, after, _ = CHANGES[change]
    driver = fed(drive, before, 5, 5, 5)
    driver.restart(after().migrate("s", function, version=1, **options))
    assert driver.read_raw("out") == []
    driver.restart()
    assert next_result(driver, 7) == expected


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        (OldModel, OldModel(count=1), NewModel),
        (Old, Old(1), Sparse),
        ("json", {"count": 1}, New),
        (holding(Old), {"parts": [Old(1)]}, holding(New)),
        (Old, Old(1), make_dataclass("Old", [("count", str)])),
        (Old, Old(1), make_dataclass("Old", [("count", int), ("required", int)])),
        (Exact(Old), (Old(1),), Exact(make_dataclass("Old", [("total", int, 0)]))),
        (pair_of("low", "high"), (1, 2), pair_of("high", "low")),
        ("int", 1, "float"),
        ("string", "1", "json"),
        ("json", 1, "exact"),
    ],
)
def test_other_changes_that_would_misread_are_refused(drive, before, value, after):
    bench = Bench(drive, key_value_store("s", value_serde=before))
    bench.put(("k", value))
    with pytest.raises(StateError, match="store 's' was written by another version"):
        bench.driver.restart(bench.topology(key_value_store("s", value_serde=after)))


def test_a_key_class_that_gains_a_field_is_refused(drive):
    bench = Bench(drive, key_value_store("s", key_serde=Old))
    bench.put((Old(1), 1))
    with pytest.raises(StateError, match="gives a stored key other bytes"):
        bench.driver.restart(bench.topology(key_value_store("s", key_serde=Wider)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Old, Wider),
        (Wider, Old),
        (Old, OldModel),
        (Old, make_dataclass("Renamed", [("count", int, 0)])),
        (Old, make_dataclass("Old", [("count", float, 0)])),
    ],
)
def test_a_harmless_change_goes_on_from_the_state(drive, logs, before, after):
    driver = fed(drive, counting(before), 1, 1, 1)
    driver.restart(counting(after))
    assert next_result(driver) == 4
    assert logs.saying("a store may have been written with other serdes") == []


def test_a_named_tuple_may_be_renamed(drive):
    class First(NamedTuple):
        seen: int = 0

    class Second(NamedTuple):
        seen: int = 0

    driver = fed(drive, counting(First, "seen"), 1, 1, 1)
    driver.restart(counting(Second, "seen"))
    assert next_result(driver) == 4


def test_an_empty_store_may_change_its_serde(drive):
    driver = fed(drive, summing("long"))
    driver.restart(summing("double"))
    assert next_result(driver, 0.5) == 0.5


def in_cents(euros):
    return 100 * euros


def test_each_migration_runs_once_and_in_order(drive):
    def latest():
        topology = summing("json").migrate("s", in_cents, version=1, value_serde="long")
        return topology.migrate("s", lambda cents: cents + 1, version=3, value_serde="double")

    driver = fed(drive, summing("long"), 5)
    only_the_last = summing("json").migrate("s", in_cents, version=3)
    for topology in (latest(), latest(), only_the_last, latest()):
        driver.restart(topology)
    assert next_result(driver, 0) == 501


@pytest.mark.parametrize("versions", [(), (1,)])
def test_a_rollback_past_a_migration_is_refused_until_one_converts_back(drive, versions):
    def program(*versions, **options):
        topology = summing("long", **options)
        functions = {1: int, 2: in_cents, 3: lambda cents: cents // 100}
        for version in versions:
            topology.migrate("s", functions[version], version=version)
        return topology

    refusal = r"store 's' has had migration 2, .*version=3"
    with pytest.raises(StateError, match=refusal):
        fed(drive, program(1, 2), 500).restart(program(*versions))
    with closing(Database()) as database:
        central = {"backend": database.open, "changelog": False}
        fed(drive, program(1, 2, **central), 500).close()
        with pytest.raises(StateError, match=refusal):
            drive(program(*versions, **central))
        assert next_result(drive(program(1, 2, 3, **central)), 1) == 6


def test_an_empty_store_is_rolled_back_and_then_migrated_again(drive):
    driver = fed(drive, summing("long").migrate("s", in_cents, version=1))
    driver.restart(summing("long"))
    assert next_result(driver, 5) == 5
    driver.restart(summing("long").migrate("s", in_cents, version=1))
    assert next_result(driver, 0) == 500


def test_a_new_store_is_never_migrated(drive):
    driver = fed(drive, summing("long").migrate("s", in_cents, version=1), 5)
    driver.restart()
    assert next_result(driver, 0) == 5


def test_a_central_store_is_migrated_once_whatever_becomes_of_the_offsets(drive):
    with closing(Database()) as database:
        central = {"backend": database.open, "changelog": False}
        fed(drive, summing("long", **central), 5).close()
        with pytest.raises(StateError, match="was 'long'"):
            drive(summing("double", **central))
        for _ in range(2):
            driver = drive(summing("long", **central).migrate("s", in_cents, version=1))
            assert next_result(driver, 0) == 500


def test_the_record_survives_when_two_tasks_become_one(drive):
    def program(*, is_joined):
        def steps(builder):
            other = builder.table("other", name="other")
            rows = builder.table("in", name="s")
            rows.group_by(lambda n: ("all", n)).reduce(operator.add, operator.sub, name="sum")
            rows.to_stream().to("out")
            if is_joined:
                other.join(rows, max)

        return topology_of(steps).migrate("s", in_cents, version=1)

    driver = fed(drive, program(is_joined=False), 5)
    driver.send("other", "k", 1)
    for is_joined in (True, False, True):
        driver.restart(program(is_joined=is_joined))
    assert (driver.kv_store("s").get("k"), driver.kv_store("sum").get("all")) == (5, 5)


def test_a_store_whose_record_is_lost_is_not_migrated_on_a_guess(drive):
    driver = fed(drive, summing("long").migrate("s", in_cents, version=1), 5)
    builder = StreamsBuilder()
    builder.stream("elsewhere").group_by_key().reduce(max, name="s", value_serde="long")
    with pytest.raises(StateError, match="lost its offsets"):
        driver.restart(builder.build().migrate("s", in_cents, version=1))


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (lambda old: None, {}, "returned None"),
        (lambda old: 1 / 0, {}, "ZeroDivisionError"),
        (lambda old: "text", {}, "cannot be written"),
        (float, {"value_serde": "double"}, "was 'long'"),
        (int, {"key": lambda key: "one"}, "makes one key of two"),
    ],
)
def test_a_faulty_migration_ends_the_start_under_any_policy(drive, function, options, reason):
    driver = fed(drive, summing("long"), 5)
    driver.send("in", "other", 1)
    with pytest.raises(StateError, match=f"migration.* store 's'.*{reason}"):
        driver.restart(summing("long").migrate("s", function, version=1, **options))


def test_keys_that_belong_elsewhere_cannot_be_migrated(drive):
    driver = fed(drive, regrouped_count("string"), 1, partitions=4)
    with pytest.raises(StateError, match=r"other partitions.*streams reset"):
        driver.restart(regrouped_count("json").migrate("s", int, version=1, key_serde="string"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.migrate("t", int, version=1), "store"),
        (lambda it: it.migrate("s", int, version=0), "at least 1"),
        (lambda it: it.migrate("s", int, version=1024), "at most 1023"),
        (lambda it: it.migrate("s", int, version=1).migrate("s", int, version=1), "rising"),
    ],
)
def test_a_wrong_migration_fails_while_building(call, message):
    with pytest.raises(TopologyError, match=message):
        call(summing("long"))


@pytest.mark.parametrize("window", [Tumbling(ms(10), grace=ms(0)), Session(ms(10), grace=ms(0))])
def test_windows_and_what_suppress_holds_are_checked_and_migrated(drive, window):
    def program(serde, *migrated):
        builder = StreamsBuilder()
        windows = builder.stream("in").group_by_key().windowed_by(window)
        sums = windows.reduce(operator.add, name="s", value_serde=serde)
        sums.suppress(name="held").to_stream().to("out", value_serde="json")
        topology = builder.build()
        for store in migrated:
            topology.migrate(store, float, version=1, value_serde="long")
        return topology

    with pytest.raises(StateError, match="store 'held'"):
        fed(drive, program("long"), 5).restart(program("double", "s"))
    driver = fed(drive, program("long"), 5, 10)
    driver.send("in", "quiet", 3, timestamp_ms=1)
    driver.restart(program("double", "s", "held"))
    driver.send("in", "k", 7, timestamp_ms=2)
    driver.close_windows()
    assert sorted((key.key, total) for key, total in pairs(driver)) == [("k", 22), ("quiet", 3)]


def test_the_records_that_wait_in_a_join_are_migrated(drive):
    def program():
        builder, window = StreamsBuilder(), JoinWindow(ms(10), grace=ms(0))
        left, right = builder.stream("in"), builder.stream("other")
        left.join(right, operator.add, window=window, name="j").to("out")
        return builder.build()

    driver = fed(drive, program(), 1, 2)
    driver.restart(program().migrate("j-left", in_cents, version=1))
    driver.send("other", "k", 5, timestamp_ms=2)
    assert values(driver) == [105, 205]


def test_the_state_of_transducers_is_checked(drive):
    def program(kind):
        return topology_of(
            lambda b: b.stream("in", value_serde=kind).transduce(xf.partition_all(2)).to("out")
        )

    driver = fed(drive, program(Old), Old(1))
    with pytest.raises(StateError, match="`count`, which seems to have been renamed"):
        driver.restart(program(make_dataclass("Old", [("total", int, 0)])))


def table_program(*additions, **options):
    def steps(builder):
        rows = builder.table("in", **options)
        rows.to_stream().to("out")
        for add in additions:
            add(rows)

    return topology_of(steps)


def total_of(rows):
    rows.group_by(lambda n: ("all", n), name="g").reduce(operator.add, operator.sub, name="sum")


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("addition", [total_of, lambda rows: total_of(rows.filter(lambda n: n))])
def test_a_regrouping_that_is_added_gets_the_earlier_rows_once(drive, addition, partitions):
    driver = drive(table_program(name="rows"), partitions=partitions)
    driver.send("in", "a", 3)
    driver.send("in", "b", 2)
    for _ in range(2):
        driver.restart(table_program(addition, name="rows"))
    driver.send("in", "b", 4)
    assert driver.kv_store("sum").get("all") == 7


def test_a_regrouping_of_a_table_that_kept_no_rows_is_refused(drive):
    driver = fed(drive, table_program(), 3)
    with pytest.raises(StateError, match=r"'g-repartition' is new.*'in-table'.*streams reset"):
        driver.restart(table_program(total_of))


def test_a_regrouping_of_an_aggregate_that_is_new_too_starts_with_it(drive):
    def steps(builder):
        total_of(builder.stream("in").group_by_key().count())

    driver = fed(drive, topology_of(lambda builder: builder.stream("in").to("out")), 3)
    driver.restart(topology_of(steps))
    driver.send("in", "k", 1)
    assert driver.kv_store("sum").get("all") == 1


def test_a_regrouping_that_comes_back_is_refused(drive):
    driver = fed(drive, table_program(total_of, name="rows"), 3)
    driver.restart(table_program(name="rows"))
    with pytest.raises(StateError, match=r"have missed changes.*new names"):
        driver.restart(table_program(total_of, name="rows"))


def test_a_second_aggregate_of_an_old_grouping_is_refused(drive):
    def two(rows):
        grouped = rows.group_by(lambda n: ("all", n), name="g")
        grouped.reduce(operator.add, operator.sub, name="sum")
        grouped.count(name="late")

    driver = fed(drive, table_program(total_of), 3)
    with pytest.raises(StateError, match=r"aggregate 'late' is new.*group_by of its own"):
        driver.restart(table_program(two))


@pytest.mark.parametrize(("was_joined", "kind"), [(False, Old), (True, Wider)])
def test_a_foreign_key_join_that_is_new_or_has_wider_rows_follows_them(drive, was_joined, kind):
    def program(kind, *, is_joined):
        builder = StreamsBuilder()
        left, right = builder.table("in", name="l", value_serde=kind), builder.table("r", name="r")
        builder.stream("unused").to("out")
        if is_joined:
            left.join(right, lambda _, it: it, foreign_key=lambda row: str(row.count), name="j")
        return builder.build()

    driver = fed(drive, program(Old, is_joined=was_joined), Old(1))
    driver.send("r", "1", "before")
    driver.restart(program(kind, is_joined=True))
    driver.send("r", "1", "after")
    assert list(driver.kv_store("j").all()) == [("k", "after")]
