"""The paths of key fields, and the bridge's quick conversion of events against its general one."""

from typing import Any

from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged_json, one_of
from nakadipy.bridge.to_kafka.conversion import Columns, Converter
from nakadipy.bridge.to_kafka.keys import key_rule, path_text

_NOW_MS = 1_800_000_000_000
_ACCEPTED_MS = range(_NOW_MS + 1)


def a_path_comes_back_from_its_text(names: list[str]) -> None:
    assert key_rule(path_text(names)).paths == (tuple(names),)


def _first_record(columns: Columns) -> tuple[Any, ...]:
    """The Kafka client takes a header's value as text or as bytes."""
    headers = [
        (name, value.encode() if isinstance(value, str) else value)
        for name, value in next(iter(columns.headers))
    ]
    return columns.keys[0], columns.times_ms[0], headers, 0 in columns.refused


def a_record_does_not_depend_on_the_rest_of_its_batch(event: bytes, key: list[str]) -> None:
    """An event without metadata sends its whole batch the general way."""
    converter = Converter("orders", key_rule(key))
    alone, with_unusual = (
        _first_record(converter.convert(batch, "0", _ACCEPTED_MS, _NOW_MS))
        for batch in ([event], [event, b"{}"])
    )
    assert alone == with_unusual
    assert alone[1] in _ACCEPTED_MS


_NAMES = st.lists(one_of("a", ".", "'", "\\", "é", " "), min_size=1, max_size=3).map("".join)
_TIMES = st.builds(
    "{}{}{}".format,
    one_of("2026-03-01T09:30:00", "1970-01-01t00:00:00", "9999-12-31T23:59:59"),
    one_of("", ".001", ".123", ".999999", ".999999999"),
    one_of("Z", "z", "+01:00", "-09:30", ""),
)
_METADATA = st.fixed_dictionaries(
    {"eid": st.just("id"), "flow_id": st.just("é"), "occurred_at": _TIMES},
    optional={"received_at": _TIMES, "span_ctx": st.just({"traceparent": "00-a"})},
)
_EVENTS = st.fixed_dictionaries(
    {"metadata": _METADATA, "order": st.fixed_dictionaries({"id": one_of("a", "é😀", 7, 2**70)})}
)

CHECKS = [
    check(a_path_comes_back_from_its_text, st.lists(_NAMES, min_size=1, max_size=3)),
    check(
        a_record_does_not_depend_on_the_rest_of_its_batch,
        damaged_json(_EVENTS).map(lambda data: data.decode(errors="replace").encode()),  # as Nakadi
        one_of(["order.id"], ["order.id"], [], ["order"], ["metadata.eid"]),
    ),
]
