"""An aggregate's function that returns None deletes the aggregate, which draws a warning."""

import pytest

from nakadipy.streams import Session, Sliding, Tumbling
from tests.helpers.streams import ms, values

SESSIONS = Session(ms(5), grace=ms(0))


def append(value, so_far):
    so_far.append(value)


def plus(first, second):
    return first + second


def rows(stream):
    return stream.to_table().group_by(lambda value: ("all", value))


KINDS = {
    "aggregate": lambda s: s.group_by_key().aggregate(list, append, name="x"),
    "reduce": lambda s: s.group_by_key().reduce(append, name="x"),
    "cogroup": lambda s: s.group_by_key().cogroup(append).aggregate(list, name="x"),
    "tumbling": lambda s: (
        s.group_by_key().windowed_by(Tumbling(ms(5), grace=ms(0))).aggregate(list, append, name="x")
    ),
    "sliding": lambda s: (
        s.group_by_key().windowed_by(Sliding(ms(5), grace=ms(0))).reduce(append, name="x")
    ),
    "session": lambda s: s.group_by_key().windowed_by(SESSIONS).reduce(append, name="x"),
    "merger": lambda s: (
        s.group_by_key().windowed_by(SESSIONS).aggregate(list, plus, merger=append, name="x")
    ),
    "a table's adder": lambda s: rows(s).aggregate(list, append, plus, name="x"),
    "a table's subtractor": lambda s: rows(s).aggregate(list, plus, append, name="x"),
    "a table's reduce": lambda s: rows(s).reduce(plus, append, name="x"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_warning_comes_once_and_names_the_store_and_the_function(builder, drive, logs, kind):
    KINDS[kind](builder.stream("in"))
    driver = drive(builder)
    for n in range(5):
        driver.send("in", "k", [n], timestamp_ms=10)
    (line,) = logs.problems
    assert "returned None, which deletes" in line["event"]
    assert (line["store"], line["function"].split()[0]) == ("x", "append")


def test_none_still_deletes_and_other_false_results_draw_no_warning(builder, drive, logs):
    last = builder.stream("in").group_by_key().aggregate(int, lambda v, _: None if v == "x" else v)
    last.to_stream().to("out")
    driver = drive(builder)
    for value in (0, [], ""):
        driver.send("in", "k", value)
    assert logs.problems == []
    driver.send("in", "k", "x")
    assert values(driver) == [0, [], "", None]
