import json

from hypothesis import given
from hypothesis import strategies as st

from nakadipy.bridge.to_kafka.conversion import Converter
from nakadipy.bridge.to_kafka.keys import key_rule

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


@given(EVENTS, st.sampled_from([[], "a b.eid", "metadata.key", "metadata.eid", "metadata"]))
def test_an_event_becomes_the_same_record_whatever_else_is_in_its_batch(event, key):
    converter, data = Converter("orders", key_rule(key)), json.dumps(event).encode()
    alone, beside_a_bad_one = (
        converter.convert(batch, "0", range(4 * 10**12), 7) for batch in ([data], [data, b"["])
    )
    for column in ("keys", "times_ms", "headers"):
        assert getattr(alone, column) == getattr(beside_a_bad_one, column)[:1]
    assert (0 in alone.refused) == (0 in beside_a_bad_one.refused)
