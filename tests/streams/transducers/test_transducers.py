import itertools
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nakadipy.streams import (
    Hopping,
    ProcessingError,
    Session,
    StateError,
    StreamsBuilder,
    TopologyError,
    Tumbling,
    Windowed,
)
from nakadipy.streams import transducers as xf
from nakadipy.testing import TopologyTestDriver
from tests.helpers.streams import ms, pairs, triples, values

INPUT = [1, 1, 2, 3, 3, 1, 4, 6, 5]


def odd(number):
    return number % 2


def stack(*steps, window=None, **options):
    builder = StreamsBuilder(**options)
    source = builder.stream("in")
    source = source.group_by_key().windowed_by(window) if window else source
    source.transduce(*steps, name="stack").to("out", value_serde="exact")
    return builder.build()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([xf.map(str)], list("112331465")),
        ([xf.filter(odd)], [1, 1, 3, 3, 1, 5]),
        ([xf.remove(odd)], [2, 4, 6]),
        ([xf.keep(lambda n: None if odd(n) else n - 2)], [0, 2, 4]),
        ([xf.take(3), xf.mapcat(range)], [0, 0, 0, 1]),
        ([xf.partition_all(4), xf.cat()], INPUT[:8]),
        ([xf.replace({1: "one", 3: None})], ["one", "one", 2, None, None, "one", 4, 6, 5]),
        ([xf.random_sample(1)], INPUT),
        ([xf.random_sample(0)], []),
        ([xf.take(0)], []),
        ([xf.take(4)], [1, 1, 2, 3]),
        ([xf.take_while(odd)], [1, 1]),
        ([xf.take_nth(3)], [1, 3, 4]),
        ([xf.drop(7)], [6, 5]),
        ([xf.drop_while(odd)], INPUT[2:]),
        ([xf.halt_when(lambda n: n == 3)], [1, 1, 2]),
        ([xf.halt_when(lambda n: n == 3, str)], [1, 1, 2, "3"]),
        ([xf.distinct()], [1, 2, 3, 4, 6, 5]),
        ([xf.dedupe()], [1, 2, 3, 1, 4, 6, 5]),
        ([xf.take(3), xf.interpose("-")], [1, "-", 1, "-", 2]),
        ([xf.take(3), xf.map_indexed(lambda at, n: (at, n))], [(0, 1), (1, 1), (2, 2)]),
        ([xf.keep_indexed(lambda at, n: at if n == 1 else None)], [0, 1, 5]),
        ([xf.partition_by(odd)], [[1, 1], [2], [3, 3, 1], [4, 6]]),
        ([xf.partition_all(4)], [[1, 1, 2, 3], [3, 1, 4, 6]]),
        ([xf.take(5), xf.partition_all(2)], [[1, 1], [2, 3], [3]]),
        ([xf.partition_all(2), xf.take(1)], [[1, 1]]),
        ([xf.partition_by(odd), xf.take(1), xf.partition_all(9)], [[[1, 1]]]),
        ([xf.mapcat(itertools.count), xf.take(3)], [1, 2, 3]),
    ],
    ids=lambda case: "+".join(getattr(step, "identity", "") for step in case)[:40],
)
def test_each_key_has_a_sequence_of_its_own(drive, steps, expected):
    driver = drive(stack(*steps), partitions=3)
    for value in INPUT:
        driver.send("in", "a", value)
        driver.send("in", "b", value)
    output = pairs(driver)
    assert [[value for key, value in output if key == wanted] for wanted in "ab"] == [expected] * 2


def size(value):
    return len(repr(value))


STEPS = [
    xf.map(lambda value: (value, {size(value)})),
    xf.filter(lambda value: size(value) % 4),
    xf.mapcat(lambda value: [value, value]),
    xf.random_sample(0.7),
    xf.take(9),
    xf.take_while(lambda value: size(value) < 60),
    xf.take_nth(2),
    xf.drop(2),
    xf.drop_while(lambda value: size(value) % 2),
    xf.halt_when(lambda value: size(value) == 13),
    xf.distinct(),
    xf.dedupe(),
    xf.interpose(("|",)),
    xf.map_indexed(lambda at, value: {at: value}),
    xf.keep_indexed(lambda at, value: value if at % 3 else None),
    xf.partition_by(lambda value: size(value) % 2),
    xf.partition_all(3),
]
records = st.lists(
    st.tuples(
        st.sampled_from("ab"), st.sampled_from([None, 0, 1, 22, "x", [1.5]]), st.integers(0, 40)
    ),
    min_size=5,
    max_size=25,
)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=4),
    records,
    st.sampled_from([None, Tumbling(ms(10), grace=ms(15)), Hopping(ms(10), ms(5), grace=ms(5))]),
    st.data(),
)
def test_a_restart_at_any_record_changes_nothing(steps, records, window, data):
    def run(restarts):
        with TopologyTestDriver(stack(*steps, window=window)) as driver:
            for number, (key, value, time) in enumerate(records):
                if number in restarts:
                    driver.restart()
                driver.send("in", key, value, timestamp_ms=time)
            driver.close_windows()
            return repr(triples(driver))

    places = range(len(records))
    assert run(data.draw(st.sets(st.sampled_from(places)))) == run(places) == run(())


def test_a_record_costs_at_most_one_changelog_write(drive):
    driver = drive(stack(xf.dedupe(), xf.mapcat(range), xf.drop(1), xf.partition_all(2)))
    writes = []
    for value in (9, 9, 4):
        driver.send("in", "a", value)
        writes.append(len(driver.read("stack-changelog")))
    assert writes == [1, 0, 1]


def test_steps_without_state_need_no_store_and_take_null_keys(drive):
    driver = drive(topology := stack(xf.map(str)))
    driver.send("in", None, 1)
    assert pairs(driver) == [(None, "1")]
    assert "store" not in topology.describe()


def test_a_rekeyed_stream_is_brought_together_first(builder, drive):
    builder.stream("in").select_key(lambda value: "all").transduce(xf.distinct(), name="once").to(
        "out"
    )
    driver = drive(builder, partitions=4)
    for key in "abcdef":
        driver.send("in", key, "same")
    assert pairs(driver) == [("all", "same")]


def test_random_sample_keeps_its_share_and_differs_by_key(drive):
    driver = drive(stack(xf.random_sample(0.25)))
    for key in range(1000):
        driver.send("in", str(key), 1)
    assert 200 < len(values(driver)) < 300


def test_equal_values_are_equal_however_they_were_written(drive):
    driver = drive(stack(xf.distinct()))
    for value in ({"a": 1, "b": [2]}, {"b": [2.0], "a": 1}, "1", 1, True, [], {}):
        driver.send("in", "a", value)
    assert values(driver) == [{"a": 1, "b": [2]}, "1", 1, True, [], {}]


@dataclass
class Reading:
    value: int


def test_state_of_an_undeclared_class_is_refused(drive):
    driver = drive(stack(xf.map(Reading), xf.partition_all(2)))
    with pytest.raises(ProcessingError, match=r"holds a Reading.*types=\["):
        driver.send("in", "a", 1)


@pytest.mark.parametrize("typed_source", [True, False])
def test_a_declared_class_and_the_streams_own_come_back(builder, drive, typed_source):
    seen = []
    if typed_source:
        grouped = builder.stream("in", value_serde=Reading).transduce(xf.partition_all(2))
    else:
        readings = builder.stream("in").map_values(lambda value: Reading(**value))
        grouped = readings.transduce(xf.partition_all(2), types=[Reading])
    grouped.foreach(seen.append)
    driver = drive(builder)
    driver.send("in", "a", {"value": 1})
    driver.restart()
    driver.send("in", "a", {"value": 2})
    assert seen == [[Reading(1), Reading(2)]]


@pytest.mark.parametrize(
    "changed",
    [[xf.drop(2)], [xf.take(5), xf.drop(2)], [xf.drop(3), xf.take(5)], [xf.map(str)]],
    ids=["removed", "swapped", "recounted", "no state left"],
)
def test_a_changed_stack_is_refused_even_if_errors_are_skipped(drive, changed):
    window = Tumbling(ms(10), grace=ms(0))
    driver = drive(stack(xf.drop(2), xf.take(5), window=window))
    driver.send("in", "a", 1)
    driver.restart(stack(*changed, window=window, on_processing_error="skip"))
    with pytest.raises(StateError, match="new name"):
        driver.send("in", "a", 2)


def test_a_failed_step_leaves_the_state_as_it_was(drive):
    driver = drive(stack(xf.partition_all(2), xf.map(sum), on_processing_error="skip"))
    for value in (1, "x", 2):
        driver.send("in", "a", value)
    assert (values(driver), driver.dropped) == ([3], {"skipped": 1})


def test_a_window_is_flushed_through_the_stack_and_freed_as_it_closes(drive):
    driver = drive(stack(xf.partition_all(2), xf.map(sum), window=Tumbling(ms(10), grace=ms(2))))
    for value, time in ((1, 0), (2, 8), (4, 3), (8, 11)):
        driver.send("in", "a", value, timestamp_ms=time)
    assert triples(driver) == [(Windowed("a", 0, 10), 3, 8)]
    driver.send("in", "b", 16, timestamp_ms=12)
    driver.send("in", "a", 32, timestamp_ms=9)
    assert triples(driver) == [(Windowed("a", 0, 10), 4, 8)]
    assert [key for key, _ in driver.window_store("stack").all()] == [
        Windowed("a", 10, 20),
        Windowed("b", 10, 20),
    ]
    assert driver.dropped == {"late": 1}


def test_a_jump_in_time_still_flushes_every_window(drive):
    driver = drive(stack(xf.partition_all(5), window=Hopping(ms(10), ms(5), grace=ms(0))))
    driver.send("in", "a", 1, timestamp_ms=7)
    assert len(driver.read("stack-changelog")) == 2
    driver.send("in", "a", 2, timestamp_ms=10**9)
    assert pairs(driver) == [(Windowed("a", 0, 10), [1]), (Windowed("a", 5, 15), [1])]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: stack(), "at least one step"),
        (lambda: stack(xf.dedupe), "dedupe is no transducer; call it"),
        (lambda: xf.map(lambda key, value: value), r"map needs a function of \(value\)"),
        (lambda: xf.partition_all(0), "at least 1"),
        (lambda: xf.random_sample(25), "0 to 1"),
        (lambda: stack(xf.dedupe(), window=Session(ms(1), grace=ms(0))), "Tumbling or Hopping"),
    ],
)
def test_a_mistake_is_refused_while_building(build, message):
    with pytest.raises(TopologyError, match=message):
        build()


def test_a_later_step_cannot_change_an_earlier_ones_state(drive):
    class History(xf.Transducer):
        def initial(self, key):
            return []

        def step(self, seen, value):
            seen.append(value)
            return seen, [seen]

    driver = drive(stack(xf.cat(), History(), xf.map(lambda seen: seen.append("end") or seen)))
    driver.send("in", "a", [1, 2])
    assert values(driver) == [[1, "end"], [1, 2, "end"]]


def test_a_rekeyed_stream_takes_its_serdes_from_the_options(builder, drive):
    rekeyed = builder.stream("in").map(lambda value: (value, Reading(value)))
    rekeyed.transduce(xf.partition_all(2), key_serde="long", value_serde=Reading).to("out")
    driver = drive(builder)
    for _ in range(2):
        driver.send("in", "a", 7)
    assert pairs(driver) == [(7, [{"value": 7}] * 2)]
