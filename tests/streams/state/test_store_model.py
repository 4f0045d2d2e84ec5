"""Random writes, commits and restarts, with a dict that says what the store must hold."""

from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nakadipy.streams import Windowed, key_value_store, session_store, window_store
from nakadipy.testing import TopologyTestDriver
from tests.helpers.stores import Bench
from tests.helpers.streams import ms

pytestmark = pytest.mark.slow

LIFE_MS = 12
KEYS = st.sampled_from([b"", b"\0", b"\0\xff", b"a", b"a\0", b"\xff"])
WRITES = st.tuples(KEYS, st.none() | st.integers(0, 9), st.integers(-LIFE_MS, 6))
STEPS = st.lists(
    st.lists(WRITES, min_size=1, max_size=4) | st.sampled_from(["commit", "restore", "reopen"]),
    min_size=4,
    max_size=12,
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=15)
backends = pytest.mark.parametrize("backend", ["memory", "rocksdb"])


def play(spec, steps, write):
    """After each step, yields the bench and the values that are alive, by key and time."""
    with ExitStack() as stack:
        bench = Bench(lambda *a, **o: stack.enter_context(TopologyTestDriver(*a, **o)), spec)
        model, clock_ms = {}, 0
        for step in steps:
            if step == "commit":
                bench.driver.commit()
            elif isinstance(step, str):
                bench.driver.restart(keep_folder=step == "reopen")
            else:
                for key, value, lead_ms in step:
                    time_ms = max(0, clock_ms + lead_ms)
                    clock_ms = max(clock_ms, time_ms)
                    model[write(bench, key, value, time_ms)] = time_ms, key, value
            alive = (row for row in model.values() if row[2] is not None)
            yield bench, sorted(row for row in alive if row[0] > clock_ms - LIFE_MS)


@backends
@seeded
@given(STEPS)
def test_a_key_value_store_is_a_dict_whose_entries_expire(backend, steps):
    def write(bench, key, value, time_ms):
        bench.put((key, value), at=time_ms)
        return key

    spec = key_value_store("s", key_serde="bytes", ttl=ms(LIFE_MS), backend=backend)
    for bench, alive in play(spec, steps, write):
        assert bench.scan() == sorted((key, value) for _, key, value in alive)


@backends
@seeded
@given(STEPS)
def test_a_window_store_is_a_dict_by_start_and_key(backend, steps):
    def write(bench, key, value, time_ms):
        bench.put((key, value, time_ms))
        return key, time_ms

    spec = window_store(
        "s", window_size=ms(5), retention=ms(LIFE_MS), key_serde="bytes", backend=backend
    )
    for bench, alive in play(spec, steps, write):
        expected = [(Windowed(key, time, time + 5), value) for time, key, value in alive]
        assert bench.scan() == expected
        assert bench.scan("fetch", b"") == [row for row in expected if row[0].key == b""]


@backends
@seeded
@given(STEPS)
def test_a_session_store_is_a_dict_by_end_and_key(backend, steps):
    def write(bench, key, value, time_ms):
        bench.put((key, value, time_ms // 2, time_ms))
        return key, time_ms

    spec = session_store("s", retention=ms(LIFE_MS), key_serde="bytes", backend=backend)
    for bench, alive in play(spec, steps, write):
        expected = [(Windowed(key, time // 2, time), value) for time, key, value in alive]
        assert bench.scan() == expected
        assert bench.scan("all", 0, 3) == [row for row in expected if row[0].start_ms <= 3]
