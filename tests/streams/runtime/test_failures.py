import json

import pytest

from nakadipy.streams import (
    DeadLetterTopic,
    DeserializationError,
    JoinWindow,
    ProcessingError,
    Processor,
    Session,
    StateError,
    StreamsBuilder,
    StreamsError,
    TopologyError,
    Tumbling,
    Windowed,
)
from tests.helpers.streams import ms, pairs, values

LETTERS = DeadLetterTopic("letters")


def inverting(**policies):
    builder = StreamsBuilder(**policies)
    source = builder.stream("in")
    source.map_values(lambda value: 1 / value).to("out")
    source.to("copy")
    return builder


def send_garbage(driver):
    driver.send("in", "k", b"{oops", value_serde="bytes", timestamp_ms=7, headers={"h": b"1"})


def test_by_default_an_unreadable_record_fails_and_names_its_place(drive):
    driver = drive(inverting())
    driver.send("in", "k", 1)
    with pytest.raises(DeserializationError, match=r"topic in, partition 0, offset 1.*on_deserial"):
        send_garbage(driver)
    with pytest.raises(StreamsError, match="has failed"):
        driver.send("in", "k", 1)


def test_by_default_a_step_that_raises_fails_with_its_error_as_the_cause(drive):
    with pytest.raises(ProcessingError, match="map-values-1 failed on topic in") as caught:
        drive(inverting()).send("in", "k", 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_skip_is_logged_and_counted_and_spares_the_other_branches(drive, logs):
    driver = drive(inverting(on_deserialization_error="skip", on_processing_error="skip"))
    send_garbage(driver)
    driver.send("in", "k", 0)
    driver.send("in", "k", 2)
    assert (values(driver), values(driver, "copy"), driver.dropped) == (
        [0.5],
        [0, 2],
        {"skipped": 2},
    )
    assert [line["node"] for line in logs.problems] == ["source-1", "map-values-1"]


def test_a_flood_of_drops_is_counted_in_full_but_logged_sparingly(drive, logs):
    driver = drive(inverting(on_processing_error="skip"))
    for _ in range(100):
        driver.send("in", "k", 0)
    assert driver.dropped == {"skipped": 100}
    assert [line["so_far"] for line in logs.problems] == [*range(1, 11), 16, 32, 64]


def test_a_dead_letter_is_the_input_as_it_came(drive):
    driver = drive(inverting(on_deserialization_error=LETTERS))
    send_garbage(driver)
    (letter,) = driver.read("letters")
    headers = dict(letter.headers)
    assert (letter.key, letter.value, letter.timestamp_ms) == (b"k", b"{oops", 7)
    assert b"does not fit its value_serde" in headers.pop("nakadipy-error")
    assert headers == {
        "h": b"1",
        "nakadipy-format": b"1",
        "nakadipy-node": b"source-1",
        "nakadipy-topic": b"in",
        "nakadipy-partition": b"0",
        "nakadipy-offset": b"0",
    }


def test_a_final_result_that_fails_is_in_its_letter_and_costs_no_other(drive):
    builder = StreamsBuilder(on_processing_error=LETTERS)
    windows = (
        builder.stream("in").group_by_key().windowed_by(Tumbling(ms(10), grace=ms(0)), emit="final")
    )
    windows.reduce(min).to_stream().map_values(lambda value: 1 / value).to("out")
    driver = drive(builder)
    for key, value, time in (("a", 0, 1), ("b", 2, 2), ("c", 4, 10)):
        driver.send("in", key, value, timestamp_ms=time)
    assert pairs(driver) == [(Windowed("b", 0, 10), 0.5)]
    (letter,) = driver.read("letters")
    assert json.loads(dict(letter.headers)["nakadipy-record"]) == {
        "key": {"key": "a", "start_ms": 0, "end_ms": 10},
        "value": 0,
    }


def test_a_failing_joiner_costs_only_its_own_result(drive):
    builder = StreamsBuilder(on_processing_error="skip")
    window = JoinWindow(ms(10), grace=ms(0))
    builder.stream("a").join(builder.stream("b"), lambda a, b: b / a, window=window).to("out")
    driver = drive(builder)
    for topic, value in (("a", 0), ("a", 2), ("b", 1)):
        driver.send(topic, "k", value)
    assert values(driver) == [0.5]


def test_a_failing_aggregator_leaves_the_sessions_that_it_would_have_merged(drive):
    builder = StreamsBuilder(on_processing_error="skip")
    sessions = builder.stream("in").group_by_key().windowed_by(Session(ms(5), grace=ms(50)))
    sessions.reduce(lambda a, b: a + b, name="sums")
    driver = drive(builder)
    for value, time in ((1, 0), (2, 10), ("x", 5)):
        driver.send("in", "k", value, timestamp_ms=time)
    assert [value for _, value in driver.session_store("sums").all()] == [1, 2]


def test_a_punctuator_that_raises_follows_the_policy_and_fires_again(drive):
    class Faulty(Processor):
        def init(self, context):
            context.schedule(ms(1), lambda now: 1 / 0, clock="wall")

        def process(self, key, value):
            pass

    builder = StreamsBuilder(on_processing_error=LETTERS)
    builder.stream("in").process(Faulty)
    driver = drive(builder)
    driver.advance_wall_clock(ms(1))
    driver.advance_wall_clock(ms(1))
    assert pairs(driver, "letters") == [(None, None)] * 2


def test_a_function_can_choose_the_policy(drive):
    def choose(failure):
        return "skip" if isinstance(failure.error, ZeroDivisionError) else "fail"

    driver = drive(inverting(on_processing_error=choose))
    driver.send("in", "k", 0)
    with pytest.raises(ProcessingError, match="TypeError"):
        driver.send("in", "k", "text")


@pytest.mark.parametrize("policy", [lambda failure: None, lambda failure: 1 / 0])
def test_a_broken_policy_skips_nothing(drive, policy):
    with pytest.raises(TopologyError, match="on_processing_error failed"):
        drive(inverting(on_processing_error=policy)).send("in", "k", 0)


def test_a_value_that_its_sink_cannot_write_follows_the_policy(builder, drive):
    builder.stream("in").to("out", value_serde="long")
    with pytest.raises(ProcessingError, match="value of type str cannot be written to topic 'out'"):
        drive(builder).send("in", "k", "seven")


def test_state_that_no_longer_fits_its_serde_is_never_skipped(drive):
    def summing(serde):
        builder = StreamsBuilder(on_processing_error="skip")
        builder.stream("in").group_by_key().count(name="counts", value_serde=serde)
        return builder.build()

    driver = drive(summing("json"))
    driver.send("in", "k", 1)
    with pytest.raises(StateError, match="Go back to the serde that wrote it"):
        driver.restart(summing("long"))


def test_an_errors_text_cannot_forge_a_line(builder, drive):
    def fail(value):
        raise ValueError(value)

    builder.stream("in").foreach(fail)
    with pytest.raises(ProcessingError) as caught:
        drive(builder).send("in", "k", "\x1b[2J\r\nforged")
    assert str(caught.value).isprintable()


def test_a_letter_can_leave_out_what_the_step_was_given(drive):
    driver = drive(inverting(on_processing_error=DeadLetterTopic("letters", with_record=False)))
    driver.send("in", "k", 0)
    (letter,) = driver.read("letters")
    assert (letter.value, "nakadipy-record" in dict(letter.headers)) == (b"0", False)


def test_a_row_that_cannot_be_regrouped_costs_only_itself(drive):
    builder = StreamsBuilder(on_processing_error="skip")
    groups = builder.table("in").group_by(lambda row: (row["group"], row["n"]))
    groups.reduce(lambda a, b: a + b, lambda a, b: a - b).to_stream().to("out")
    driver = drive(builder)
    for row in ({"group": "x", "n": 1}, {"n": 2}, {"group": "x", "n": 5}, {"group": "x", "n": 7}):
        driver.send("in", "k", row)
    assert (values(driver), driver.dropped) == ([1, 0, 5, 7], {"skipped": 1})


class Greedy:
    """A serde for which there is never enough memory."""

    def serialize(self, value):
        return b"x"

    def deserialize(self, data):
        raise MemoryError


@pytest.mark.parametrize("policy", ["skip", LETTERS])
def test_running_out_of_memory_drops_no_record(drive, policy):
    builder = StreamsBuilder(on_deserialization_error=policy)
    builder.stream("in", value_serde=Greedy()).to("out")
    with pytest.raises(DeserializationError, match="ran out of memory"):
        drive(builder).send("in", "k", 1)
