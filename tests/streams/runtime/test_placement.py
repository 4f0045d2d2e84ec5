"""Keys that different partitioners have placed."""

import zlib

import pytest

from nakadipy.streams import JoinWindow
from tests.helpers.streams import ms

WARNING = "equal keys lie on different partitions, so joins and aggregates miss records"
KEYS = [f"key-{number}" for number in range(100)]


def java(key):
    return None


def librdkafka(key):
    return zlib.crc32(key.encode()) % 4


def own(key):
    return int(key.rpartition("-")[2]) % 4


def write(driver, topic, place, keys=KEYS):
    for key in keys:
        driver.send(topic, key, key, partition=place(key), timestamp_ms=1)


def look_up(builder):
    builder.stream("left").join(builder.table("right"), max).to("out")


def join_streams(builder):
    window = JoinWindow(ms(5), grace=ms(0))
    builder.stream("left").join(builder.stream("right"), max, window=window)


def join_tables(builder):
    builder.table("left").join(builder.table("right"), max)


def count_merged(builder):
    builder.stream("left").merge(builder.stream("right")).group_by_key().count()


def rekey(builder):
    builder.stream("left").select_key(str).join(builder.table("right"), max)


def join_by_foreign_key(builder):
    builder.table("left").join(builder.table("right"), max, foreign_key=str)


def look_up_globally(builder):
    builder.stream("left").join(builder.global_table("right"), max)


def count_apart(builder):
    for topic in ("left", "right"):
        builder.stream(topic).group_by_key().count()


def merge_only(builder):
    builder.stream("left").merge(builder.stream("right")).to("out")


def repartition_both(builder):
    table = builder.stream("right").repartition().to_table()
    builder.stream("left").repartition().join(table, max).to("out")


MEETINGS = [look_up, join_streams, join_tables, count_merged]


@pytest.mark.parametrize("steps", [*MEETINGS, rekey, join_by_foreign_key])
@pytest.mark.parametrize("place", [librdkafka, own])
def test_topics_that_do_not_line_up_get_one_warning(builder, drive, logs, steps, place):
    steps(builder)
    driver = drive(builder, partitions=4)
    write(driver, "right", place)
    write(driver, "left", java)
    (line,) = logs.saying(WARNING)
    assert "right" in line["partitioners"]
    assert "partitioner=murmur2_random" in line["advice"]


def test_the_hashes_are_named_although_no_key_was_seen_twice(builder, drive, logs):
    look_up(builder)
    driver = drive(builder, partitions=4)
    write(driver, "right", librdkafka, KEYS[:50])
    write(driver, "left", java, KEYS[50:])
    (line,) = logs.saying(WARNING)
    assert line["partitioners"]["right"] == "librdkafka's default (crc32)"
    assert "murmur2" in line["partitioners"]["left"]


def test_a_second_producer_that_comes_later_is_noticed(builder, drive, logs):
    builder.stream("left").group_by_key().count()
    driver = drive(builder, partitions=4)
    write(driver, "left", java, KEYS * 6)
    assert logs.saying(WARNING) == []
    write(driver, "left", librdkafka, KEYS * 80)
    assert len(logs.saying(WARNING)) == 1


@pytest.mark.parametrize("steps", MEETINGS)
@pytest.mark.parametrize("place", [java, librdkafka, own])
def test_any_partitioner_will_do_if_both_sides_have_it(builder, drive, logs, steps, place):
    steps(builder)
    driver = drive(builder, partitions=4)
    write(driver, "right", place)
    write(driver, "left", place)
    assert logs.saying(WARNING) == []


@pytest.mark.parametrize(
    "steps",
    [look_up_globally, count_apart, merge_only, repartition_both, rekey, join_by_foreign_key],
)
def test_nothing_is_said_where_placement_does_not_matter(builder, drive, logs, steps):
    steps(builder)
    driver = drive(builder, partitions=4)
    write(driver, "right", java)
    write(driver, "left", librdkafka)
    assert logs.saying(WARNING) == []


def test_the_advice_makes_every_record_match(builder, drive):
    repartition_both(builder)
    driver = drive(builder, partitions=4)
    write(driver, "right", librdkafka)
    write(driver, "left", java)
    assert len(driver.read("out")) == 100
