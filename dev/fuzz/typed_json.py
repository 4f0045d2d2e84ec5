"""The shortcuts and corrections around the JSON decoder, against that decoder and the text."""

import json
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import msgspec
import pydantic
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, json_values, one_of
from nakadipy.streams.errors import SerdeError
from nakadipy.streams.records import Undecoded
from nakadipy.streams.runtime.lookahead import CheckedOnly
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.naming import JSON
from nakadipy.support.typed_json import fault_of, json_decoder

_IN_FULL = BoundSerde(JSON, "value", "topic 'fuzzed'")
_UNREAD = CheckedOnly(_IN_FULL)


def _outcome(serde: BoundSerde, data: bytes) -> tuple[str, object]:
    try:
        value = serde.load(data)
    except SerdeError as error:
        return "refused", str(error)
    return "taken", value


def an_unread_value_fares_as_a_decoded_one(data: bytes) -> None:
    unread, in_full = _outcome(_UNREAD, data), _outcome(_IN_FULL, data)
    if isinstance(unread[1], Undecoded):
        # The manual names this one difference.
        is_too_large = in_full[0] == "refused" and "out of range" in str(in_full[1])
        assert is_too_large or in_full == ("taken", _IN_FULL.load(unread[1].data))
    else:
        assert unread == in_full


class _Timed(msgspec.Struct):
    at: datetime
    text: str
    clocks: dict[str, time | None]
    earlier: "list[_Timed]" = []


_decode_timed = json_decoder(_Timed)


def _timed_text(second: datetime, fraction: str, indent: int | None) -> bytes:
    at = f"{second:%Y-%m-%dT%H:%M:%S}.{fraction}"
    inner = {"at": at, "text": at, "clocks": {at: at[11:], "none": None}}
    return json.dumps(inner | {"earlier": [inner]}, indent=indent).encode()


def times_are_cut_and_texts_are_not(second: datetime, fraction: str, indent: int | None) -> None:
    data = _timed_text(second, fraction, indent)
    at = second.replace(microsecond=int(fraction[:6].ljust(6, "0")))
    text = json.loads(data)["text"]
    parts = at, text, {text: at.time(), "none": None}
    assert _decode_timed(data) == _Timed(*parts, [_Timed(*parts)])


def damaged_times_fare_as_with_msgspec_alone(data: bytes) -> None:
    try:
        plain = msgspec.json.decode(data, type=_Timed)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        plain = None
    try:
        ours = _decode_timed(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        assert plain is None
        return
    if plain is not None:  # which fails by itself if it rounds beyond the year 9999
        assert (ours.text, ours.clocks.keys()) == (plain.text, plain.clocks.keys())
        assert 0 <= (plain.at - ours.at).total_seconds() <= 1e-6


class _Price(pydantic.BaseModel):
    amount: Decimal
    share: float


class _Order(msgspec.Struct):
    price: _Price


_decode_price, _decode_order = json_decoder(_Price), json_decoder(_Order)


def _price_text(number: str, space: str) -> bytes:
    return f'{{"share":0.5,"amount":{number}{space}}}'.encode()


def a_decimal_keeps_every_digit(number: str, space: str) -> None:
    data = _price_text(number, space)
    for price in (_decode_price(data), _decode_order(b'{"price":%b}' % data).price):
        assert (price.amount, price.share) == (Decimal(number), 0.5)


def a_damaged_price_is_a_decoders_error_or_exact(data: bytes) -> None:
    try:
        price = _decode_price(data)
    except Exception as error:
        if fault_of(error) is None:
            raise
        return
    written = json.loads(data.decode(errors="replace"), parse_float=Decimal)["amount"]
    assert isinstance(written, str) or price.amount == written


def _object_of(member: str) -> bytes:
    return f'{{"a":{member}}}'.encode()


_DIGITS = st.text("0159", min_size=1, max_size=22)
_NUMBERS = st.builds(
    "{}{}{}{}".format,
    one_of("", "-"),
    _DIGITS.map(int),
    one_of("") | _DIGITS.map(".{}".format),
    one_of("", "e5", "E+20", "e-20", "e308", "e-400", "E400", "e-1000"),
)
_TEXTS = one_of("", "a", "é", "😀", "\ud800", "\udc00a", "\ud800\ud800", '\\"\n\0')
_DOCUMENTS: st.SearchStrategy[Any] = st.one_of(
    st.builds(json.dumps, st.dictionaries(_TEXTS, json_values(_TEXTS), max_size=3)).map(str.encode),
    (_NUMBERS | one_of("9" * 400, "9" * 400 + ".0", "9" * 5000)).map(_object_of),
    one_of(b"null", b" {}", b"[1]", '{"é":1}'.encode()),
)
_SECONDS = st.datetimes(datetime(1000, 1, 1)) | one_of(
    datetime.max, datetime(2024, 12, 31, 23, 59, 59)
)
_TIMED = _SECONDS, st.text("0459", min_size=1, max_size=12), one_of(None, 1)
_PRICES = _NUMBERS, one_of("", " ", "\n", ',"other":1')

CHECKS = [
    check(an_unread_value_fares_as_a_decoded_one, damaged(_DOCUMENTS)),
    check(times_are_cut_and_texts_are_not, *_TIMED),
    check(damaged_times_fare_as_with_msgspec_alone, damaged(st.builds(_timed_text, *_TIMED))),
    check(a_decimal_keeps_every_digit, *_PRICES),
    check(a_damaged_price_is_a_decoders_error_or_exact, damaged(st.builds(_price_text, *_PRICES))),
]
