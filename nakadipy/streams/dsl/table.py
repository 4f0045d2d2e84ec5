"""Tables: the latest value of each key."""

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
    """A step with no `name` may have no store, and run again for each lookup: keep it pure.

    Functions never see a deleted row.
    """

    def __init__(self, table: TableRef) -> None:
        self._ref = table
        self._builder = table.builder

    def filter(
        self, predicate: Function[K, V, object], **options: Unpack[TableOptions]
    ) -> "Table[K, V]":
        """A row that fails it is deleted from the result."""
        keep = FilterRows(user_function(predicate, "filter"))
        return Table(self._ref.computed("filter", keep, self._ref.serdes, options))

    def filter_not(
        self, predicate: Function[K, V, object], **options: Unpack[TableOptions]
    ) -> "Table[K, V]":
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
        transform, serdes = (
            MapRows(user_function(mapper, "map_values")),
            Serdes(self._ref.serdes.key),
        )
        return Table(self._ref.computed("map-values", transform, serdes, options))

    def to_stream(self) -> "Stream[K, V]":
        """Every update. A deletion has the value None."""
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
        """`selector` gives a row's group and what it adds to it, as a pair."""
        from nakadipy.streams.dsl.grouped import GroupedTable

        select, serdes = (
            user_function(selector, "group_by"),
            Serdes().overridden(key_serde, value_serde),
        )
        self._ref.materialization.enable_old_values(force=True)
        node = self._builder.step(
            "group-by", [self._ref.node], operations.Regroup(select), is_internal=True
        )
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
        """Only a key's last update: `time_limit` after its first, or else as its window closes."""
        check_options(options, StateOptions, "suppress")
        return Table(self._ref.suppressed(time_limit, (max_records, max_bytes), when_full, options))

    def join(
        self,
        other: "Table[K2, V2]",
        joiner: Function2[K, V, V2, R],
        *,
        foreign_key: Function[K, V, K2 | None] | None = None,
        **options: Unpack[TableOptions],
    ) -> "Table[K, R]":
        """On the key, or on what `foreign_key` finds in this table's row."""
        return self._join("join", other, joiner, foreign_key, options)

    def left_join(
        self,
        other: "Table[K2, V2]",
        joiner: Function2[K, V, V2 | None, R],
        *,
        foreign_key: Function[K, V, K2 | None] | None = None,
        **options: Unpack[TableOptions],
    ) -> "Table[K, R]":
        return self._join("left_join", other, joiner, foreign_key, options)

    def outer_join(
        self,
        other: "Table[K, V2]",
        joiner: Function2[K, V | None, V2 | None, R],
        **options: Unpack[TableOptions],
    ) -> "Table[K, R]":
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
        if foreign_key is None:
            return Table(join.of_tables(self._ref, other._ref))
        return Table(join.on_foreign_key(self._ref, other._ref, foreign_key))


class GlobalTable(Generic[K, V]):
    """A table that every instance holds in full, so a stream can look up any key in it."""

    def __init__(
        self, builder: GraphBuilder, view: View, partitioned: Callable[[], Table[K, V]]
    ) -> None:
        self._builder = builder
        self._view = view
        self._partitioned = functools.cache(partitioned)

    def filter(self, predicate: Function[K, V, object]) -> "GlobalTable[K, V]":
        view = ComputedView(self._view, FilterRows(user_function(predicate, "filter")))
        return GlobalTable(self._builder, view, lambda: self._partitioned().filter(predicate))

    def filter_not(self, predicate: Function[K, V, object]) -> "GlobalTable[K, V]":
        view = ComputedView(
            self._view, FilterRows(user_function(predicate, "filter_not"), negated=True)
        )
        return GlobalTable(self._builder, view, lambda: self._partitioned().filter_not(predicate))

    def map_values(self, mapper: Function[K, V, R]) -> "GlobalTable[K, R]":
        view = ComputedView(self._view, MapRows(user_function(mapper, "map_values")))
        return GlobalTable(self._builder, view, lambda: self._partitioned().map_values(mapper))

    def to_stream(self) -> "Stream[K, V]":
        """The topic is read a second time, by partition, so that each update comes only once."""
        return self._partitioned().to_stream()

    def group_by(
        self,
        selector: Function[K, V, tuple[K2, V2]],
        *,
        name: str | None = None,
        key_serde: SerdeLike[K2] | None = None,
        value_serde: SerdeLike[V2] | None = None,
    ) -> "GroupedTable[K2, V2]":
        """Reads the topic as `to_stream` does."""
        return self._partitioned().group_by(
            selector, name=name, key_serde=key_serde, value_serde=value_serde
        )
