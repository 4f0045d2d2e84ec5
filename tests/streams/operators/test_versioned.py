"""Versioned tables, where they go beyond what the differential test compares with Kafka Streams."""

import json
import random
from collections import Counter

import pytest

from nakadipy.bridge import NakadiSource
from nakadipy.streams import (
    DeadLetterTopic,
    JoinWindow,
    ProcessingError,
    StateError,
    StreamsBuilder,
    TopologyError,
    Tumbling,
)
from nakadipy.streams.runtime import slices
from nakadipy.streams.state import versions
from tests.helpers.streams import ms, pairs, triples, values


def both(left, right):
    return [left, right]


def priced(history_ms=100, grace_ms=None, **options):
    builder = StreamsBuilder(**options)
    history = None if history_ms is None else ms(history_ms)
    rates = builder.table("rates", name="rates", history=history)
    grace = None if grace_ms is None else ms(grace_ms)
    builder.stream("orders").left_join(rates, both, name="priced", grace=grace).to("out")
    return builder


def send(driver, topic, *records, key="k"):
    for value, time_ms in records:
        driver.send(topic, key, value, timestamp_ms=time_ms)


def history_size(driver):
    return len(list(driver.window_store("rates-history").all()))


def test_a_record_joins_the_row_of_its_time_and_a_query_the_latest(drive):
    driver = drive(priced())
    send(driver, "rates", ("c", 30), ("a", 10), (None, 20), ("", 25))
    send(driver, "orders", *((time_ms, time_ms) for time_ms in (9, 10, 19, 20, 25, 30)))
    assert values(driver) == [[9, None], [10, "a"], [19, "a"], [20, None], [25, ""], [30, "c"]]
    assert (list(driver.kv_store("rates").all()), driver.dropped) == ([("k", "c")], {})


def test_an_update_from_before_the_history_goes_to_the_late_policy(drive):
    driver = drive(priced(on_late_record=DeadLetterTopic("late")))
    send(driver, "rates", ("new", 500), ("just in time", 400), ("too old", 399))
    send(driver, "orders", (1, 400))
    assert [letter.value for letter in driver.read_raw("late")] == [b'"too old"']
    assert values(driver) == [[1, "just in time"]]


def test_a_record_from_before_the_history_is_late_unless_its_row_is_unchanged(drive):
    driver = drive(priced())
    send(driver, "rates", ("a", 10), key="steady")
    send(driver, "rates", ("a", 10), ("b", 500))
    send(driver, "orders", (1, 20), key="steady")
    assert (values(driver), driver.dropped) == ([[1, "a"]], {})
    send(driver, "orders", (2, 20))
    assert (values(driver), driver.dropped) == ([[2, None]], {"late": 1})


def test_a_deletion_without_a_time_deletes_although_the_previous_row_was_old(builder, drive):
    builder.table("rates", name="rates", timestamp=lambda rate: rate["at"], history=ms(100))
    driver = drive(builder)
    send(driver, "rates", ({"at": 90}, 1000))
    send(driver, "rates", ({"at": 50}, 1001), key="old")
    send(driver, "rates", (None, 1002))
    assert list(driver.kv_store("rates").all()) == [("old", {"at": 50})]


def test_the_policy_can_stop_a_join_that_has_no_history(drive):
    driver = drive(priced(on_late_record="fail"))
    send(driver, "rates", ("a", 10), ("b", 500))
    with pytest.raises(ProcessingError, match="late record"):
        send(driver, "orders", (1, 20))


@pytest.mark.parametrize("rocksdb", [False, True])
def test_old_history_leaves_the_store_and_its_changelog(drive, rocksdb):
    driver = drive(priced(), rocksdb=rocksdb)
    send(driver, "rates", *((time_ms, time_ms) for time_ms in range(0, 1000, 10)))
    logged = {each.key: each.value for each in driver.read_raw("rates-history-changelog")}
    assert history_size(driver) == sum(value is not None for value in logged.values()) == 11
    driver.restart()
    send(driver, "orders", (1, 890), (2, 889))
    assert values(driver) == [[1, 890], [2, None]]


def test_much_history_is_deleted_over_several_commits(drive, monkeypatch):
    monkeypatch.setattr(versions, "_DELETED_IN_A_COMMIT", 3)
    driver, sizes = drive(priced()), []
    for key in "abcdefghij":
        send(driver, "rates", (1, 10), key=key)
    for time_ms in (500, 501, 502):
        send(driver, "rates", (1, time_ms))
        sizes.append(history_size(driver))
    assert sizes == [7, 4, 3]


def test_more_history_does_not_claim_what_was_deleted(drive):
    driver = drive(priced(100))
    send(driver, "rates", ("a", 10), (None, 20), (None, 500))
    driver.restart(priced(1000).build())
    send(driver, "orders", (1, 15))
    assert driver.dropped == {"late": 1}


def test_a_table_that_gains_a_history_keeps_its_rows(drive):
    driver = drive(priced(None))
    send(driver, "rates", ("b", 50))
    driver.restart(priced().build())
    send(driver, "orders", (1, 50), (2, 40))
    assert (values(driver), driver.dropped) == ([[1, "b"], [2, None]], {"late": 1})
    send(driver, "rates", ("c", 60), ("a", 30))
    send(driver, "orders", (3, 40), (4, 55), (5, 60))
    assert values(driver) == [[3, "a"], [4, "b"], [5, "c"]]


def test_a_migration_converts_the_history_too(drive):
    driver = drive(priced(grace_ms=10))
    send(driver, "rates", (1, 10), (2, 20))
    send(driver, "orders", (7, 15))
    topology = priced(grace_ms=10).build().migrate("rates", lambda old: old * 100, version=1)
    driver.restart(topology.migrate("priced-waiting", lambda old: -old, version=1))
    send(driver, "orders", (8, 25))
    driver.close_windows()
    assert values(driver) == [[-7, 100], [8, 200]]


def test_max_ahead_frees_a_table_from_a_faulty_timestamp(drive):
    driver = drive(priced())
    send(driver, "rates", ("faulty", 10**15))
    driver.restart(priced(max_ahead=ms(1000)).build())
    send(driver, "rates", ("good", 10))
    send(driver, "orders", (1, 20))
    assert (values(driver), driver.kv_store("rates").get("k")) == ([[1, "good"]], "good")


@pytest.mark.parametrize(
    "step",
    [
        lambda table: table.map_values(str, name="stored"),
        lambda table: table.filter(bool, cache=True),
        lambda table: table.suppress(ms(0)),
    ],
)
def test_a_step_with_a_store_sees_only_the_latest_rows(builder, drive, step):
    step(builder.table("rates", history=ms(100))).to_stream().to("out")
    driver = drive(builder)
    send(driver, "rates", ("b", 20), ("a", 10), ("c", 30))
    assert values(driver) == ["b", "c"]


def test_a_backdated_change_stays_one_on_every_branch(builder, drive):
    rates = builder.table("rates", history=ms(100))
    rates.map_values(str.upper).suppress(ms(0)).to_stream().to("latest")
    rates.to_stream().to("out")
    driver = drive(builder)
    send(driver, "rates", ("b", 20), ("a", 10))
    assert (values(driver, "latest"), values(driver)) == (["B"], ["b", "a"])


def test_a_waiting_record_keeps_its_headers_through_a_restart(drive):
    driver = drive(priced(grace_ms=10))
    driver.send("orders", "k", 1, timestamp_ms=20, headers={"trace": "x"})
    driver.restart()
    send(driver, "rates", ("a", 15))
    send(driver, "orders", (2, 29))
    assert driver.read("out") == []
    send(driver, "orders", (3, 30))
    assert [(it.value, it.headers) for it in driver.read("out")] == [([1, "a"], (("trace", b"x"),))]


def test_a_record_without_a_key_does_not_wait(drive):
    driver = drive(priced(grace_ms=10))
    send(driver, "orders", (1, 20), key=None)
    assert triples(driver) == [(None, [1, None], 20)]


def test_a_waiting_record_is_joined_before_its_history_ends(drive):
    driver = drive(priced(grace_ms=10))
    send(driver, "rates", ("a", 10))
    send(driver, "orders", (1, 20))
    send(driver, "rates", ("b", 30), ("c", 5000), ("d", 5001))
    assert (values(driver), driver.dropped, history_size(driver)) == ([[1, "a"]], {}, 2)


def test_less_grace_lets_the_waiting_records_go(drive):
    driver = drive(priced(grace_ms=10))
    send(driver, "orders", (1, 20))
    driver.restart(priced(grace_ms=0).build())
    driver.commit()
    assert values(driver) == [[1, None]]


def repartitioned(name, grace_ms):
    """Both inputs of the join's task are topics that take their names from `name`."""
    builder = StreamsBuilder()
    rates, orders = (builder.stream(it).select_key(lambda _: "k") for it in ("rates", "orders"))
    table = rates.to_table(name=f"{name}-rates", history=ms(100))
    orders.left_join(table, both, name=name, grace=ms(grace_ms)).to("out")
    return builder


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda grace_ms: priced(grace_ms=grace_ms), priced),
        (lambda grace_ms: priced(grace_ms=grace_ms), lambda: priced(None)),
        (lambda grace_ms: repartitioned("priced", grace_ms), lambda: repartitioned("renamed", 10)),
    ],
)
def test_a_store_of_waiting_records_can_go_only_once_it_is_empty(drive, before, after):
    refused, emptied = drive(before(10)), drive(before(10))
    for driver in (refused, emptied):
        send(driver, "orders", (1, 20))
    with pytest.raises(StateError, match=r"'priced-waiting' has records .* grace=timedelta\(0\)"):
        refused.restart(after().build())
    emptied.restart(before(0).build())
    emptied.restart(after().build())
    assert values(emptied) == [[1, None]]


def joining(topic, grace_ms, step=lambda stream: stream):
    builder = StreamsBuilder()
    rates = builder.table("rates", name="rates", history=ms(100))
    grace = None if grace_ms is None else ms(grace_ms)
    step(builder.stream(topic)).left_join(rates, both, name="priced", grace=grace).to("out")
    return builder.build()


def test_an_input_that_was_given_up_does_not_keep_the_grace_from_going(drive):
    driver = drive(priced(grace_ms=10))
    send(driver, "rates", ("a", 10))
    send(driver, "orders", (1, 20))
    driver.restart(joining("new-orders", 0))
    driver.restart(joining("new-orders", None))
    assert values(driver) == [[1, "a"]]


def test_a_task_that_the_join_has_left_does_not_keep_the_grace_from_going(drive):
    driver = drive(priced(grace_ms=10))
    send(driver, "rates", ("a", 10))
    send(driver, "orders", (1, 20))
    for grace_ms in (0, None):
        driver.restart(joining("orders", grace_ms, lambda it: it.select_key(lambda _: "k")))
    assert values(driver) == [[1, "a"]]


def test_an_input_that_was_given_up_does_not_hide_waiting_records(drive):
    driver = drive(priced(grace_ms=0))
    send(driver, "orders", (1, 20))
    driver.restart(joining("new-orders", 10))
    send(driver, "new-orders", (2, 30))
    with pytest.raises(StateError, match="'priced-waiting' has records"):
        driver.restart(joining("new-orders", None))


def test_with_a_grace_of_zero_nothing_waits_for_a_watermark(builder, drive):
    orders = builder.stream(NakadiSource("orders", key="of"), timestamp=lambda order: order["at"])
    rates = builder.table("rates", history=ms(100))
    orders.left_join(rates, lambda order, _: order["at"], grace=ms(0)).to("out")
    driver = drive(builder)
    driver.hold("orders")
    for partition, at in enumerate((50, 10)):
        driver.publish("orders", [{"of": "k", "at": at}], partition=partition)
    driver.deliver("orders", 0)
    assert values(driver) == [50]


@pytest.mark.parametrize(("grace_ms", "last_wait_ms"), [(10, 119), (300, 319)])
def test_a_later_join_keeps_its_history_for_a_waiting_record(
    builder, drive, grace_ms, last_wait_ms
):
    rates = builder.table("rates", history=ms(1000))
    owners = builder.table("owners", history=ms(100))
    builder.stream("orders").join(rates, both, grace=ms(grace_ms)).join(owners, both).to("out")
    driver = drive(builder)
    send(driver, "rates", ("a", 10))
    send(driver, "owners", ("ada", 10))
    send(driver, "orders", (1, 20))
    send(driver, "owners", ("bob", 30), ("cy", last_wait_ms))
    assert values(driver) == []
    send(driver, "owners", ("di", 900))
    assert (values(driver), driver.dropped) == ([[[1, "a"], "ada"]], {})


def test_an_idle_stream_lets_its_records_go(drive):
    driver = drive(priced(grace_ms=10, advance_on_idle=ms(1000)))
    send(driver, "rates", ("a", 10), ("b", 30))
    send(driver, "orders", (1, 20))
    for _ in range(2):
        driver.advance_wall_clock(ms(1000))
    assert values(driver) == [[1, "a"]]


def test_a_failing_lookup_costs_only_its_own_record(drive):
    builder = StreamsBuilder(on_processing_error="skip")
    rates = builder.table("rates", history=ms(100)).map_values(lambda rate: 6 // rate)
    builder.stream("orders").join(rates, both, grace=ms(50)).to("out")
    driver = drive(builder)
    send(driver, "rates", (0, 10), (2, 20))
    send(driver, "orders", (1, 15), (2, 25), (3, 99))
    assert values(driver) == [[2, 3]]


def test_many_records_are_released_in_slices_and_in_order(drive, monkeypatch):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 2)
    driver = drive(priced(grace_ms=50))
    send(driver, "rates", ("a", 0), ("b", 12))
    send(driver, "orders", *((number, 10 + number // 3) for number in range(9)), (9, 900))
    assert values(driver) == [[number, "a" if number < 6 else "b"] for number in range(9)]


def some_events(rng, count, value):
    """Three partitions, each in order to within 10 ms, over far more time than the history."""
    events = []
    for partition in range(3):
        latest_ms = 100
        for _ in range(count):
            latest_ms += rng.randrange(60)
            event = {"id": len(events), "at": latest_ms - rng.randrange(11), "of": rng.choice("xy")}
            events.append((partition, event | {"value": value()}))
    return events


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("grace_ms", [None, 10])
@pytest.mark.parametrize("in_nakadi", ["rates orders", "orders", "rates", ""])
def test_a_backlog_in_any_order_joins_the_rows_of_its_time(
    drive, monkeypatch, in_nakadi, grace_ms, seed
):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 3)
    rng, builder = random.Random(seed), StreamsBuilder()
    by_time = {(it["of"], it["at"]): (at, it) for at, it in some_events(rng, 15, rng.random)}
    rates = [each for _, each in sorted(by_time.items(), key=lambda item: item[1][1]["id"])]
    backlog = {"rates": rates, "orders": some_events(rng, 15, int)}

    def rekeyed(topic):
        source = NakadiSource(topic, key="id") if topic in in_nakadi else topic
        stream = builder.stream(source, timestamp=lambda event: event["at"])
        return stream.select_key(lambda event: event["of"])

    table = rekeyed("rates").to_table(history=ms(20))
    grace = None if grace_ms is None else ms(grace_ms)
    joined = rekeyed("orders").left_join(
        table, lambda order, rate: [order["id"], rate and rate["value"]], grace=grace
    )
    joined.to("out")
    joined.group_by(lambda _: "all").windowed_by(
        Tumbling(ms(100), grace=ms(2000)), emit="final"
    ).count().to_stream().to("counts")
    driver = drive(builder, partitions=3)
    for topic, events in backlog.items():
        driver.hold(topic)
        for partition, event in events:
            if topic in in_nakadi:
                driver.publish(topic, [event], partition=partition)
            else:
                driver.send(topic, None, event, partition=partition)
    left = Counter((topic, at) for topic, events in backlog.items() for at, _ in events)
    while left := +left:
        place, count = rng.choice(sorted(left)), rng.choice([1, 5, 15])
        driver.deliver(*place, count)
        left[place] -= count
        if rng.random() < 0.2:
            driver.restart()
    driver.close_windows()

    def rate_of(order):
        earlier = [it for it in by_time if it[0] == order["of"] and it[1] <= order["at"]]
        return by_time[max(earlier)][1]["value"] if earlier else None

    assert sorted(values(driver)) == [[it["id"], rate_of(it)] for _, it in backlog["orders"]]
    assert (sum(count for _, count in pairs(driver, "counts")), driver.dropped) == (45, {})


def test_a_table_that_is_loaded_first_keeps_the_history_for_its_stream(builder, drive):
    timed = {"timestamp": lambda event: event["at"]}
    rates = builder.table(NakadiSource("rates", key="of"), history=ms(20), **timed)
    orders = builder.stream(NakadiSource("orders", key="of"), **timed)
    orders.join(rates, lambda order, rate: rate["at"]).to("out")
    driver = drive(builder)
    driver.hold("rates")
    driver.hold("orders")
    driver.publish("rates", [{"of": "k", "at": at} for at in range(0, 1000, 100)])
    driver.publish("orders", [{"of": "k", "at": at} for at in (150, 450, 950)])
    driver.deliver("rates")
    driver.restart()
    driver.deliver("orders")
    assert (values(driver), driver.dropped) == ([100, 400, 900], {})
    assert len(list(driver.window_store("rates-table-history").all())) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: b.table("t", history=5), "history"),
        (lambda b: b.table("t", history=ms(5), ttl=ms(9)), "a ttl would remove"),
        (lambda b: b.stream("s").to_table(history=ms(5), cache=True), "a cache would pass"),
        (lambda b: b.stream("s").group_by_key().count(history=ms(5)), "history"),
        (lambda b: b.stream("s").join(b.table("t"), both, grace=ms(1)), "give the table history="),
        (lambda b: b.stream("s").join(b.global_table("t"), both, grace=ms(1)), "has no history"),
        (
            lambda b: b.stream("s").join(
                b.stream("t"), both, window=JoinWindow(ms(1), grace=ms(0)), grace=ms(1)
            ),
            "have theirs in window",
        ),
        (
            lambda b: b.stream("s").join(b.table("t", history=ms(5)), both, grace=ms(6)),
            "give the table more history",
        ),
        (
            lambda b: b.stream("s").join(
                b.table("t", history=ms(5)).filter(bool, name="kept"), both, grace=ms(1)
            ),
            "the steps after it no store",
        ),
        (lambda b: b.stream("s").outer_join(b.table("t", history=ms(5)), both), "use left_join"),
    ],
)
def test_bad_use_is_refused_as_it_is_built(builder, build, message):
    with pytest.raises(TopologyError, match=message):
        build(builder)


def test_a_local_run_feeds_the_table_in_step_with_the_stream(command):
    command.write(
        "flow.py",
        """
        from datetime import timedelta
        from nakadipy.streams import StreamsBuilder

        builder = StreamsBuilder()
        short = timedelta(milliseconds=20)
        rates = builder.table("rates", timestamp=lambda rate: rate["at"], history=short)
        orders = builder.stream("orders", timestamp=lambda order: order["at"])
        orders.join(rates, lambda order, rate: rate["at"]).to("out")
        """,
    )
    for name, times in {"rates": range(0, 1000, 100), "orders": (150, 400, 950)}.items():
        command.write(name, "".join(json.dumps({"of": "k", "at": at}) + "\n" for at in times))
    feeds = "--local", "orders=orders", "--local", "rates=rates"
    process = command.run("streams", "run", "flow:builder", "--key", "of", *feeds)
    assert [json.loads(line)["value"] for line in process.out.splitlines()] == [100, 400, 900]
    assert "WARNING" not in process.err
