"""The times that `timestamp=` and a `NakadiSource` give records, deletions included."""

import pytest

from nakadipy.bridge import NakadiSource
from nakadipy.streams import DeserializationError, StreamsBuilder
from tests.helpers.streams import ms, pairs, triples

TABLES = {
    "table": lambda b, at: b.table("rows", name="rows", timestamp=at),
    "global table": lambda b, at: b.global_table("rows", name="rows", timestamp=at),
    "to_table": lambda b, at: b.stream("rows", timestamp=at).to_table(name="rows"),
}


def at(row):
    return row["at"]


@pytest.mark.parametrize("function", [at, lambda row: row and row["at"]], ids=["plain", "guarded"])
@pytest.mark.parametrize("kind", TABLES)
def test_a_deletion_deletes_whatever_the_function_makes_of_it(builder, drive, kind, function):
    TABLES[kind](builder, function)
    driver = drive(builder)
    for key, row in [("c", None), ("a", {"at": 5}), ("b", {"at": 6}), ("a", None)]:
        driver.send("rows", key, row)
    assert (dict(driver.kv_store("rows").all()), driver.dropped) == ({"b": {"at": 6}}, {})


@pytest.mark.parametrize(
    ("row_in_kafka_ms", "deletion_in_kafka_ms", "expected_ms"),
    [(100, 130, 130), (9000, 9030, 130), (0, 130, 130), (9000, 8000, 100)],
    ids=["live", "backfill", "row ahead of Kafka", "out of order"],
)
def test_it_is_as_much_later_than_the_previous_row_as_in_kafka(
    builder, drive, row_in_kafka_ms, deletion_in_kafka_ms, expected_ms
):
    builder.table("rows", timestamp=at).to_stream().to("out")
    driver = drive(builder)
    driver.send("rows", "a", {"at": 100}, timestamp_ms=row_in_kafka_ms)
    driver.send("rows", "a", None, timestamp_ms=deletion_in_kafka_ms)
    assert triples(driver) == [("a", {"at": 100}, 100), ("a", None, expected_ms)]


def test_after_a_restart_it_has_the_tasks_time_and_expires_no_other_row(builder, drive):
    builder.table("rows", name="rows", timestamp=at, ttl=ms(50)).to_stream().to("out")
    driver = drive(builder)
    for key in "ab":
        driver.send("rows", key, {"at": 100}, timestamp_ms=9000)
    driver.restart()
    driver.send("rows", "a", None, timestamp_ms=9999)
    assert triples(driver)[2:] == [("a", None, 100)]
    assert dict(driver.kv_store("rows").all()) == {"b": {"at": 100}}


def test_max_ahead_never_costs_a_deletion(drive):
    builder = StreamsBuilder(max_ahead=ms(200), on_deserialization_error="skip")
    builder.table("rows", timestamp=at).to_stream().to("out")
    (driver := drive(builder)).send("rows", "a", {"at": 100})
    driver.send("rows", "a", None, timestamp_ms=9000)
    assert triples(driver)[1:] == [("a", None, 200)]


def test_a_function_that_has_a_time_for_a_deletion_is_heeded(builder, drive):
    builder.table("rows", timestamp=lambda key, _: int(key)).to_stream().to("out")
    (driver := drive(builder)).send("rows", "7", None)
    assert triples(driver) == [("7", None, 7)]


def test_a_stream_and_a_row_without_a_time_are_treated_as_ever(builder, drive):
    builder.stream("in", timestamp=lambda row: row and row["at"]).to("out")
    builder.table("rows", timestamp=at)
    (driver := drive(builder)).send("in", "a", None)
    assert (pairs(driver), driver.dropped) == ([], {"no_timestamp": 1})
    with pytest.raises(DeserializationError, match="KeyError"):
        driver.send("rows", "a", {})


@pytest.mark.parametrize(
    "text",
    [
        "1970-01-01T00:00:59.999999999Z",
        "1970-01-01t00:00:59.9999995z",
        "1970-01-01T01:00:59.999+01:00",
    ],
)
@pytest.mark.parametrize(
    "read",
    [
        lambda b: b.stream(NakadiSource("in")),
        lambda b: b.stream(NakadiSource("in", key=lambda event: "k")),
        lambda b: b.stream(NakadiSource("in"), timestamp=lambda e: e["metadata"]["occurred_at"]),
    ],
    ids=["plain", "key function", "timestamp function"],
)
def test_every_way_to_a_time_cuts_nanoseconds_off_and_takes_lower_case(builder, drive, read, text):
    read(builder).to("out")
    (driver := drive(builder)).publish("in", [{"metadata": {"eid": "1", "occurred_at": text}}])
    assert [record.timestamp_ms for record in driver.read("out")] == [59_999]


def test_a_deletion_reaches_a_table_behind_a_repartition(builder, drive):
    builder.stream("rows", timestamp=lambda row: row["at"]).repartition().to_table(name="rows")
    driver = drive(builder)
    for key, row in [("a", {"at": 5}), ("b", {"at": 6}), ("a", None)]:
        driver.send("rows", key, row)
    assert dict(driver.kv_store("rows").all()) == {"b": {"at": 6}}
