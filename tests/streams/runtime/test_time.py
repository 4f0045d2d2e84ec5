from datetime import UTC, datetime

import pytest

from nakadipy.streams import (
    DeserializationError,
    Hopping,
    JoinWindow,
    Session,
    Sliding,
    StateError,
    StreamsBuilder,
    Tumbling,
    Windowed,
)
from tests.helpers.streams import ms, pairs, triples, values

TENS = Tumbling(ms(10), grace=ms(5))


def finals(window, how="emit", **options):
    builder = StreamsBuilder(**options)
    grouped = builder.stream("in").group_by_key()
    if how == "emit":
        counts = grouped.windowed_by(window, emit="final").count()
    else:
        counts = grouped.windowed_by(window).count().suppress()
    counts.to_stream().to("out")
    return builder


@pytest.mark.parametrize(
    "time", [1500, "1970-01-01T01:00:01.5+01:00", datetime.fromtimestamp(1.5, UTC)]
)
def test_a_timestamp_function_may_give_any_usual_form(builder, drive, time):
    builder.stream("in", timestamp=lambda value: time).to("out")
    driver = drive(builder)
    driver.send("in", "k", 1)
    assert triples(driver) == [("k", 1, 1500)]


@pytest.mark.parametrize("time", [1.5, "1970-01-01T00:00:00", "soon", 2**63])
def test_a_timestamp_that_could_be_misread_is_refused(builder, drive, time):
    builder.stream("in", timestamp=lambda value: time)
    with pytest.raises(DeserializationError):
        drive(builder).send("in", "k", 1)


def test_a_record_that_its_timestamp_function_disowns_is_dropped(builder, drive):
    builder.stream("in", timestamp=lambda value: value).to("out")
    driver = drive(builder)
    for value in (None, -5, 0):
        driver.send("in", "k", value)
    assert (values(driver), driver.dropped) == ([0], {"no_timestamp": 2})


def test_of_two_records_with_one_time_the_tables_goes_first(builder, drive):
    orders, prices = builder.stream("orders"), builder.table("prices")
    orders.left_join(prices, lambda order, price: price).to("out")
    both = builder.stream("in")
    both.to("orders")
    both.to("prices")
    driver = drive(builder)
    driver.send("in", "k", 5)
    assert values(driver) == [5]


def test_a_closed_window_stays_closed_after_a_restart(builder, drive):
    builder.stream("in").group_by_key().windowed_by(TENS).count().to_stream().to("out")
    driver = drive(builder)
    driver.send("in", "k", 1, timestamp_ms=15)
    driver.restart()
    driver.send("in", "k", 1, timestamp_ms=9)
    assert (pairs(driver), driver.dropped) == ([(Windowed("k", 10, 20), 1)], {"late": 1})


@pytest.mark.parametrize("how", ["emit", "suppress"])
@pytest.mark.parametrize(
    ("window", "closes_at", "result"),
    [
        (TENS, 115, Windowed("a", 100, 110)),
        (Hopping(ms(10), ms(10), grace=ms(0)), 110, Windowed("a", 100, 110)),
        (Sliding(ms(10), grace=ms(5)), 106, Windowed("a", 90, 100)),
        (Session(ms(10), grace=ms(5)), 116, Windowed("a", 100, 100)),
    ],
)
@pytest.mark.parametrize("jump", [0, 10**12])
def test_a_final_result_comes_once_and_only_when_nothing_can_change_it(
    drive, how, window, closes_at, result, jump
):
    driver = drive(finals(window, how))
    driver.send("in", "a", 1, timestamp_ms=100)
    driver.send("in", "b", 1, timestamp_ms=closes_at - 1)
    driver.restart()
    assert pairs(driver) == []
    driver.send("in", "b", 1, timestamp_ms=closes_at + jump)
    driver.restart()
    driver.send("in", "a", 1, timestamp_ms=0)
    driver.close_windows()
    assert [pair for pair in pairs(driver) if pair[0].key == "a"] == [(result, 1)]


@pytest.mark.parametrize("how", ["emit", "suppress"])
def test_the_last_window_closes_on_an_idle_input_only_if_asked(drive, how):
    patient, eager = drive(finals(TENS, how)), drive(finals(TENS, how, advance_on_idle=ms(8)))
    seen = []
    for driver in (patient, eager):
        driver.send("in", "k", 1, timestamp_ms=3)
        for step in (11, 1):
            driver.advance_wall_clock(ms(step))
            seen.append(values(driver))
    assert seen == [[], [], [], [1]]


def test_a_pause_shorter_than_the_idle_time_moves_no_clock(drive):
    driver = drive(finals(TENS, advance_on_idle=ms(1000)))
    for _ in range(3):
        driver.send("in", "k", 1, timestamp_ms=3)
        driver.advance_wall_clock(ms(999))
    driver.advance_wall_clock(ms(1))
    assert (values(driver), driver.dropped) == ([3], {})


def test_an_idle_input_releases_a_record_without_a_match(drive):
    builder = StreamsBuilder(advance_on_idle=ms(1))
    window = JoinWindow(ms(10), grace=ms(0))
    builder.stream("a").left_join(builder.stream("b"), lambda a, b: [a, b], window=window).to("out")
    driver = drive(builder)
    driver.send("a", "k", 1, timestamp_ms=100)
    driver.advance_wall_clock(ms(10))
    assert triples(driver) == []
    driver.advance_wall_clock(ms(1))
    assert triples(driver) == [("k", [1, None], 100)]


def test_closing_the_windows_goes_through_every_stage(builder, drive):
    counts = builder.stream("in").group_by_key().windowed_by(TENS, emit="final").count().to_stream()
    wide = counts.group_by(lambda value: "all").windowed_by(
        Tumbling(ms(100), grace=ms(0)), emit="final"
    )
    wide.reduce(lambda a, b: a + b).to_stream().to("out")
    driver = drive(builder, partitions=3)
    for key in "abcde":
        driver.send("in", key, 1, timestamp_ms=3)
    driver.close_windows()
    assert pairs(driver) == [(Windowed("all", 0, 100), 5)]


@pytest.mark.parametrize(
    "changed", [finals(Tumbling(ms(20), grace=ms(5))), finals(Hopping(ms(10), ms(5), grace=ms(0)))]
)
def test_a_restart_with_other_windows_is_refused(drive, changed):
    driver = drive(finals(TENS))
    driver.send("in", "k", 1)
    with pytest.raises(StateError, match="new name"):
        driver.restart(changed.build())
