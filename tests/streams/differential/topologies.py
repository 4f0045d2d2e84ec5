"""The twins of those in java/Topologies.java, by the same names. They read topics a, b and c."""

from datetime import timedelta

from nakadipy.streams import (
    Hopping,
    JoinWindow,
    Processor,
    Session,
    Sliding,
    StreamsBuilder,
    Table,
    Tumbling,
    Windowed,
)


def build(name, **options):
    builder = StreamsBuilder(**options)
    result = TOPOLOGIES[name](builder)
    stream = result.to_stream() if isinstance(result, Table) else result
    stream.map(lambda key, value: (text(key), text(value))).to("out")
    return builder.build()


def text(item):
    if isinstance(item, Windowed):
        return f"{item.key}@{item.start_ms}+{item.end_ms - item.start_ms}"
    return None if item is None else str(item)


def ms(count):
    return timedelta(milliseconds=count)


def shown(value):
    return "_" if value is None else value


def pair(left, right):
    return shown(left) + shown(right)


def append(so_far, value):
    """It shows the order of the latest values, and is cut so that the recording stays small."""
    return pair(so_far, value)[-12:]


def initial():
    return "^"


def add(value, so_far):
    return append(so_far, value)


def add_or_delete(value, so_far):
    return None if shown(value) > "w" else append(so_far, value)


def subtract(value, so_far):
    return append(so_far, shown(value).upper())


def merge(first, second):
    return append(shown(first) + "|", second)


def keep(value):
    return ord(value[0]) % 3 != 0


def twice(value):
    return [value, "!"]


def double(value):
    return value + value


def group(value):
    code = sum((value or "").encode())
    return None if code % 7 == 0 else "ABCD"[code % 4]


class Batches(Processor):
    held = ""

    def init(self, context):
        for interval in (10, 7):
            context.schedule(ms(interval), lambda now_ms: context.forward("tick", self.held))

    def process(self, key, value):
        self.held = append(self.held, value)


def rekeyed(b, topic):
    return b.stream(topic).select_key(lambda key, value: group(key if value is None else value))


def grouped(b, topic="a"):
    return b.stream(topic).group_by_key()


def bursts(b):
    """The drivers commit after each input, so a cache shows only if one input updates twice."""
    return b.stream("a").flat_map_values(twice).group_by_key()


def appended(b, topic="a"):
    return grouped(b, topic).aggregate(initial, add)


def delayed(b, topic):
    return b.table(topic).suppress(ms(10))


def cogrouped(b):
    return grouped(b).cogroup(add).cogroup(grouped(b, "b"), subtract)


def by_group(table):
    return table.group_by(lambda value: (group(value), value))


def regrouped(table):
    return by_group(table).aggregate(initial, add, subtract)


def window(kind, grace_ms=5):
    grace = ms(grace_ms)
    return {
        "tumbling": Tumbling(ms(10), grace=grace),
        "hopping": Hopping(ms(10), ms(4), grace=grace),
        "sliding": Sliding(ms(10), grace=grace),
        "session": Session(ms(5), grace=grace),
    }[kind]


def in_windows(stream, kind, grace_ms=5, adder=add, emit="updates", **options):
    windowed = stream.windowed_by(window(kind, grace_ms), emit=emit)
    return windowed.aggregate(initial, adder, merge, **options)


def joined(how, left, right, **options):
    return getattr(left, "join" if how == "inner" else f"{how}_join")(right, pair, **options)


def windowed(kind):
    return {
        f"{kind}-count": lambda b: grouped(b).windowed_by(window(kind)).count(),
        f"{kind}-reduce": lambda b: grouped(b).windowed_by(window(kind)).reduce(append),
        f"{kind}-aggregate": lambda b: in_windows(grouped(b), kind, 25),
        f"{kind}-deleting": lambda b: in_windows(grouped(b), kind, adder=add_or_delete),
        f"{kind}-rekeyed-no-grace": lambda b: in_windows(rekeyed(b, "a").group_by_key(), kind, 0),
        f"{kind}-cogroup": lambda b: (
            cogrouped(b).windowed_by(window(kind)).aggregate(initial, merge)
        ),
        f"{kind}-final": lambda b: in_windows(grouped(b), kind, emit="final"),
        f"{kind}-final-no-grace": lambda b: in_windows(grouped(b), kind, 0, emit="final"),
        f"{kind}-suppressed": lambda b: in_windows(grouped(b), kind).suppress(),
        # Kafka's cache would revive expired sessions ("Cache and retention"), so none may expire.
        f"cached-{kind}": lambda b: in_windows(
            bursts(b), kind, cache=True, retention=ms(1000) if kind == "session" else None
        ),
    }


EVEN = JoinWindow(ms(10), grace=ms(5))
BACK = JoinWindow(before=ms(10), after=ms(2), grace=ms(5))
AHEAD = JoinWindow(after=ms(7), grace=ms(0))


def joins(how):
    def streams(window):
        return lambda b: joined(how, b.stream("a"), b.stream("b"), window=window)

    def tables(b):
        return joined(how, b.table("a"), b.table("b"))

    return {
        f"streams-{how}-even": streams(EVEN),
        f"streams-{how}-back": streams(BACK),
        f"streams-{how}-ahead": streams(AHEAD),
        f"streams-{how}-rekeyed": lambda b: joined(
            how, rekeyed(b, "a"), rekeyed(b, "b"), window=EVEN
        ),
        f"tables-{how}": tables,
        f"tables-{how}-regrouped": lambda b: regrouped(tables(b)),
        f"tables-{how}-of-three": lambda b: joined(
            how,
            joined(how, b.table("a").filter(keep), b.table("b")),
            b.table("c").map_values(double),
        ),
    }


def lookups(how):
    return {
        f"lookup-{how}": lambda b: joined(how, b.stream("a"), b.table("b")),
        f"global-{how}": lambda b: joined(how, b.stream("a"), b.global_table("b"), key=group),
        f"foreign-key-{how}": lambda b: joined(how, b.table("a"), b.table("b"), foreign_key=group),
    }


def versioned(b, topic, history_ms=12):
    return b.table(topic, history=ms(history_ms))


def versioned_tables():
    def with_grace(how, grace_ms):
        # Kafka's buffer takes no null key. Its history ends under a record that still waits
        # ("A waiting record's history"), so none may end.
        return lambda b: joined(
            how,
            b.stream("a").filter(lambda key, value: how == "inner" or key is not None),
            versioned(b, "b", 60_000),
            grace=ms(grace_ms),
        )

    def tables(how, **options):
        return lambda b: joined(how, versioned(b, "a"), versioned(b, "b", 30), **options)

    return {
        "versioned": lambda b: versioned(b, "a"),
        "versioned-filter": lambda b: versioned(b, "a").filter(keep),
        "versioned-regrouped": lambda b: regrouped(
            versioned(b, "a").filter(keep).map_values(double)
        ),
        "versioned-lookup-inner": lambda b: b.stream("a").join(versioned(b, "b"), pair),
        "versioned-lookup-left": lambda b: b.stream("a").left_join(versioned(b, "b"), pair),
        "versioned-lookup-computed": lambda b: b.stream("a").left_join(
            versioned(b, "b", 30).filter(keep).map_values(double), pair
        ),
        "versioned-lookup-rekeyed": lambda b: rekeyed(b, "a").left_join(
            rekeyed(b, "b").to_table(history=ms(5)), pair
        ),
        "versioned-lookup-in-join": lambda b: b.stream("a").left_join(
            versioned(b, "b").outer_join(versioned(b, "c"), pair), pair
        ),
        "versioned-grace-inner": with_grace("inner", 7),
        "versioned-grace-left-0": with_grace("left", 0),
        "versioned-grace-left-7": with_grace("left", 7),
        **{f"versioned-tables-{how}": tables(how) for how in ("inner", "left", "outer")},
        "versioned-tables-mixed": lambda b: b.table("a").outer_join(
            versioned(b, "b").filter(keep), pair
        ),
        "versioned-foreign-key-inner": tables("inner", foreign_key=group),
        "versioned-foreign-key-left": tables("left", foreign_key=group),
    }


TOPOLOGIES = {
    "stateless": lambda b: (
        b.stream("a")
        .filter_not(lambda value: value == "b")
        .flat_map_values(twice)
        .select_key(group)
        .merge(b.stream("b").map(lambda key, value: (value, key)))
    ),
    "repartition": lambda b: rekeyed(b, "a").repartition(),
    "repartition-left-joined": lambda b: (
        rekeyed(b, "a").repartition().map_values(lambda value: value).left_join(b.table("b"), pair)
    ),
    "repartition-twice": lambda b: (
        b.stream("a").repartition().select_key(group).left_join(b.table("b"), pair)
    ),
    "session-final-retained": lambda b: in_windows(
        grouped(b), "session", emit="final", retention=ms(1000)
    ),
    "session-retained": lambda b: in_windows(grouped(b), "session", retention=ms(1000)),
    "punctuation": lambda b: b.stream("a").process(Batches),
    "count": lambda b: grouped(b).count(),
    "reduce": lambda b: grouped(b).reduce(append),
    "aggregate": appended,
    "aggregate-deleting": lambda b: grouped(b).aggregate(initial, add_or_delete),
    "aggregate-rekeyed": lambda b: rekeyed(b, "a").group_by_key().aggregate(initial, add),
    "cogroup": lambda b: cogrouped(b).aggregate(initial),
    "cogroup-rekeyed": lambda b: (
        (rekeyed(b, "a").group_by_key().cogroup(add))
        .cogroup(grouped(b, "b"), subtract)
        .aggregate(initial)
    ),
    "cached-aggregate": lambda b: bursts(b).aggregate(initial, add_or_delete, cache=True),
    **windowed("tumbling"),
    **windowed("hopping"),
    **windowed("sliding"),
    **windowed("session"),
    "table": lambda b: b.table("a"),
    "table-filter": lambda b: b.table("a").filter(keep),
    "table-filter-stored": lambda b: b.table("a").filter(keep, name="kept"),
    "table-stored-filter-not": lambda b: b.table("a", name="rows").filter_not(keep),
    "table-map": lambda b: b.table("a").map_values(group),
    "table-map-stored": lambda b: (
        b.table("a").map_values(group, name="mapped").filter(lambda value: value != "A")
    ),
    "to-table-rekeyed": lambda b: regrouped(rekeyed(b, "a").to_table()),
    "regroup-count": lambda b: by_group(b.table("a")).count(),
    "regroup-reduce": lambda b: by_group(b.table("a")).reduce(
        append, lambda so_far, value: subtract(value, so_far)
    ),
    "regroup-aggregate": lambda b: regrouped(b.table("a")),
    "regroup-deleting": lambda b: by_group(b.table("a")).aggregate(
        initial, add, lambda value, so_far: subtract(value, so_far) if keep(value) else None
    ),
    "regroup-filtered": lambda b: regrouped(b.table("a").filter(keep).map_values(double)),
    "regroup-of-aggregate": lambda b: regrouped(appended(b)),
    "filter-of-aggregate": lambda b: appended(b).filter(lambda value: len(value) % 2),
    "suppress-time-limit": lambda b: delayed(b, "a"),
    "suppress-no-wait": lambda b: b.table("a").suppress(ms(0)),
    "suppress-bounded": lambda b: appended(b).suppress(ms(20), max_records=2, when_full="emit"),
    "suppress-windows-time-limit": lambda b: in_windows(grouped(b), "session").suppress(ms(8)),
    "suppress-regrouped": lambda b: regrouped(delayed(b, "a")),
    "suppress-looked-up": lambda b: b.stream("a").left_join(delayed(b, "b"), pair),
    "suppress-joined": lambda b: b.table("a").join(delayed(b, "b"), pair),
    **joins("inner"),
    **joins("left"),
    **joins("outer"),
    **lookups("inner"),
    **lookups("left"),
    **versioned_tables(),
    "streams-self": lambda b: b.stream("a").join(b.stream("a"), pair, window=EVEN),
    "lookup-inner-rekeyed": lambda b: rekeyed(b, "a").join(appended(b, "b"), pair),
    "lookup-left-rekeyed": lambda b: rekeyed(b, "a").left_join(
        b.table("b").filter(keep).map_values(double), pair
    ),
    "lookup-in-join": lambda b: b.stream("a").left_join(
        b.table("b").outer_join(b.table("c"), pair), pair
    ),
    "tables-stored": lambda b: b.table("a").join(b.table("b"), pair, name="joined").filter(keep),
    "tables-windowed": lambda b: in_windows(grouped(b), "tumbling").outer_join(
        in_windows(grouped(b, "b"), "tumbling"), pair
    ),
    "foreign-key-filtered": lambda b: (
        b.table("a").filter(keep).left_join(b.table("b").filter(keep), pair, foreign_key=group)
    ),
    "foreign-key-looked-up": lambda b: b.stream("a").left_join(
        b.table("b").join(b.table("c"), pair, foreign_key=group, name="joined"), pair
    ),
}
