"""A function that only makes a coroutine or a generator has done nothing, and is refused."""

import asyncio
import concurrent.futures

import pytest

from nakadipy.streams import (
    JoinWindow,
    Processor,
    Session,
    StreamsBuilder,
    TopologyError,
    Tumbling,
    key_value_store,
    transducers,
)
from tests.helpers.streams import ms, values


async def save(*_):
    return 1


def lazily(*_):
    yield 1


async def lazily_async(*_):
    yield 1


def processor(**methods):
    return type("Own", (Processor,), {"process": lambda self, key, value: None} | methods)


def transducer(**methods):
    usual = {"step": lambda self, state, value: (None, [value])}
    return type("Own", (transducers.Transducer,), usual | methods)()


def serde(**methods):
    usual = {"serialize": lambda self, value: b"1", "deserialize": lambda self, data: 1}
    return type("Own", (), usual | methods)()


def punctuating(call):
    return processor(init=lambda self, context: context.schedule(ms(1), call))


def first(a, b):
    return a


# Each takes the builder, a stream, and functions of one and of two arguments.
IGNORED_OR_TESTED = {
    "foreach": lambda b, s, f, g: s.foreach(f),
    "foreach with the key": lambda b, s, f, g: s.foreach(g),
    "peek": lambda b, s, f, g: s.peek(f),
    "filter": lambda b, s, f, g: s.filter(f),
    "filter with the key": lambda b, s, f, g: s.filter(g),
    "filter_not": lambda b, s, f, g: s.filter_not(f),
    "split": lambda b, s, f, g: s.split(some=f),
    "a table's filter": lambda b, s, f, g: s.to_table().filter(f),
    "a global filter": lambda b, s, f, g: s.join(b.global_table("rows").filter(f), first),
    "process": lambda b, s, f, g: s.process(processor(process=lambda self, k, v: f(v))),
    "init": lambda b, s, f, g: s.process(processor(init=lambda self, context: f(1))),
    "close": lambda b, s, f, g: s.process(processor(close=lambda self: f(1))),
    "punctuator": lambda b, s, f, g: s.process(punctuating(f)),
    **{
        f"transducers.{name}": lambda b, s, f, g, name=name: s.transduce(
            getattr(transducers, name)(f)
        )
        for name in ("filter", "remove", "take_while", "drop_while", "halt_when")
    },
}
PASSED_ON = {
    **{
        name: lambda b, s, f, g, name=name: getattr(s, name)(f)
        for name in ("map", "map_values", "flat_map", "flat_map_values", "select_key", "to")
    },
    "partitioner": lambda b, s, f, g: s.to("out", partitioner=lambda k, v, n: f(v)),
    "timestamp": lambda b, s, f, g: b.stream("rows", timestamp=f),
    "deserialize": lambda b, s, f, g: b.stream(
        "rows", value_serde=serde(deserialize=lambda self, data: f(data))
    ),
    "a table's map_values": lambda b, s, f, g: s.to_table().map_values(f),
    "a table's group_by": lambda b, s, f, g: s.to_table().group_by(f).count(),
    "reduce": lambda b, s, f, g: s.group_by_key().reduce(g),
    "aggregate": lambda b, s, f, g: s.group_by_key().aggregate(int, g),
    "initializer": lambda b, s, f, g: s.group_by_key().aggregate(lambda: f(1), first),
    "merger": lambda b, s, f, g: (
        s.group_by_key().windowed_by(Session(ms(5), grace=ms(0))).aggregate(int, first, merger=g)
    ),
    "stream join": lambda b, s, f, g: s.join(
        b.stream("rows"), g, window=JoinWindow(ms(5), grace=ms(0))
    ),
    "lookup": lambda b, s, f, g: s.join(b.table("rows"), g),
    "global key": lambda b, s, f, g: s.join(b.global_table("rows"), first, key=f),
    "table join": lambda b, s, f, g: s.to_table().join(b.table("rows"), g),
    "foreign key": lambda b, s, f, g: s.to_table().join(b.table("rows"), first, foreign_key=f),
    **{
        f"transducers.{name}": lambda b, s, f, g, name=name: s.transduce(
            getattr(transducers, name)(g if "indexed" in name else f)
        )
        for name in ("map", "keep", "mapcat", "partition_by", "map_indexed", "keep_indexed")
    },
    "halt_when's last": lambda b, s, f, g: s.transduce(transducers.halt_when(bool, f)),
    "step": lambda b, s, f, g: s.transduce(transducer(step=lambda self, state, v: f(v))),
    "complete": lambda b, s, f, g: s.transduce(
        transducers.take(1), transducer(complete=lambda self, state: f(state))
    ),
}


def run(drive, add, work):
    builder = StreamsBuilder(on_processing_error="skip", on_deserialization_error="skip")
    add(builder, builder.stream("in"), lambda v: work(v), lambda a, b: work(a, b))
    with drive(builder) as driver:
        for topic in ("rows", "in", "in"):
            if topic == "in" or "rows" in builder.build().describe():
                driver.send(topic, "k", 1)


@pytest.mark.parametrize("place", IGNORED_OR_TESTED | PASSED_ON)
def test_a_coroutine_ends_the_application_whatever_the_policy(drive, place):
    with pytest.raises(TopologyError, match=r"<lambda> at .*test_unrun.py:\d+, returned a corou"):
        run(drive, (IGNORED_OR_TESTED | PASSED_ON)[place], save)


@pytest.mark.parametrize("work", [lazily, lazily_async, lambda *given: map(print, given)])
@pytest.mark.parametrize("place", IGNORED_OR_TESTED)
def test_so_does_a_generator_that_nothing_would_run(drive, place, work):
    with pytest.raises(TopologyError, match=r"nothing here iterates|yielded its output"):
        run(drive, IGNORED_OR_TESTED[place], work)


@pytest.mark.parametrize(
    "work", [lambda v: [save(v), save(v)], lambda v: save(v) if v == 3 else v == 2 or None]
)
def test_also_in_a_list_or_only_for_a_later_record(builder, drive, work):
    builder.stream("in").foreach(work)
    driver = drive(builder)
    with pytest.raises(TopologyError, match=r"function of foreach, .* asyncio.run"):
        [driver.send("in", "k", n) for n in (1, 2, 3)]


def test_work_that_is_run_is_not_refused(builder, drive):
    stream = builder.stream("in").peek(lambda v: asyncio.run(save(v))).peek(lambda v: [v])
    stream = stream.peek(lambda v: concurrent.futures.Future()).filter(lambda v: [v])
    stream.map_values(lambda v: (v + n for n in (0, 1))).flat_map_values(lambda g: g).to("out")
    (driver := drive(builder)).send("in", "k", 1)
    assert values(driver) == [1, 2]


@pytest.mark.parametrize(
    "add",
    [
        lambda s: s.foreach(type("Own", (), {"__call__": save})()),
        lambda s: s.to("out", value_serde=serde(serialize=save)),
        lambda s: s.to_table(name="rows", value_serde=serde(deserialize=save)),
        lambda s: s.process(
            processor(stores=[key_value_store("s", key_serde=serde(serialize=save))])
        ),
        lambda s: s.process(processor(close=save)),
        lambda s: s.transduce(transducer(complete=save)),
    ],
)
def test_what_shows_itself_async_is_refused_before_any_record(builder, drive, add):
    with pytest.raises(TopologyError, match="cannot await"):
        drive((add(builder.stream("in")), builder)[1])


@pytest.mark.parametrize("work", [save, lazily])
@pytest.mark.parametrize("policy", ["on_processing_error", "on_late_record"])
def test_a_policy_that_has_not_run_skips_nothing(drive, policy, work):
    builder = StreamsBuilder(**{policy: lambda failure: work(failure)})
    grouped = builder.stream("in").map_values(lambda v: 1 / v).group_by_key()
    grouped.windowed_by(Tumbling(ms(5), grace=ms(0))).count()
    (driver := drive(builder)).send("in", "k", 1, timestamp_ms=100)
    with pytest.raises(TopologyError, match=f"{policy} failed.*nothing here"):
        driver.send("in", "k", int(policy == "on_late_record"))


@pytest.mark.parametrize(
    ("step", "function"),
    [
        ("map", lambda value: ("k", save())),
        ("flat_map", lambda value: [("k", save())]),
        ("flat_map_values", lambda value: [save()]),
    ],
)
def test_a_coroutine_within_a_result_is_refused_too(drive, step, function):
    builder = StreamsBuilder(on_processing_error="skip")
    getattr(builder.stream("in"), step)(function)
    with pytest.raises(TopologyError, match="coroutine"):
        drive(builder).send("in", "k", 1)


def test_an_executors_map_is_running_already(builder, drive):
    saved = []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        builder.stream("in").foreach(lambda items: pool.map(saved.append, items))
        drive(builder).send("in", "k", [1, 2])
    assert saved == [1, 2]
