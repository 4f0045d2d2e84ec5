import json
from datetime import datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nakadipy.bridge.to_kafka.conversion import Converter
from nakadipy.bridge.to_kafka.keys import KeyRule, key_rule
from nakadipy.kafka.messages import as_headers

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
ZONES = st.sampled_from(["Z", "z", "+05:30", "-00:00", ""])
TIMES = st.builds(lambda moment, zone: moment.isoformat() + zone, st.datetimes(), ZONES)
METADATA = st.fixed_dictionaries(
    {"eid": st.text(), "flow_id": st.text(), "occurred_at": TIMES},
    optional={"span_ctx": st.dictionaries(st.text(), SCALARS, max_size=2), "key": SCALARS},
)
EVENTS = st.fixed_dictionaries(
    {"metadata": METADATA, "a b": st.fixed_dictionaries({"eid": SCALARS})}
)
USUAL_EVENTS = st.builds(
    lambda metadata, moment, zone, key: {
        "metadata": metadata | {"occurred_at": moment.isoformat() + zone, "key": key},
        "a b": {"eid": key},
    },
    METADATA,
    st.datetimes(datetime(1971, 1, 1), datetime(2090, 1, 1)),
    st.sampled_from(["Z", "z", "+05:30"]),
    st.text() | st.integers(),
)
BROKEN_EVENTS = st.sampled_from(
    [
        b"[",
        b"7",
        b"{}",
        b'{"metadata":null,"a b":{"eid":"k"}}',
        b'{"metadata":{"eid":1,"received_at":"2024-03-01T12:00:00Z"},"a b":{"eid":"k"}}',
        b'{"metadata":{"eid":"e","span_ctx":"text"},"a b":{"eid":"\\ud800"}}',
    ]
)
KEYS = st.sampled_from([[], "a b.eid", "metadata.key", "metadata.eid", "metadata"])


class WholeEventRule(KeyRule):
    """A rule that makes a converter decode each event in full, and take no short cut."""

    needs_whole_event = True


def as_json(events):
    return events.map(lambda event: json.dumps(event).encode())


@st.composite
def batches(draw):
    """Usual events, with up to two others among them."""
    usual = draw(st.lists(as_json(USUAL_EVENTS), min_size=1, max_size=5))
    others = draw(st.lists(as_json(EVENTS) | BROKEN_EVENTS, max_size=2))
    return draw(st.permutations(usual + others))


def records(converter, events):
    """Each event's key, time and headers, and the reason if it is refused."""
    made = converter.convert(events, "0", range(4 * 10**12), 7)
    assert list(made.headers) == list(made.headers)  # a lost transaction reads them again
    reasons = [str(made.refused.get(index, "")) for index in range(len(events))]
    return list(zip(made.keys, made.times_ms, map(as_headers, made.headers), reasons, strict=True))


@given(as_json(EVENTS | USUAL_EVENTS), KEYS)
def test_an_event_becomes_the_same_record_whatever_else_is_in_its_batch(event, key):
    converter = Converter("orders", key_rule(key))
    assert records(converter, [event]) == records(converter, [event, b"["])[:1]


@given(batches(), KEYS)
def test_a_batch_becomes_the_records_that_its_events_become_one_by_one(events, key):
    rule = key_rule(key)
    at_once = Converter("orders", rule)
    in_turn = Converter("orders", WholeEventRule(rule.paths))
    expected = [record for event in events for record in records(in_turn, [event])]
    assert records(at_once, list(map(msgspec.Raw, events))) == expected
    assert at_once.replaced_timestamps == in_turn.replaced_timestamps


@pytest.mark.parametrize("number", ["1e999", "9" * 5000], ids=["float", "int"])
def test_a_number_that_is_too_large_matters_only_in_the_key_field(number):
    metadata = '{"eid":"e","occurred_at":"1970-01-01T00:00:01Z"}'
    event = f'{{"metadata":{metadata},"id":7,"rate":0.5,"sum":{number}}}'.encode()
    ((key, time_ms, headers, reason),) = records(Converter("o", key_rule(["id", "rate"])), [event])
    assert (key, time_ms, dict(headers)["nakadi-eid"], reason) == (b"[7,0.5]", 1000, b"e", "")
    ((*_, reason),) = records(Converter("o", key_rule("sum")), [event])
    assert reason == "its key field sum is too large a number"
