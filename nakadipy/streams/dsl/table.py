"""`Table` and `GlobalTable`: the latest value of each key."""

import functools
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, Unpack, overload

from nakadipy.streams.dsl.aggregating import Aggregation
from nakadipy.streams.dsl.graph_builder import GraphBuilder, Serdes, StreamRef
from nakadipy.streams.dsl.joining import JoinRequest
from nakadipy.streams.dsl.options import (
    K2,
    V2,
    Function,
    Function2,
    R,
    StateOptions,
    TableOptions,
    check_options,
)
from nakadipy.streams.dsl.table_ref import TableRef
from nakadipy.streams.operators import operations
from nakadipy.streams.operators.tables import FilterRows, MapRows
from nakadipy.streams.operators.views import ComputedView, View
from nakadipy.streams.records import K, V
from nakadipy.streams.serdes.naming import SerdeLike
from nakadipy.streams.signatures import user_function

# Streams, groups and tables each make the others, so one way has to be imported late.
if TYPE_CHECKING:
    from nakadipy.streams.dsl.grouped import GroupedTable
    from nakadipy.streams.dsl.stream import Stream


class Table(Generic[K, V]):
    """The latest value of each key, which changes as records arrive.

    Get one from `StreamsBuilder.table`, `Stream.to_table` or an aggregate. Every update of a row is
    passed on to the next step, and a null value is a deletion. A table has no null keys.

    Functions take `(value)` or `(key, value)`, and are not called for a deletion. A step without a
    store runs its function again for each lookup and old value, so keep functions pure.

    Steps that make a table take these options. Any of them but a serde gives the result a store,
    with the changelog topic `<name>-changelog`. An aggregate always has a store.

    - `name`: Names the store and the internal topics. The default is numbered by the kind of step,
      such as `count-1`, and can change as the program does: name a step whose state matters.
    - `key_serde`, `value_serde`: The serdes of the result.
    - `backend`: `"memory"`, `"rocksdb"`, or a function that makes a `Backend`.
    - `changelog`: A dict of settings for the changelog topic, or False for no such topic.
    - `ttl`: How far stream time may pass a row's timestamp before the row is removed. No deletion
      is sent for it.
    - `cache`: Whether to pass on only the last update of each key before a commit.

    A table that was made with `history` is versioned: a key's latest row is the one with the latest
    timestamp, and a stream's join finds the row of each record's time. `filter`, `filter_not` and
    `map_values` keep it so unless they have a store, and `to_stream` gives every update. All other
    steps see only the latest rows.

    Every method raises `TopologyError` if a function, serde, name or option is unfit.
    """

    def __init__(self, table: TableRef) -> None:
        self._ref = table
        self._builder = table.builder

    def filter(
        self, predicate: Function[K, V, object], **options: Unpack[TableOptions]
    ) -> "Table[K, V]":
        """Keeps the rows for which `predicate` is true.

        An update that fails the predicate deletes its key's row from the result.

        Args:
            predicate: A function of `(value)` or `(key, value)`.
            **options: The options for the result's store, which `Table` lists.
        """
        keep = FilterRows(user_function(predicate, "filter"))
        return Table(self._ref.computed("filter", keep, self._ref.serdes, options))

    def filter_not(
        self, predicate: Function[K, V, object], **options: Unpack[TableOptions]
    ) -> "Table[K, V]":
        """Keeps the rows for which `predicate` is false. It is otherwise the same as `filter`."""
        keep = FilterRows(user_function(predicate, "filter_not"), negated=True)
        return Table(self._ref.computed("filter", keep, self._ref.serdes, options))

    @overload
    def map_values(
        self, mapper: Callable[[K, V], R], **options: Unpack[TableOptions]
    ) -> "Table[K, R]": ...
    @overload
    def map_values(
        self, mapper: Callable[[V], R], **options: Unpack[TableOptions]
    ) -> "Table[K, R]": ...
    def map_values(
        self, mapper: Function[K, V, R], **options: Unpack[TableOptions]
    ) -> "Table[K, R]":
        """Gives each row a new value. A deletion stays a deletion.

        Args:
            mapper: A function of `(value)` or `(key, value)`. If it returns None, the row is
                deleted from the result.
            **options: The options for the result's store, which `Table` lists.
        """
        transform, serdes = (
            MapRows(user_function(mapper, "map_values")),
            Serdes(self._ref.serdes.key),
        )
        return Table(self._ref.computed("map-values", transform, serdes, options))

    def to_stream(self) -> "Stream[K, V]":
        """Returns the stream of the table's updates. A deletion has the value None."""
        from nakadipy.streams.dsl.stream import Stream

        node = self._builder.step("to-stream", [self._ref.node], operations.ToStream())
        return Stream(StreamRef(self._builder, node, self._ref.serdes))

    def group_by(
        self,
        selector: Function[K, V, tuple[K2, V2]],
        *,
        name: str | None = None,
        key_serde: SerdeLike[K2] | None = None,
        value_serde: SerdeLike[V2] | None = None,
    ) -> "GroupedTable[K2, V2]":
        """Groups the rows by a new key, in order to aggregate them.

        The changes always go through a repartition topic. This table, or those that it is derived
        from, get a store, because a row's old value must be taken out of its group.

        Args:
            selector: A function of `(value)` or `(key, value)` that returns a pair: the group's
                key, and the value that the row adds to the group. If either is None, the row is in
                no group.
            name: Names the repartition topic, `<name>-repartition`. By default it takes the name of
                the first aggregate.
            key_serde: The serde of the groups' keys. By default they are strings.
            value_serde: The serde of the selected values. By default they are JSON.
        """
        from nakadipy.streams.dsl.grouped import GroupedTable

        select, serdes = (
            user_function(selector, "group_by"),
            Serdes().overridden(key_serde, value_serde),
        )
        self._ref.materialization.enable_old_values(force=True)
        regroup = operations.Regroup(select, self._ref.materialization.view())
        node = self._builder.step("group-by", [self._ref.latest().node], regroup, is_internal=True)
        aggregation = Aggregation(self._builder, serdes.key, of_table=True)
        return GroupedTable(
            StreamRef(self._builder, node, serdes, is_rekeyed=True), serdes, name, aggregation
        )

    def suppress(
        self,
        time_limit: timedelta | None = None,
        *,
        max_records: int | None = None,
        max_bytes: int | None = None,
        when_full: Literal["fail", "emit"] = "fail",
        **options: Unpack[StateOptions],
    ) -> "Table[K, V]":
        """Holds updates back, and passes on only the last of each key.

        Without a time limit, a windowed table gives one result for each window as that closes, and
        no deletions. Time here is stream time, which stands still while no records arrive, unless
        the topology has `advance_on_idle`. What is held back is kept in a store with a changelog.

        Args:
            time_limit: How long after a key's first held update its latest is passed on.
            max_records: The most keys that one task holds back. By default there is no limit.
            max_bytes: The most bytes that one task holds back. By default there is no limit.
            when_full: Beyond a limit, `"fail"` ends the application with a `StateError`, and
                `"emit"` passes the oldest on early.
            **options: `name`, `backend` and `changelog` for the store, as `Table` describes them.

        Raises:
            TopologyError: There is no time limit, and the table has no windows or `when_full` is
                `"emit"`.
        """
        check_options(options, StateOptions, "suppress")
        bounds = max_records, max_bytes
        return Table(self._ref.latest().suppressed(time_limit, bounds, when_full, options))

    def join(
        self,
        other: "Table[K2, V2]",
        joiner: Function2[K, V, V2, R],
        *,
        foreign_key: Function[K, V, K2 | None] | None = None,
        **options: Unpack[TableOptions],
    ) -> "Table[K, R]":
        """Joins two tables: the result has a row wherever both have one.

        An update of either table updates the result, and a row that loses its match is deleted.
        Both tables, or those that they are derived from, get a store. A join on the key needs the
        same key serde and number of partitions on both sides, and adds no repartition topic.

        A join on a foreign key needs neither, and its result has this table's keys. It adds the
        topics `<name>-subscription-registration-topic` and `<name>-subscription-response-topic`,
        and the stores `<name>-subscriptions` and `<name>-matched`.

        Args:
            other: The right table.
            joiner: A function of `(left, right)` or `(key, left, right)` that returns the result's
                value. If it returns None, the row is deleted.
            foreign_key: A function of this table's `(value)` or `(key, value)` that returns the key
                of the matching row in `other`, or None for no match. By default rows match by their
                keys.
            **options: The options for the result's store, which `Table` lists.

        Raises:
            TopologyError: `other` is no table of this builder, or the key serdes or windows differ
                in a join on the key.
        """
        return self._join("join", other, joiner, foreign_key, options)

    def left_join(
        self,
        other: "Table[K2, V2]",
        joiner: Function2[K, V, V2 | None, R],
        *,
        foreign_key: Function[K, V, K2 | None] | None = None,
        **options: Unpack[TableOptions],
    ) -> "Table[K, R]":
        """Joins as `join` does, but the result has a row wherever this table has one.

        The joiner gets None as the right value if there is no match, or the foreign key is None.
        The arguments and errors are those of `join`. There is no store `<name>-matched`.
        """
        return self._join("left_join", other, joiner, foreign_key, options)

    def outer_join(
        self,
        other: "Table[K, V2]",
        joiner: Function2[K, V | None, V2 | None, R],
        **options: Unpack[TableOptions],
    ) -> "Table[K, R]":
        """Joins on the key as `join` does, but the result has a row wherever either table has.

        The joiner gets None for the side that is missing. The arguments and errors are those of
        `join`, without `foreign_key`.
        """
        return self._join("outer_join", other, joiner, None, options)

    def _join(
        self,
        step: str,
        other: "Table[Any, Any]",
        joiner: Any,
        foreign_key: Any,
        options: Mapping[str, Any],
    ) -> "Table[K, Any]":
        self._builder.same_builder(other, Table, f"{step} of a table")
        join = JoinRequest(step, joiner, options)
        left, right = self._ref.latest(), other._ref.latest()
        if foreign_key is None:
            return Table(join.of_tables(left, right))
        return Table(join.on_foreign_key(left, right, foreign_key))


class GlobalTable(Generic[K, V]):
    """A table that every instance holds in full, so that a stream can look up any key in it.

    Get one from `StreamsBuilder.global_table`, and pass it to `Stream.join` or `left_join`, which
    then need no repartitioning. It is updated as its records arrive, not in step with the stream's
    timestamps.

    `filter`, `filter_not` and `map_values` add no store. Their functions run at each lookup, so
    keep them pure.
    """

    def __init__(
        self, builder: GraphBuilder, view: View, partitioned: Callable[[], Table[K, V]]
    ) -> None:
        self._builder = builder
        self._view = view
        self._partitioned = functools.cache(partitioned)

    def filter(self, predicate: Function[K, V, object]) -> "GlobalTable[K, V]":
        """Keeps the rows for which `predicate`, of `(value)` or `(key, value)`, is true."""
        view = ComputedView(self._view, FilterRows(user_function(predicate, "filter")))
        return GlobalTable(self._builder, view, lambda: self._partitioned().filter(predicate))

    def filter_not(self, predicate: Function[K, V, object]) -> "GlobalTable[K, V]":
        """Keeps the rows for which `predicate`, of `(value)` or `(key, value)`, is false."""
        view = ComputedView(
            self._view, FilterRows(user_function(predicate, "filter_not"), negated=True)
        )
        return GlobalTable(self._builder, view, lambda: self._partitioned().filter_not(predicate))

    def map_values(self, mapper: Function[K, V, R]) -> "GlobalTable[K, R]":
        """Gives each row a new value.

        Args:
            mapper: A function of `(value)` or `(key, value)`. If it returns None, the row counts as
                missing.
        """
        view = ComputedView(self._view, MapRows(user_function(mapper, "map_values")))
        return GlobalTable(self._builder, view, lambda: self._partitioned().map_values(mapper))

    def to_stream(self) -> "Stream[K, V]":
        """Returns the stream of the table's updates. A deletion has the value None.

        The topic is read a second time for this, as an ordinary table, so that each update comes
        once and not once for each instance.
        """
        return self._partitioned().to_stream()

    def group_by(
        self,
        selector: Function[K, V, tuple[K2, V2]],
        *,
        name: str | None = None,
        key_serde: SerdeLike[K2] | None = None,
        value_serde: SerdeLike[V2] | None = None,
    ) -> "GroupedTable[K2, V2]":
        """Groups the rows by a new key, with the arguments of `Table.group_by`.

        The topic is read a second time for this, as it is for `to_stream`.
        """
        return self._partitioned().group_by(
            selector, name=name, key_serde=key_serde, value_serde=value_serde
        )
