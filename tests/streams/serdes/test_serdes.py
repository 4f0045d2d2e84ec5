from datetime import UTC, datetime
from typing import Literal

import pydantic
import pytest

from nakadipy.streams import (
    DeserializationError,
    ProcessingError,
    SerdeError,
    Session,
    Sliding,
    StreamsBuilder,
    TopologyError,
    Tumbling,
    Windowed,
    WindowedKeys,
    serde,
)
from tests.helpers.shapes import ADA, DAY, Customer, Line, Order, Pair, Point, Row, Seasonal
from tests.helpers.streams import ms, pairs


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Home(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")


class Backwards:
    def serialize(self, value):
        return value[::-1].encode()

    def deserialize(self, data):
        return data.decode()[::-1]


FORMS = [
    ("string", "é😀", b"\xc3\xa9\xf0\x9f\x98\x80"),
    ("string", "", b""),
    (str, "a", b"a"),
    ("bytes", b"\0\xff", b"\0\xff"),
    ("short", -2, b"\xff\xfe"),
    ("int", 2**31 - 1, b"\x7f\xff\xff\xff"),
    ("long", -(2**63), b"\x80" + bytes(7)),
    ("float", 1.5, b"\x3f\xc0\0\0"),
    ("double", -0.1, bytes.fromhex("bfb999999999999a")),
    ("json", {"a": [1, None, 2**70]}, b'{"a":[1,null,1180591620717411303424]}'),
    ("exact", (1, {2}), b"\x93\xa5tuple\x01\x92\xa3set\x02"),
    (Line, Line("a", {2: DAY}), b'{"sizes":{"2":"2024-02-29"},"sku":"a"}'),
    (Point, Point(1), b'{"fromLeft":1}'),
    (Row, {"at": datetime(2024, 1, 1, tzinfo=UTC)}, b'{"at":"2024-01-01T00:00:00Z"}'),
    (Customer, ADA, b'{"customerId":7}'),
    (list[Customer], [ADA], b'[{"customerId":7}]'),
    (Order, Order(ADA, [Point(1)]), b'{"customer":{"customerId":7},"points":[{"fromLeft":1}]}'),
    (WindowedKeys(Tumbling(ms(5), grace=ms(0))), Windowed("k", 5, 10), b"k" + (5).to_bytes(8)),
    (WindowedKeys(Sliding(ms(5), grace=ms(0)), "short"), Windowed(0, 0, 5), bytes(10)),
    (
        WindowedKeys(Session(ms(5), grace=ms(0))),
        Windowed("k", 1, 2),
        b"k" + (2).to_bytes(8) + (1).to_bytes(8),
    ),
    (Backwards(), "abc", b"cba"),
]


@pytest.fixture
def copying(drive):
    def start(**serdes):
        builder = StreamsBuilder()
        builder.stream("in", **serdes).to("out")
        return drive(builder)

    return start


@pytest.mark.parametrize(("choice", "value", "data"), FORMS)
def test_a_key_or_value_has_these_bytes_and_comes_back_from_them(copying, choice, value, data):
    driver = copying(key_serde=choice, value_serde=choice)
    driver.send("in", value, value)
    assert [(message.key, message.value) for message in driver.read_raw("out")] == [(data, data)]
    driver.send("in", data, data, key_serde="bytes", value_serde="bytes")
    assert repr(pairs(driver)) == repr([(value, value)])


def test_a_serde_never_sees_none(copying):
    driver = copying(key_serde=Backwards(), value_serde=Backwards())
    driver.send("in", None, None)
    assert [(message.key, message.value) for message in driver.read_raw("out")] == [(None, None)]


@pytest.mark.parametrize(
    ("choice", "first", "second"),
    [
        ("json", {"a": 1, "b": {"x": 1, "y": 2}}, {"b": {"y": 2, "x": 1}, "a": 1}),
        (Line, Line("a", {1: DAY, 2: DAY}), Line("a", {2: DAY, 1: DAY})),
        (frozenset[int], frozenset([0, 8]), frozenset([8, 0])),
        ("exact", frozenset([0, 8]), frozenset([8, 0])),
    ],
)
def test_equal_keys_have_the_same_bytes(copying, choice, first, second):
    driver = copying(key_serde=choice)
    driver.send("in", first, 1)
    driver.send("in", second, 1)
    assert len({message.key for message in driver.read_raw("out")}) == 1


@pytest.mark.parametrize(
    ("choice", "value"),
    [
        ("short", 2**15),
        ("int", -(2**31) - 1),
        ("long", 2**63),
        ("long", 1.5),
        ("float", 1e39),
        ("double", "secret"),
        ("string", b"secret"),
        ("bytes", "secret"),
        ("json", ["secret", object()]),
        ("exact", ["secret", Point(1)]),
        (WindowedKeys(Session(ms(5), grace=ms(0))), "secret"),
    ],
)
def test_what_does_not_fit_is_refused_without_being_quoted(copying, choice, value):
    with pytest.raises(SerdeError, match=r"cannot be written to .* value_serde that fits") as fault:
        copying(value_serde=choice).send("in", "k", value)
    assert "secret" not in str(fault.value)


@pytest.mark.parametrize(
    ("choice", "data", "reason"),
    [
        ("int", b"secret", "4 bytes"),
        ("double", b"", "8 bytes"),
        ("string", b"secret\xff", "invalid start byte"),
        ("json", b"secret", "malformed"),
        ("json", b"[" * 100_000, "nested too deeply"),
        (Point, b'{"fromLeft":"secret"}', r"Expected `int`, got `str` - at `\$.fromLeft`"),
        (Pair, b'[1,"secret"]', r"Invalid enum value - at `\$\[1\]`"),
        (Customer, b'{"customerId":"secret"}', "valid integer.* at `\\$.customerId`"),
        (Order, b'{"customer":{"customerId":"secret"}}', r"customerId: .* at `\$.customer`"),
        (Home, b'{"pet":{"kind":"secret"}}', "Unknown tag - at `\\$.pet`"),
        (WindowedKeys(Session(ms(5), grace=ms(0))), b"secret", "16 bytes"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_bad_bytes_are_explained_without_being_quoted(copying, choice, data, reason):
    with pytest.raises(DeserializationError, match=reason) as fault:
        copying(value_serde=choice).send("in", "k", data, value_serde="bytes")
    assert "secret" not in str(fault.value)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("jsno", "json"),
        (Backwards, r"write Backwards\(\)"),
        (Seasonal, "does not declare its fields"),
        (len, "is no serde"),
    ],
)
def test_what_is_no_serde_fails_while_building(choice, message):
    with pytest.raises(TopologyError, match=message):
        serde(choice)


@pytest.mark.parametrize(
    "value", [Point(1), {1}, {"deep": [Point(1)]}, {"deep": ({1},)}, {7: "number"}, [DAY]]
)
def test_state_with_no_named_serde_refuses_what_json_would_change(builder, drive, value):
    builder.stream("in").map_values(lambda _: value).to_table(name="rows")
    with pytest.raises(ProcessingError, match="Give that step a value_serde"):
        drive(builder).send("in", "k", 1)


def test_state_with_no_named_serde_takes_a_tuple_as_a_list(builder, drive):
    builder.stream("in").map_values(lambda value: {"pair": (value, None)}).to_table(name="rows")
    driver = drive(builder)
    driver.send("in", "k", 1)
    assert driver.kv_store("rows").get("k") == {"pair": [1, None]}
