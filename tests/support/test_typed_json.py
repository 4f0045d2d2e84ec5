"""Long numbers and fine times keep their meaning, in every kind of model and on every path."""

import json
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

import msgspec
import pydantic
import pytest

from nakadipy import AfterBatchAction, DataChange, EventInfo, data_change_event
from nakadipy.streams import serdes
from tests.helpers.scripted import line, stream
from tests.test_events import member, models

LONG = "1234567890123456.78"
FINE = "2025-12-31T23:59:59.999999999Z"
YEARS_END = datetime(2025, 12, 31, 23, 59, 59, 999999, UTC)


def read(shape, text):
    return serdes.Json(shape).deserialize(text.encode())


@pytest.fixture
def consume(server, start, both_workers):
    def run(shape, text):
        seen = []
        server.streams.answer(stream(line(0, ["@"]).replace(b'"@"', text.encode())))
        assert start(
            lambda events, info: seen.extend(events) or AfterBatchAction.STOP,
            event_class=shape,
            **both_workers,
        ).join(20)
        return seen[0]

    return run


@pytest.mark.parametrize("model", models(total=Decimal, at=datetime, text=str, ratio=float))
@pytest.mark.parametrize("outer", [None, make_dataclass, msgspec.defstruct])
def test_a_handler_gets_exact_values(consume, model, outer):
    text = f'{{"total":{LONG},"at":"{FINE}","text":"{FINE}","ratio":{LONG}}}'
    if outer is None:
        event = consume(model, text)
    else:
        (event,) = consume(outer("Outer", [("parts", list[model])]), f'{{"parts":[{text}]}}').parts
    values = [member(event, name) for name in ("total", "at", "text", "ratio")]
    assert values == [Decimal(LONG), YEARS_END, FINE, float(LONG)]
    assert type(values[-1]) is float


@pytest.mark.parametrize("model", models(value=Decimal | None)[:4])
@pytest.mark.parametrize(
    "number",
    [
        *(LONG, "-0.1000000000000000000001", "9007199254740993e0", "1" * 30, "0.1"),
        *("1e400", "1E-400", "1e1000", "1e-1000", "1e-0400"),
    ],
)
def test_a_decimal_has_every_digit(model, number):
    assert member(read(model, f'{{"value": {number} }}'), "value") == Decimal(number)


def test_numbers_that_are_the_same_float_stay_apart():
    model = models(values=dict[str, Decimal | str], other=Any)[3]
    event = read(model, f'{{"values":{{"a":{LONG},"b":{LONG}1}},"other":{LONG}}}')
    assert event.values == {"a": Decimal(LONG), "b": Decimal(LONG + "1")}
    assert event.other == float(LONG)


def test_a_long_number_beside_a_nested_model_can_be_written_again():
    shape = models(model=models(total=Decimal)[3], other=Any)[0]
    event = read(shape, f'{{"model":{{"total":{LONG}}},"other":{LONG}}}')
    assert serdes.Json(shape).deserialize(serdes.Json(shape).serialize(event)) == event


def test_a_long_number_does_not_make_a_strict_model_lax():
    with pytest.raises(pydantic.ValidationError, match="valid integer"):
        read(models(total=Decimal, count=int)[4], f'{{"total":{LONG},"count":"1"}}')


@pytest.mark.parametrize("kind", range(5))
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (FINE, YEARS_END),
        ("9999-12-31T23:59:59.9999999Z", YEARS_END.replace(year=9999)),
        ("2026-01-01T00:59:59.9999995+01:00", YEARS_END),
        ("2025-12-31T23:59:59.123456789Z", YEARS_END.replace(microsecond=123456)),
        ("23:59:59.9999999", time.max),
    ],
)
def test_a_time_is_cut_to_microseconds(kind, text, expected):
    model = models(at=type(expected))[kind]
    assert member(read(model, f' {{"at" : "{text}"}}'), "at") == expected


class Timed(msgspec.Struct, tag=True, rename="upper"):
    at: datetime


class Worded(msgspec.Struct, tag=True, rename="upper"):
    at: str


class TimedRow(Timed, array_like=True):
    pass


class WordedRow(Worded, array_like=True):
    pass


class Pair(NamedTuple):
    text: str
    at: datetime


@dataclass
class Chain:
    at: datetime
    next: "Chain | None" = None


@pytest.mark.parametrize(
    ("shape", "text", "expected"),
    [
        (dict[datetime, str], "{@:@}", {YEARS_END: FINE}),
        (dict[str, set[datetime]], "{@:[@]}", {FINE: {YEARS_END}}),
        (tuple[Any, datetime], "[@,@]", (FINE, YEARS_END)),
        (Pair, "[@,@]", Pair(FINE, YEARS_END)),
        (list[datetime | list[str] | None], "[@,[@],null]", [YEARS_END, [FINE], None]),
        (Annotated[datetime, msgspec.Meta(tz=True, title="At")], "@", YEARS_END),
        (Chain, '{"at":@,"next":{"at":@}}', Chain(YEARS_END, Chain(YEARS_END))),
        (
            list[Timed | Worded],
            '[{"type":"Timed","AT":@},{"type":"Worded","AT":@}]',
            [Timed(YEARS_END), Worded(FINE)],
        ),
        (
            list[TimedRow | WordedRow],
            '[["TimedRow",@],["WordedRow",@]]',
            [TimedRow(YEARS_END), WordedRow(FINE)],
        ),
    ],
)
def test_only_what_is_read_as_a_time_is_cut(shape, text, expected):
    assert read(shape, text.replace("@", f'"{FINE}"')) == expected


def test_a_misfit_beside_a_fine_time_is_reported_at_its_place():
    with pytest.raises(msgspec.ValidationError, match=r"got `array` - at `\$.next`"):
        read(Chain, f'{{"at":"{FINE}","next":["{FINE}"]}}')


def test_the_times_of_metadata_are_cut():
    text = json.dumps(data_change_event("create", "t", {}, occurred_at=FINE))
    assert read(DataChange, text).metadata.occurred_at == YEARS_END
    assert EventInfo("t", "0", msgspec.Raw(text)).metadata.occurred_at == YEARS_END
