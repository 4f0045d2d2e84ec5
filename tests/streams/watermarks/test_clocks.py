"""What holds a clock or a lookup back, and what does not."""

import pytest

from nakadipy.bridge import NakadiSource
from nakadipy.streams import StreamsBuilder, TopologyError, Tumbling, Windowed
from tests.helpers.streams import ms, pairs, values

TENS = Tumbling(ms(10), grace=ms(0))


def tens(source=None, **options):
    builder = StreamsBuilder(**options)
    events = builder.stream(source or NakadiSource("in"), timestamp=lambda event: event["at"])
    counts = events.group_by(lambda event: "all").windowed_by(TENS, emit="final").count()
    counts.to_stream().to("out")
    return builder


def at(*times):
    return [{"at": time} for time in times]


def starts(driver):
    return [(window.start_ms, count) for window, count in pairs(driver)]


def test_a_clock_follows_the_slowest_partition_that_is_behind(drive):
    driver = drive(tens())
    driver.hold("in")
    for partition in range(2):
        driver.publish("in", at(1, 11, 21, 31), partition=partition)
    driver.deliver("in", 0)
    assert starts(driver) == []
    driver.deliver("in", 1, count=2)
    assert starts(driver) == [(0, 2)]
    driver.deliver("in", 1)
    assert (starts(driver), driver.dropped) == ([(10, 2), (20, 2)], {})


def test_a_quiet_partition_holds_nothing_back(drive):
    driver = drive(tens())
    driver.hold("in")
    driver.publish("in", at(1, 11, 21, 31), partition=0)
    driver.publish("in", at(2), partition=1)
    driver.deliver("in", 1)
    driver.deliver("in", 0, count=3)
    assert starts(driver) == [(0, 2), (10, 1)]


def test_a_record_is_still_late_within_its_own_partition(drive):
    driver = drive(tens())
    driver.hold("in")
    driver.publish("in", at(1, 11, 2))
    for _ in range(3):
        driver.deliver("in", 0, count=1)
    assert (starts(driver), driver.dropped) == ([(0, 1)], {"late": 1})


def test_the_end_of_a_hold_brings_live_traffic_back(drive):
    driver = drive(tens())
    driver.hold("in")
    driver.publish("in", at(1, 11), partition=0)
    driver.publish("in", at(2), partition=1)
    driver.deliver("in")
    driver.publish("in", at(21))
    assert (starts(driver), driver.dropped) == ([(0, 2), (10, 1)], {})


@pytest.mark.parametrize(("watermarks", "dropped"), [(None, {"late": 1}), (True, {})])
def test_on_kafka_alone_they_must_be_asked_for(drive, watermarks, dropped):
    driver = drive(tens("in", watermarks=watermarks), partitions=2)
    driver.hold("in")
    for partition, time in [(0, 11), (1, 1)]:
        driver.send("in", None, {"at": time}, partition=partition)
    driver.deliver("in")
    assert driver.dropped == dropped


def test_an_idle_input_moves_no_clock_past_a_backlog(drive):
    driver = drive(tens(advance_on_idle=ms(5)))
    driver.hold("in")
    driver.publish("in", at(1), partition=0)
    driver.publish("in", at(2), partition=1)
    driver.deliver("in", 0)
    for _ in range(3):
        driver.advance_wall_clock(ms(100))
    assert pairs(driver) == []
    driver.deliver("in", 1)
    driver.advance_wall_clock(ms(100))
    assert (pairs(driver), driver.dropped) == ([(Windowed("all", 0, 10), 2)], {})


@pytest.mark.parametrize(
    "table",
    [
        lambda builder, rows: builder.table(rows),
        lambda builder, rows: builder.global_table(rows),
        lambda builder, rows: builder.table(rows).map_values(dict).filter(bool),
        lambda builder, rows: builder.stream(rows).select_key(lambda row: row["id"]).to_table(),
        lambda builder, rows: builder.stream(rows).group_by_key().reduce(max, cache=True),
    ],
    ids=["table", "global", "derived", "rekeyed", "aggregate"],
)
@pytest.mark.parametrize("orders", ["orders", NakadiSource("orders", key="id")])
def test_a_table_is_loaded_before_it_is_joined(builder, drive, table, orders):
    rows = table(builder, NakadiSource("rows", key="id"))
    builder.stream(orders).left_join(rows, lambda order, row: row).to("out")
    driver = drive(builder, partitions=2, wall_clock_ms=5000)
    driver.hold("rows")
    for partition, name in enumerate("ab"):
        driver.publish("rows", [{"id": name}], partition=partition)
    for name in "abc":
        driver.send("orders", name, {"id": name}, timestamp_ms=1)
    driver.deliver("rows", 0)
    driver.restart()
    assert values(driver) == []
    driver.deliver("rows", 1)
    assert dict(pairs(driver)) == {"a": {"id": "a"}, "b": {"id": "b"}, "c": None}


def test_two_topics_that_are_in_order_are_still_merged_by_time(drive):
    builder = StreamsBuilder(watermarks=True)
    builder.stream("orders").left_join(builder.table("prices"), lambda _, price: price).to("out")
    driver = drive(builder)
    for topic in ("orders", "prices"):
        driver.hold(topic)
    for time_ms, price in [(10, 5), (30, 7), (50, None)]:
        driver.send("prices", "pen", price, timestamp_ms=time_ms)
        driver.send("orders", "pen", 1, timestamp_ms=time_ms + 10)
    for topic in ("prices", "orders"):
        driver.deliver(topic)
    assert values(driver) == [5, 7, None]


def test_a_table_that_is_made_from_the_stream_does_not_block_it(builder, drive):
    orders = builder.stream(NakadiSource("orders", key="id"))
    counts = orders.group_by(lambda order: order["id"]).count()
    orders.left_join(counts, lambda order, count: order["id"]).to("out")
    driver = drive(builder)
    driver.hold("orders")
    driver.publish("orders", [{"id": "a"}, {"id": "b"}])
    driver.deliver("orders", 0, count=1)
    assert values(driver) == ["a"]


def test_nor_is_it_loaded_first_behind_a_repartition(builder, drive):
    orders = builder.stream(NakadiSource("orders"))
    counts = orders.group_by(lambda order: "ada").count()
    orders.select_key(lambda order: "ada").left_join(counts, lambda _, count: count).to("out")
    driver = drive(builder)
    driver.hold("orders")
    driver.publish(
        "orders", [{"metadata": {"occurred_at": f"202{n}-01-01T00:00:00Z"}} for n in "123"]
    )
    driver.deliver("orders")
    assert values(driver) == [1, 2, 3]


def test_a_stream_that_waits_for_one_table_is_not_overtaken_by_another(builder, drive):
    priced = builder.stream("orders").join(builder.table("prices"), lambda _, price: price)
    priced.left_join(builder.table(NakadiSource("rows", key="id")), lambda it, _: it).to("out")
    driver = drive(builder)
    driver.hold("rows")
    driver.publish("rows", [{"id": "pen"}])
    for price in (10, 20, 30):
        driver.send("prices", "pen", price, timestamp_ms=price)
        driver.send("orders", "pen", 1, timestamp_ms=price + 1)
    driver.deliver("rows")
    assert values(driver) == [10, 20, 30]


def test_wrong_use_is_refused(drive):
    driver = drive(tens())
    with pytest.raises(TopologyError, match="input topic"):
        driver.hold("out")
    with pytest.raises(ValueError, match="call hold"):
        driver.deliver("in")
    driver.hold("in")
    with pytest.raises(ValueError, match="count needs a partition"):
        driver.deliver("in", count=1)
    with pytest.raises(TopologyError, match="True or False"):
        StreamsBuilder(watermarks="off")
