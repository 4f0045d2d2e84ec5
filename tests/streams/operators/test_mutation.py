"""A function may change what it is given. Each case must come out as if it had not."""

import copy

import pytest

from nakadipy.streams import Hopping, JoinWindow, Session, Sliding, StreamsBuilder
from tests.helpers.streams import ms, pairs, values

HOPS = Hopping(ms(10), ms(5), grace=ms(50))
SLIDES = Sliding(ms(10), grace=ms(50))
SESSIONS = Session(ms(3), grace=ms(50))
NEAR = JoinWindow(ms(10), grace=ms(50))
JSON_KEYS = {"key_serde": "json"}


def spoil(thing):
    parts = thing.values() if isinstance(thing, dict) else thing
    if isinstance(thing, dict | list):
        for part in parts:
            spoil(part)
        thing.clear()
    elif hasattr(thing, "key"):
        spoil(thing.key)


class Case:
    """Its functions work on copies, and then spoil the originals in the places named."""

    def __init__(self, spoils):
        self.builder = StreamsBuilder()
        self._spoils = spoils

    def stream(self, topic="a"):
        return self.builder.stream(topic, **JSON_KEYS)

    def table(self, topic="a", **options):
        return self.builder.table(topic, **JSON_KEYS, **options)

    def one(self, function):
        return lambda key, value: self._call(function, key, value)

    def two(self, function):
        return lambda key, first, second: self._call(function, key, first, second)

    def _call(self, function, key, *given):
        result = function(*copy.deepcopy((key, *given)))
        spoil([key] * ("key" in self._spoils) + [*given] * ("values" in self._spoils))
        return result

    def collected(self, window=None, **options):
        grouped = self.stream().group_by_key()
        functions = [self.two(lambda key, value, so_far: [*so_far, [key, value]])]
        if window is SESSIONS:
            functions.append(self.two(lambda key, first, second: [*first, key, *second]))
        grouped = grouped.windowed_by(window) if window else grouped
        return grouped.aggregate(list, *functions, **options)

    def regrouped(self, table):
        groups = table.group_by(self.one(lambda key, value: (key, value)), **JSON_KEYS)
        add = self.two(lambda key, value, so_far: [*so_far, key, value])
        return groups.aggregate(list, add, self.two(lambda key, value, so_far: [so_far, value]))

    @property
    def joiner(self):
        return self.two(lambda key, left, right: [key, left, right])

    @property
    def mapper(self):
        return self.one(lambda key, value: [key, value])


STEPS = {
    "flat_map": lambda c: c.stream().flat_map_values(lambda value: [value] * 3),
    "split": lambda c: c.stream().split(none=lambda value: False, default="all")["all"],
    "aggregate": lambda c: c.collected(),
    "reduce": lambda c: c.stream().group_by_key().reduce(lambda first, second: [first, second]),
    "hopping": lambda c: c.collected(HOPS),
    "hopping reduce": lambda c: c.stream().group_by_key().windowed_by(HOPS).reduce(lambda a, b: b),
    "sliding": lambda c: c.collected(SLIDES),
    "session": lambda c: c.collected(SESSIONS),
    "cache": lambda c: c.collected(HOPS, cache=True),
    "suppress": lambda c: c.collected().suppress(ms(2)),
    "stream join": lambda c: c.stream().outer_join(c.stream("b"), c.joiner, window=NEAR),
    "lookup": lambda c: c.stream().left_join(c.table("b"), c.joiner),
    "global lookup": lambda c: c.stream().join(c.builder.global_table("b", **JSON_KEYS), c.joiner),
    "mapped lookup": lambda c: c.stream().join(c.table("b").map_values(c.mapper), c.joiner),
    "table map": lambda c: c.table().map_values(c.mapper, name="mapped"),
    "table join": lambda c: c.regrouped(c.table().outer_join(c.table("b"), c.joiner)),
    "foreign key": lambda c: c.table().join(c.table("b"), c.joiner, foreign_key=lambda v: [0]),
    "regroup": lambda c: c.regrouped(c.table(cache=True).map_values(c.mapper)),
    "table filter": lambda c: c.table().filter(c.one(lambda key, value: True), name="kept"),
    "split predicate": lambda c: c.stream().split(none=c.one(lambda k, v: False), default="all")[
        "all"
    ],
    "foreign key function": lambda c: c.table().join(
        c.table("b"), c.joiner, foreign_key=c.one(lambda k, v: [0])
    ),
    "lookup key function": lambda c: c.stream().join(
        c.builder.global_table("b", **JSON_KEYS), c.joiner, key=c.one(lambda k, v: k)
    ),
}


def outcome(drive, step, spoils):
    """The output, and what the stores were given."""
    case = Case(spoils)
    result = STEPS[step](case)
    result = result.to_stream() if hasattr(result, "to_stream") else result
    meddle = (lambda key, value: spoil([key, value])) if "results" in spoils else (lambda v: None)
    result.foreach(meddle)
    result.to("out")
    result.foreach(meddle)
    topology = case.builder.build()
    driver = drive(topology, auto_commit=False)
    for number, time_ms in enumerate([20, 26, 23, 23, 31, 22, 40, 200]):
        for topic in sorted(topology.plan().input_topics, reverse=True):
            driver.send(topic, [number % 3 // 2], {"n": [number]}, timestamp_ms=time_ms)
        if number % 2:
            driver.commit()
    topics = [
        "out",
        *(
            spec.changelog_topic
            for spec in topology.plan().stores.values()
            if spec.changelog is not None
        ),
    ]
    return {topic: [(m.key, m.value) for m in driver.read_raw(topic)] for topic in topics}


@pytest.mark.parametrize("spoils", ["values", "results", "key"])
@pytest.mark.parametrize("step", STEPS)
def test_spoiling_changes_neither_the_output_nor_a_store(drive, step, spoils):
    expected = outcome(drive, step, ())
    assert expected["out"]
    assert outcome(drive, step, (spoils,)) == expected


def test_a_generator_may_yield_one_object_again_after_changing_it(builder, drive):
    def numbered(value):
        for number in range(2):
            value["number"] = number
            yield value

    builder.stream("in").flat_map_values(numbered).to("out")
    driver = drive(builder)
    driver.send("in", "k", {})
    assert values(driver) == [{"number": 0}, {"number": 1}]


def test_an_aggregator_may_change_an_initial_value_in_place(builder, drive):
    def append(value, so_far):
        so_far.append(value)
        return so_far

    builder.stream("in").group_by_key().aggregate([], append).to_stream().to("out")
    driver = drive(builder)
    for key, value in [("a", 1), ("b", 2), ("a", 3)]:
        driver.send("in", key, value)
    assert pairs(driver) == [("a", [1]), ("b", [2]), ("a", [1, 3])]


def test_a_value_that_is_read_from_a_store_is_a_copy(builder, drive):
    builder.table("in", name="rows")
    driver = drive(builder, auto_commit=False)
    driver.send("in", "k", {"n": [1]})
    rows = driver.kv_store("rows")
    spoil([rows.get("k"), *(value for _, value in rows.all())])
    assert rows.get("k") == {"n": [1]}
