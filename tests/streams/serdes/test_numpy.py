"""numpy's scalars are written as the numbers, booleans and strings that they equal."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from nakadipy.bridge import NakadiSink
from nakadipy.streams import Avro, JsonSchema, ProcessingError
from tests.helpers.schemas import record

SCALARS = [
    (np.int8(-3), -3),
    (np.int64(7), 7),
    (np.uint64(2**64 - 1), 2**64 - 1),
    (np.float32(0.5), 0.5),
    (np.float64(0.1), 0.1),
    (np.True_, True),
    (np.str_("ada"), "ada"),
]


@pytest.mark.parametrize("serde", [None, "json"])
@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: {"all": [it]}], ids=["bare", "nested"])
@pytest.mark.parametrize(("scalar", "plain"), SCALARS, ids=repr)
def test_a_scalar_goes_to_a_sink_a_topic_and_a_store(
    builder, drive, logs, scalar, plain, wrap, serde
):
    stream = builder.stream("in").map_values(lambda _: wrap(scalar))
    stream.to("direct", value_serde=serde)
    stream.repartition(value_serde=serde).to("through")
    stream.to_table(name="rows", value_serde=serde)
    driver = drive(builder)
    driver.send("in", "a", 1)
    found = [driver.read(topic)[0].value for topic in ("direct", "through")]
    assert repr([*found, driver.kv_store("rows").get("a")]) == repr([wrap(plain)] * 3)
    assert logs.problems == []


@dataclass
class Total:
    sum: float = 0.0


class Mean(NamedTuple):
    n: int = 0
    sum: float = 0.0


@pytest.mark.parametrize(
    ("initial", "add", "expected"),
    [
        (float, lambda n, total: total + np.float32(n), 3.0),
        (np.int64, lambda n, total: total + np.int64(n), 3),
        (lambda: {"n": np.int64(0)}, lambda n, total: {"n": total["n"] + np.int64(n)}, {"n": 3}),
        (lambda: (0, 0.0), lambda n, total: (total[0] + np.int64(1), np.float64(n)), (2, 2.0)),
        (Mean, lambda n, it: Mean(it.n + np.int64(1), it.sum + np.float32(n)), Mean(2, 3.0)),
        (lambda: Mean(np.int64(0)), lambda n, it: Mean(it.n + 1, np.float64(n)), Mean(2, 2.0)),
        (Total, lambda n, total: Total(total.sum + np.float64(n)), Total(3.0)),
        (lambda: Total(np.float64(0)), lambda n, _: Total(np.int64(n)), Total(2.0)),
    ],
)
def test_an_aggregate_may_compute_with_numpy(builder, drive, logs, initial, add, expected):
    builder.stream("in").group_by_key().aggregate(lambda: initial(), add, name="totals")
    driver = drive(builder)
    for number in (1, 2):
        driver.send("in", "a", number)
    assert repr(driver.kv_store("totals").get("a")) == repr(expected)
    assert logs.problems == []


@pytest.mark.parametrize("make", [Mean, lambda *parts: parts], ids=["named", "plain"])
def test_a_tuple_that_starts_with_numpy_is_stored_as_json_as_before(builder, drive, make):
    groups = builder.stream("in").group_by_key()
    groups.aggregate(lambda: make(np.int64(0), 0.0), lambda n, _: make(n, 0.5), name="totals")
    driver = drive(builder)
    driver.send("in", "a", 1)
    assert b"[1,0.5]" in driver.read_raw("totals-changelog")[0].value


def test_a_key_equals_its_plain_twin(builder, drive, logs):
    keys = [{np.str_("id"): np.int64(7)}, {"id": 7}]
    groups = builder.stream("in").group_by(lambda at: keys[at], key_serde="json")
    groups.count().to_stream().to("out")
    driver = drive(builder, partitions=3)
    for at in (0, 1):
        driver.send("in", "a", at)
    assert [(it.key, it.value) for it in driver.read("out")] == [({"id": 7}, 1), ({"id": 7}, 2)]
    assert logs.problems == []


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: {"part": it}], ids=["bare", "nested"])
@pytest.mark.parametrize(
    "value",
    [
        *(np.float64("nan"), np.float32("inf"), np.timedelta64(5, "ns"), np.datetime64(5, "ns")),
        *(np.complex64(1), np.array([1, 2]), {np.int64(1): 1}),
    ],
    ids=repr,
)
def test_a_store_refuses_what_would_not_come_back(builder, drive, value, wrap):
    builder.stream("in").map_values(lambda _: wrap(value)).to_table(name="rows")
    with pytest.raises(ProcessingError, match="cannot be written to store 'rows'"):
        drive(builder).send("in", "a", 1)


def test_a_nakadi_sink_and_the_schema_serdes_take_them(builder, drive):
    stream = builder.stream("in").map_values(lambda n: {"n": np.int64(n), "ok": np.True_})
    stream.to(NakadiSink("counted"))
    stream.to("avro", value_serde=Avro(record("Count", n="long", ok="boolean")))
    stream.to("json", value_serde=JsonSchema({"properties": {"n": {"type": "integer"}}}))
    driver = drive(builder)
    driver.send("in", "a", 7)
    written = [json.dumps(driver.read(topic)[0].value) for topic in ("counted", "avro", "json")]
    assert written == ['{"n": 7, "ok": true}'] * 3
