"""`concurrency=` in the test driver and with `--local`, and what is refused."""

import asyncio
import json

import pytest

from nakadipy import Retry
from nakadipy.streams import DeadLetterTopic, Record, StreamsBuilder, TopologyError
from nakadipy.testing import TopologyTestDriver


async def doubled(key, value):
    await asyncio.sleep(0)
    return [key, value * 2]


async def one_by_one(key, value):
    yield key
    yield value * 2


class Client:
    async def __call__(self, key, value):
        return await doubled(key, value)


def run(builder, value=4):
    with TopologyTestDriver(builder.build(), auto_commit=False) as driver:
        driver.send("in", "k", value, timestamp_ms=7, headers={"h": b"1"})
        return driver.read("out")


FUNCTIONS = [doubled, Client(), lambda k, v: doubled(k, v), lambda k, v: [k, v * 2]]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_map_values_gives_its_result_at_once(function):
    builder = StreamsBuilder()
    builder.stream("in").map_values(function, concurrency=8).to("out")
    assert run(builder) == [Record("k", ["k", 8], 7, (("h", b"1"),))]


@pytest.mark.parametrize("function", [*FUNCTIONS, one_by_one])
def test_flat_map_values_gives_each_item(function):
    builder = StreamsBuilder()
    builder.stream("in").flat_map_values(function, concurrency=8).to("out")
    assert [record.value for record in run(builder)] == ["k", 8]


def test_a_retry_gets_the_value_as_it_came():
    builder, seen = StreamsBuilder(), []

    async def call(value):
        seen.append(value.pop("n"))
        if len(seen) < 3:
            raise Retry

    builder.stream("in").foreach(call, concurrency=8)
    builder.stream("in").to("out")
    run(builder, {"n": 1})
    assert seen == [1, 1, 1]


def test_a_dead_letter_has_the_value_as_it_came():
    builder = StreamsBuilder(on_processing_error=DeadLetterTopic("out"))
    builder.stream("in").foreach(lambda value: 1 / value.pop("n"), concurrency=8)
    (letter,) = run(builder, {"n": 0})
    assert json.loads(dict(letter.headers)["nakadipy-record"])["value"] == {"n": 0}


def test_foreach_refuses_a_generator_that_nothing_would_run():
    builder = StreamsBuilder(on_processing_error="skip")
    builder.stream("in").foreach(one_by_one, concurrency=8)
    with pytest.raises(TopologyError, match="nothing here iterates"):
        run(builder)


@pytest.mark.parametrize(
    ("function", "concurrency", "message"),
    [
        (doubled, None, "add concurrency=1 or more"),
        (doubled, 0, "concurrency is 0"),
        (doubled, True, "concurrency is True"),
        (doubled, 1001, "at most 1000"),
        (lambda: 1, 2, r"needs a function of \(value\)"),
        ("text", 2, "not a str"),
    ],
)
@pytest.mark.parametrize("step", ["map_values", "flat_map_values", "foreach"])
def test_bad_use_is_refused(step, function, concurrency, message):
    with pytest.raises(TopologyError, match=message):
        getattr(StreamsBuilder().stream("in"), step)(function, concurrency=concurrency)


def test_a_store_on_both_sides_needs_a_topic_between_them():
    def build(between):
        builder = StreamsBuilder()
        table = builder.table("rows")
        called = builder.stream("in").join(table, max).map_values(str, concurrency=2)
        between(called).join(table, max).to("out")
        return builder.build()

    with pytest.raises(TopologyError, match=r"\.py:\d+: map-values-1 .* 'rows-table'\. Call repar"):
        build(lambda stream: stream)
    assert "map-values-1" in build(lambda stream: stream.repartition()).describe()


def test_a_local_run_awaits_the_function(command):
    program = """
        from nakadipy.streams import StreamsBuilder

        async def call(value):
            return value["n"] * 2

        builder = StreamsBuilder()
        builder.stream("in").map_values(call, concurrency=4).to("out")
        topology = builder.build()
    """
    command.write("app.py", program)
    command.write("in.jsonl", '{"n": 1}\n{"n": 2}\n')
    process = command.run("streams", "run", "app:topology", "--local", "in=in.jsonl")
    values = [json.loads(line)["value"] for line in process.out.splitlines()]
    assert (process.code, values) == (0, [2, 4])
