"""Errors point to the line that added a step, and nothing else depends on that line."""

import pytest

from nakadipy.streams import (
    DeadLetterTopic,
    DeserializationError,
    ProcessingError,
    StreamsBuilder,
    TopologyError,
)

PROGRAM = """\
numbers = builder.stream("in")
inverses = (
    numbers.filter(lambda n: n != 5)
    .map_values(lambda n: 1 / n)
)
for name in ("ratios", None):
    inverses.group_by_key().aggregate(int, lambda n, _: 1 / (n - (1 if name else 0.5)), name=name)
"""


def program(blank_lines=0, **policies):
    builder = StreamsBuilder(**policies)
    source = "\n" * blank_lines + PROGRAM.replace("lambda n, _:", "lambda n, _, name=name:")
    exec(compile(source, "app.py", "exec"), {"builder": builder})
    return builder


@pytest.mark.parametrize(
    ("value", "kind", "label"),
    [
        (b"{", DeserializationError, "app.py:1: source-1"),
        (b"0", ProcessingError, "app.py:4: map-values-1"),
        (b"1", ProcessingError, "app.py:7: ratios"),
        (b"2", ProcessingError, "app.py:7: aggregate-2"),
    ],
)
def test_an_error_begins_with_the_users_line_and_name(drive, value, kind, label):
    with pytest.raises(kind) as caught:
        drive(program()).send("in", "k", value, value_serde="bytes")
    assert str(caught.value).startswith(f"{label} failed on topic in, partition 0, offset 0: ")


def test_the_log_has_the_line_but_a_dead_letter_and_the_description_do_not(drive, logs):
    found = []
    for blank_lines in (0, 10):
        builder = program(blank_lines, on_processing_error=DeadLetterTopic("dead"))
        driver = drive(builder)
        driver.send("in", "k", 1, timestamp_ms=1)
        (letter,) = driver.read_raw("dead")
        found.append((letter.headers, builder.build().describe()))
    assert found[0] == found[1]
    assert dict(letter.headers)["nakadipy-node"] == b"aggregate-1"
    steps = [line["step"] for line in logs.saying("a record was dropped")]
    assert steps == ["app.py:7: ratios", "app.py:17: ratios"]


def built(source):
    builder = StreamsBuilder()
    exec(compile(source, "app.py", "exec"), {"builder": builder, "Slow": Slow})
    return builder


class Slow:
    async def serialize(self, value):
        return value

    def deserialize(self, data):
        return data


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ('builder.table("in", name="mine")', b"{"),
        ('builder.stream("in").group_by(lambda n: n).count(name="mine")', b"1"),
    ],
    ids=["a table's source", "a repartition"],
)
def test_the_nodes_that_come_with_a_named_step_have_its_name(drive, source, value):
    with pytest.raises((DeserializationError, ProcessingError), match=r"^app\.py:1: mine failed"):
        drive(built(source)).send("in", "k", value, value_serde="bytes")


@pytest.mark.parametrize(
    ("source", "label"),
    [
        ('builder.stream("in")\nbuilder.table("in")', "app.py:1: source-1"),
        ('numbers = builder.stream("in")\nnumbers.to("out", value_serde=Slow())', "app.py:2: "),
    ],
    ids=["a topic read twice", "an async serde"],
)
def test_a_refusal_that_comes_at_a_later_line_names_the_earlier_one(source, label):
    with pytest.raises(TopologyError, match=label):
        built(source).build()
