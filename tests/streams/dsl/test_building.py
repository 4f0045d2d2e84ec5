import functools
import itertools
import re
import traceback

import pytest

from nakadipy.streams import (
    Hopping,
    JoinWindow,
    Processor,
    Session,
    StreamsBuilder,
    Topology,
    TopologyError,
    Tumbling,
    key_value_store,
)
from tests.helpers.streams import ms, values

TENS = Tumbling(ms(10), grace=ms(0))
NEAR = JoinWindow(ms(10), grace=ms(0))


class Idle(Processor):
    def process(self, key, value):
        pass


class Tagger:
    def __call__(self, key, value):
        return key + value

    def one(self, value):
        return value + "!"


async def later(value):
    pass


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda value: value, "7"),
        (lambda key, value: key, "k"),
        (lambda value, times=2: value * times, "77"),
        (lambda key, value, end="!": key + value + end, "k7!"),
        (lambda *values: values, ["7"]),
        (int, 7),
        (float, 7.0),
        (list, ["7"]),
        (len, 1),
        (str.split, ["7"]),
        ("<{}>".format, "<7>"),
        (Tagger(), "k7"),
        (Tagger().one, "7!"),
        (functools.partial(Tagger(), "p"), "p7"),
    ],
)
def test_a_functions_signature_says_whether_it_gets_the_key(builder, drive, function, expected):
    builder.stream("in").map_values(function).to("out")
    driver = drive(builder)
    driver.send("in", "k", "7")
    assert values(driver) == [expected]


MISTAKES = [
    (lambda b, s: s.filter(lambda: True), r"\(value\) or \(key, value\), but <lambda> takes \(\)"),
    (lambda b, s: s.map(lambda a, b, c: a), r"takes \(a, b, c\)"),
    (lambda b, s: s.peek(lambda value, *, must: 1), "wrap it in a lambda"),
    (lambda b, s: s.peek(later), "cannot await"),
    (lambda b, s: s.select_key("name"), "not a str"),
    (lambda b, s: s.to("out", value_serde="jsn"), "Did you mean 'json'"),
    (lambda b, s: s.to("out", key_serde=3), "no serde"),
    (lambda b, s: s.to("out", value_serde=Tagger), "cannot be read from JSON"),
    (lambda b, s: s.to("no spaces"), "cannot name a topic"),
    (lambda b, s: s.split(), "split.name=predicate"),
    (lambda b, s: s.process(Idle()), "pass the class"),
    (lambda b, s: s.process(Processor), "needs a method process"),
    (lambda b, s: s.process(Tagger), "subclass of Processor"),
    (lambda b, s: s.process(Idle, stores=["totals"]), "no store 'totals'"),
    (lambda b, s: s.merge(StreamsBuilder().stream("x")), "another builder"),
    (lambda b, s: b.table("in"), r"read already .*py:\d+: source-1"),
    (lambda b, s: b.stream([]), "at least one topic"),
    (lambda b, s: s.group_by_key().count(nmae="x"), "Did you mean 'name'"),
    (lambda b, s: s.group_by_key().count(retention=ms(5)), "no option of count named 'retention'"),
    (lambda b, s: s.group_by_key().count(backend="disk"), "no backend"),
    (
        lambda b, s: [s.group_by_key().count(name=name) for name in ("a.b", "A_b")],
        "store named 'a.b' already",
    ),
    (lambda b, s: s.group_by_key().reduce(lambda value: value), r"\(so_far, value\)"),
    (lambda b, s: s.group_by_key().aggregate(lambda value: 0, max), "initializer"),
    (lambda b, s: s.group_by_key().windowed_by(ms(5)), "needs Tumbling"),
    (lambda b, s: s.group_by_key().windowed_by(TENS).count(retention=ms(9)), "at least 10"),
    (
        lambda b, s: s.group_by_key().windowed_by(Session(ms(1), grace=ms(0))).aggregate(int, max),
        "merger",
    ),
    (lambda b, s: Tumbling(60, grace=ms(0)), "must be a timedelta"),
    (lambda b, s: Tumbling(ms(0.5), grace=ms(0)), "whole number"),
    (lambda b, s: Hopping(ms(5), ms(6), grace=ms(0)), "would be lost"),
    (lambda b, s: s.group_by_key().count().suppress(), "give a time limit"),
    (
        lambda b, s: s.group_by_key().windowed_by(TENS).count().suppress(when_full="emit"),
        "not final",
    ),
    (lambda b, s: s.join(b.stream("x"), max), "needs window="),
    (lambda b, s: s.join(b.stream("x"), lambda both: both, window=NEAR), r"\(left, right\)"),
    (lambda b, s: s.join(b.table("x"), max, window=NEAR), "leave window out"),
    (lambda b, s: s.join(b.table("x"), max, key=str), "call select_key"),
    (lambda b, s: s.outer_join(b.table("x"), max), "use left_join"),
    (lambda b, s: b.table("x").join(s, max), "needs a Table, not a Stream"),
    (
        lambda b, s: (s.repartition(partitions=2).merge(s.repartition(partitions=3)), b.build()),
        "partitions=3",
    ),
    (
        lambda b, s: (s.repartition(name="x").to("x-repartition"), b.build()),
        "internal topic's name",
    ),
    (lambda b, s: s.join(b.stream("x", key_serde="long"), max, window=NEAR), "same key serde"),
    (lambda b, s: s.join(b.table("x", key_serde="json"), max), "same key serde"),
    (lambda b, s: b.table("x", key_serde="int").join(b.table("y", key_serde="long"), max), "same"),
    (lambda b, s: s.join(s.group_by_key().windowed_by(TENS).count(), max), "same windows"),
    (
        lambda b, s: s.group_by_key().cogroup(max).cogroup(s.group_by(len, key_serde="int"), max),
        "same",
    ),
    (lambda b, s: s.group_by_key().aggregate(bytearray, max), "give a value_serde"),
    (lambda b, s: StreamsBuilder().build(), "reads no topic"),
    (lambda b, s: StreamsBuilder(on_processing_error="ignore"), "no policy"),
    (lambda b, s: Topology().add_sink("sink", "out", "nowhere"), "Add parents before"),
    (lambda b, s: b.build().add_source("source-1", "x"), "node named 'source-1' already"),
    (lambda b, s: (s.to("out"), b.build().add_processor("p", Idle, "sink-1")), "is a sink"),
    (lambda b, s: (s.to_table(), b.build().add_sink("s", "out", "table-1")), "to_stream"),
    (lambda b, s: b.build().add_store(key_value_store("x"), "nobody"), "no processor"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_refused_at_its_line_with_a_remedy(builder, mistake, message):
    with pytest.raises(TopologyError, match=message) as caught:
        mistake(builder, builder.stream("in"))
    lines = [
        frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__
    ]
    assert mistake.__code__.co_firstlineno in lines


def test_topics_that_are_joined_need_as_many_partitions(builder, drive):
    builder.stream("a").join(builder.table("b"), max)
    with pytest.raises(TopologyError, match=r"'a' has 2, 'b' has 3.*repartition\(partitions=3\)"):
        drive(builder, partitions={"a": 2, "b": 3})


def internal_names(builder):
    return sorted(
        set(re.findall(r"(?:internal topic|store|changelog) ([\w.-]+)", builder.build().describe()))
    )


def test_a_rekeyed_stream_is_repartitioned_once_and_only_for_steps_that_need_it(builder):
    source = builder.stream("in")
    source.map_values(str).filter(bool).group_by_key().count(name="plain", changelog=False)
    rekeyed = source.select_key(str)
    rekeyed.to("out")
    rekeyed.join(builder.global_table("everywhere"), max)
    rekeyed.group_by_key().count(name="first", changelog=False)
    rekeyed.group_by_key().windowed_by(TENS).count(changelog=False)
    rekeyed.join(builder.table("table"), max)
    assert [name for name in internal_names(builder) if "repartition" in name] == [
        "first-repartition"
    ]


def test_stateless_steps_rename_nothing():
    def build(stream_step, table_step):
        builder = StreamsBuilder()
        source = stream_step(builder.stream("in"))
        counts = table_step(stream_step(source.select_key(str)).group_by_key().count())
        table = table_step(stream_step(source.repartition()).to_table())
        table_step(counts.join(table, max, foreign_key=str)).suppress(ms(5))
        stream_step(source.map(max)).left_join(
            stream_step(builder.stream("other")), max, window=NEAR
        )
        table.group_by(max).count()
        return internal_names(builder)

    padded = build(
        lambda stream: stream.filter(bool).map_values(str).peek(str).split(all=bool)["all"],
        lambda table: table.filter(bool).map_values(str),
    )
    assert padded == build(lambda stream: stream, lambda table: table)
    assert {"count-1", "count-1-repartition", "count-2-changelog", "join-1-left-repartition"} < set(
        padded
    )


@pytest.fixture
def counting(builder):
    builder.stream("in").group_by(str).count(name="counts").to_stream().to("out")
    return builder.build()


def test_describe_gives_text(counting):
    assert counting.describe().splitlines() == [
        "Sub-topology 0",
        "  source-1 (reads in) -> group-by-1",
        "  group-by-1 -> drop-null-keys-1",
        "  drop-null-keys-1 -> send-1",
        "  send-1 (writes internal topic counts-repartition)",
        "Sub-topology 1",
        "  receive-1 (reads internal topic counts-repartition) -> count-1",
        "  count-1 (uses counts) -> to-stream-1",
        "  to-stream-1 -> sink-1",
        "  sink-1 (writes out)",
        "  store counts: key-value, changelog counts-changelog",
    ]


def test_describe_gives_mermaid_in_which_every_edge_joins_declared_boxes(counting):
    chart = counting.describe("mermaid")
    labels = dict(re.findall(r'^ +(\w+)[\[(]+"(.*)"', chart, re.MULTILINE))
    edges = {(labels[a], labels[b]) for a, b in re.findall(r"(\w+) -\S+ (\w+)", chart)}
    path = [
        "in",
        "source-1",
        "group-by-1",
        "drop-null-keys-1",
        "send-1",
        "counts-repartition",
        "receive-1",
        "count-1",
        "to-stream-1",
        "sink-1",
        "out",
    ]
    assert chart.startswith("flowchart TD\n")
    assert edges == {*itertools.pairwise(path), ("count-1", "counts")}


def test_a_computed_topic_is_read_as_bytes_if_its_serde_is_in_doubt(builder, drive):
    source = builder.stream("in")
    source.to(lambda value: "whole", value_serde="long")
    source.to(lambda value: "out", value_serde="short")
    driver = drive(builder)
    driver.send("in", "k", 1)
    assert values(driver) == [b"\0\1"]
