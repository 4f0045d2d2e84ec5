"""What goes through a store or an internal topic comes back as it was, or is refused."""

import json
import math
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import msgspec
import pydantic
import pytest

from nakadipy.streams import Exact, ProcessingError, Session, StreamsBuilder, Tumbling
from nakadipy.streams import transducers as xf
from tests.helpers.shapes import Seasonal
from tests.helpers.streams import ms, values

CHANGED = "a value does not come back as it was written"


class Size(StrEnum):
    SMALL = "s"
    LARGE = "l"


class Level(IntEnum):
    LOW = 1


class Span(NamedTuple):
    low: int
    high: int


class Tags(list):
    pass


@dataclass
class Basket:
    items: dict[str, int] = field(default_factory=Counter)


class FrozenBasket(msgspec.Struct, frozen=True):
    items: dict[str, int] = msgspec.field(default_factory=Counter)


class ModelBasket(pydantic.BaseModel):
    items: dict[str, int] = pydantic.Field(default_factory=Counter)


@dataclass
class Box:
    content: Any = field(default=None, compare=False)
    at: datetime | None = None
    total: float = 0
    counts: dict[str, int] = field(default_factory=dict)

    @cached_property
    def double(self):
        return 2 * self.total


class OwnJson:
    def serialize(self, value):
        return json.dumps(value).encode()

    def deserialize(self, data):
        return json.loads(data)


def empty_order():
    return {"orders": 0, "items": Counter()}


def add_socks(value, order):
    (order["items"] if isinstance(order, dict) else order.items).update({"socks": 2})
    return order


def send(driver, count):
    for number in range(count):
        driver.send("in", "k", number, timestamp_ms=number)


def test_a_counter_in_an_aggregate_counts_and_is_stored_as_plain_json(builder, drive):
    grouped = builder.stream("in").group_by_key()
    grouped.aggregate(empty_order, add_socks, name="s").to_stream().to("out")
    driver = drive(builder)
    send(driver, 2)
    driver.restart()
    send(driver, 1)
    assert values(driver)[-1] == {"orders": 0, "items": {"socks": 6}}
    assert driver.read_raw("s-changelog")[-1].value[9:] == b'{"orders":0,"items":{"socks":6}}'


@pytest.mark.parametrize("kind", [Basket, FrozenBasket, ModelBasket])
def test_a_counter_in_a_field_that_is_declared_as_a_dict_counts(builder, drive, kind):
    builder.stream("in").group_by_key().aggregate(kind, add_socks, name="s")
    send(driver := drive(builder), 3)
    assert driver.kv_store("s").get("k").items == {"socks": 6}


def test_a_counter_stays_one_in_sessions_and_through_suppress_and_a_topic(builder, drive):
    sessions = builder.stream("in").group_by_key().windowed_by(Session(ms(5), grace=ms(0)))
    orders = sessions.aggregate(
        empty_order, add_socks, lambda one, other: {"items": one["items"] + other["items"]}
    )
    closed = orders.suppress().to_stream().repartition()
    closed.map_values(lambda order: order["items"].most_common(1)).to("out")
    send(driver := drive(builder), 3)
    driver.close_windows()
    assert values(driver) == [[["socks", 6]]]


def tree():
    return defaultdict(tree)


def grow(value, root):
    root["a"][str(value)]["leaf"]
    return root


def count_by_parity(value, state):
    state["by"][str(value % 2)].update(["seen"])
    return state


def keep_recent(value, state):
    recent = state.counts if isinstance(state, Box) else state[0]
    recent[str(value)] = value
    recent.move_to_end("0")
    return state


def remember_order(value, box):
    box.counts[str(9 - value)] = len(box.counts)
    return box


@pytest.mark.parametrize(
    ("initial", "add"),
    [
        (tree, grow),
        (lambda: {"by": defaultdict(Counter)}, count_by_parity),
        (lambda: [OrderedDict()], keep_recent),
        (lambda: Box(total=0.0, counts=OrderedDict()), keep_recent),
        (lambda: {"seen": ()}, lambda value, state: {"seen": state["seen"] + (value,)}),
        (lambda: {"span": Span(0, 0)}, lambda v, state: {"span": state["span"]._replace(high=v)}),
        (lambda: {"size": Size.SMALL}, lambda value, state: {"size": Size.LARGE}),
        (lambda: {"items": Counter()}, lambda value, state: {"items": None}),
        (lambda: Box(total=0.0), remember_order),
    ],
)
def test_an_aggregate_is_what_the_same_fold_gives_in_memory(builder, drive, logs, initial, add):
    builder.stream("in").group_by_key().aggregate(initial, add, name="s")
    send(driver := drive(builder), 4)
    expected = initial()
    for number in range(4):
        expected = add(number, expected)
    assert repr(driver.kv_store("s").get("k")) == repr(expected)
    assert logs.saying(CHANGED) == []


def with_extra():
    box = Box()
    box.undeclared = 1
    return box


def through_store(stream, serde):
    stream.to_table(name="s", value_serde=serde)


def through_topic(stream, serde):
    stream.repartition(name="s", value_serde=serde)


@pytest.mark.parametrize("way", [through_store, through_topic])
@pytest.mark.parametrize(
    ("value", "serde", "named"),
    [
        ({"a": [Counter(a=1)]}, None, "Counter"),
        ({"a": defaultdict(int)}, None, "defaultdict"),
        ([OrderedDict()], None, "OrderedDict"),
        ([Tags()], None, "Tags"),
        ([Size.SMALL], None, "Size"),
        ({Size.SMALL: 1}, None, "Size"),
        ((Level.LOW,), None, "Level"),
        ({"a": math.inf}, None, "float"),
        (math.nan, None, "float"),
        ({"a": Counter()}, "json", "Counter"),
        ({7: 1}, "json", "int key"),
        ([{1}], "json", "set"),
        ([Decimal(1)], "json", "Decimal"),
        (2**53 + 1, "double", "int"),
        (Decimal("0.1"), "double", "Decimal"),
        (Box(counts=Counter()), Box, "Counter in `counts`"),
        (Box(content={1}), Box, "set in `content`"),
        (Box(at=datetime(2024, 1, 1, tzinfo=Seasonal())), Box, "`at` would lose its time zone"),
        (with_extra(), Box, "`undeclared` would be lost"),
        (with_extra(), Exact(Box), "would come back changed"),
        ({"a": Counter()}, OwnJson(), "Counter"),
        ({7: 1}, OwnJson(), "int key"),
    ],
)
def test_a_value_that_would_change_is_refused(builder, drive, way, value, serde, named):
    way(builder.stream("in").map_values(lambda _: value), serde)
    with pytest.raises(ProcessingError, match=f"(store|topic) 's.*{named}.*value_serde that fits"):
        send(drive(builder), 1)


@pytest.mark.parametrize(
    "step",
    [
        lambda table: table.suppress(ms(5)),
        lambda table: table.group_by(lambda value: ("all", value), value_serde="json").count(),
    ],
)
def test_a_table_s_changes_are_checked_too(builder, drive, step):
    step(builder.table("in").map_values(lambda _: [Counter()], value_serde="json"))
    with pytest.raises(ProcessingError, match="Counter"):
        send(drive(builder), 1)


def with_cache():
    box = Box(total=1.0)
    assert box.double == 2
    return box


@pytest.mark.parametrize(
    ("value", "serde", "back", "warnings"),
    [
        (Box(total=1), Box, Box(total=1.0), 0),
        (with_cache(), Box, Box(total=1.0), 0),
        ({"total": 1.0}, Box, Box(total=1.0), 0),
        (
            Box(at=datetime(2024, 1, 1, tzinfo=UTC)),
            Box,
            Box(at=datetime(2024, 1, 1, tzinfo=UTC)),
            0,
        ),
        (1, "double", 1.0, 0),
        (0.1, "float", pytest.approx(0.1), 0),
        (True, "long", 1, 1),
        ({"total": 1, "other": 2}, TypedDict("Total", {"total": int}), {"total": 1}, 1),
        (Size.SMALL, "string", "s", 1),
        ({"pair": (1, 2)}, None, {"pair": [1, 2]}, 1),
        (Basket({}), "json", {"items": {}}, 1),
    ],
)
def test_a_conversion_that_was_asked_for_goes_on(
    builder, drive, logs, value, serde, back, warnings
):
    through_store(builder.stream("in").map_values(lambda _: value), serde)
    send(driver := drive(builder), 3)
    assert driver.kv_store("s").get("k") == back
    assert [line["where"] for line in logs.saying(CHANGED)] == ["store 's'"] * warnings


def test_a_key_that_changes_still_groups_and_is_reported(builder, drive, logs):
    builder.stream("in").group_by(lambda _: [Decimal(1)], key_serde="json").count(name="s")
    send(driver := drive(builder), 2)
    assert list(driver.kv_store("s").all()) == [(["1"], 2)]
    (line,) = logs.saying("a key does not come back as it was written")
    assert line["where"] == "topic 's-repartition'"


def test_without_a_named_serde_every_write_must_equal_itself(builder, drive):
    through_store(builder.stream("in").map_values(lambda n: [n if n < 1500 else math.nan]), None)
    send(driver := drive(builder), 1500)
    with pytest.raises(ProcessingError, match="float"):
        driver.send("in", "k", 1500)


def test_once_a_sample_is_refused_so_is_every_value_like_it(drive):
    builder = StreamsBuilder(on_processing_error="skip")
    changing = builder.stream("in").map_values(lambda n: [n, {} if n < 1200 else Counter()])
    through_store(changing, "json")
    send(driver := drive(builder), 3000)
    assert driver.kv_store("s").get("k")[0] < 1700


def test_a_transducer_s_state_keeps_the_order_of_its_dicts(builder, drive):
    windows = builder.stream("in").map_values(lambda _: Box(total=0.0, counts={"z": 1, "a": 2}))
    batches = windows.group_by_key().windowed_by(Tumbling(timedelta(days=1), grace=ms(0)))
    batches = batches.transduce(xf.partition_all(2), types=[Box])
    batches.map_values(lambda boxes: ["".join(box.counts) for box in boxes]).to("out")
    send(driver := drive(builder), 2)
    assert values(driver) == [["za", "za"]]


def test_a_counter_that_comes_only_after_many_writes_is_refused_too(builder, drive):
    def add(is_rare, totals):
        return {"items": Counter(socks=2)} if is_rare else totals

    builder.stream("in").group_by_key().aggregate(dict, add, name="totals")
    driver = drive(builder, auto_commit=False)
    for _ in range(1500):
        driver.send("in", "k", False)
    with pytest.raises(ProcessingError, match=r"totals.*Counter"):
        driver.send("in", "k", True)
