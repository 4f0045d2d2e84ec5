"""A table's node in the graph, and the steps that keep its key."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from nakadipy.streams.checks import at_least, millis, one_of
from nakadipy.streams.dsl.graph_builder import GraphBuilder, Serdes, store_spec
from nakadipy.streams.dsl.materialization import (
    Computed,
    Materialization,
    Materialized,
    MaterializedOnDemand,
    Suppressed,
)
from nakadipy.streams.dsl.options import TableOptions, check_options
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators import operations
from nakadipy.streams.operators.suppress import BufferedUpdates, Suppression
from nakadipy.streams.operators.tables import (
    FilterRows,
    RowTransform,
)
from nakadipy.streams.operators.versioned import Versions
from nakadipy.streams.state.versions import EarlierRows
from nakadipy.streams.windows import Window, open_after_end_ms

_SERDE_OPTIONS = {"key_serde", "value_serde"}


@dataclass(frozen=True)
class TableRef:
    """A table's node in the graph, and what is known of its rows. The node forwards `Change`s."""

    builder: GraphBuilder
    node: str
    serdes: Serdes
    materialization: Materialization
    window: Window | None = None
    versions: Versions | None = None
    """Set if the table is versioned. Its node then also forwards changes of the past."""
    is_collected: bool = False
    """Whether its rows stem from those of `collect` alone, so that each comes only once."""

    def latest(self) -> "TableRef":
        """Returns the table of each key's latest row, for the steps that know nothing of a past."""
        if self.versions is None:
            return self
        node = self.builder.step("latest", [self.node], operations.LatestOnly(), is_internal=True)
        return replace(self, node=node, versions=None)

    def cached_if(self, options: Mapping[str, Any]) -> "TableRef":
        """Adds a cache after the table if the options ask for one."""
        if not options.get("cache"):
            return self
        self.materialization.enable_old_values(force=True)
        cache = operations.Cache(self.serdes.of_keys)
        node = self.builder.step("cache", [self.node], cache, is_internal=True)
        return replace(self, node=node)

    def computed(
        self, kind: str, transform: RowTransform, serdes: Serdes, options: Mapping[str, Any]
    ) -> "TableRef":
        """Adds a step that filters or maps each row, with a store if the options ask for one."""
        check_options(options, TableOptions, kind)
        if self.versions is not None and wants_store(options):
            return self.latest().computed(kind, transform, serdes, options)
        serdes = serdes.with_options(options)
        materialization: Materialization = Computed(self.materialization, transform)
        stores = []
        if wants_store(options):
            name = self.builder.state_name(kind, options.get("name"))
            spec = store_spec("key-value", name, serdes, options)
            materialization = Materialized(self.builder.graph, spec)
            stores.append(self.builder.graph.add_store(spec))
        if isinstance(transform, FilterRows):
            # Old values let a filter omit the tombstones of rows that it never passed on.
            materialization.sends_old = self.materialization.enable_old_values(force=False)
        operation = operations.TableMap(transform, materialization.sends_old)
        if (versions := self.versions) is not None:
            versions = replace(versions, transforms=(*versions.transforms, transform))
            operation = operations.VersionedTableMap(transform, materialization.sends_old)
        node = self.builder.step(f"table-{kind}", [self.node], operation, stores, is_internal=True)
        materialization.producers.append(node)
        table = replace(
            self, node=node, serdes=serdes, materialization=materialization, versions=versions
        )
        return table.cached_if(options)

    def suppressed(
        self,
        time_limit: timedelta | None,
        bounds: tuple[int | None, int | None],
        when_full: str,
        options: Mapping[str, Any],
    ) -> "TableRef":
        """Adds a `suppress` step and its store. `bounds` are `max_records` and `max_bytes`."""
        one_of(when_full, ("fail", "emit"), "choice for when_full")
        if time_limit is not None:
            wait_ms = millis(time_limit, "the time limit", least=0)
        elif self.window is None:
            raise TopologyError("this table has no windows that could close; give a time limit")
        elif when_full == "emit":
            raise TopologyError("a result that leaves early is not final; use when_full='fail'")
        elif self.is_collected:
            return self  # a buffer would delay final results, and store each list in one piece
        else:
            wait_ms = open_after_end_ms(self.window)
        records, size = (
            math.inf if n is None else at_least(n, 0, "a buffer's bound") for n in bounds
        )
        name = self.builder.state_name("suppress", options.get("name"))
        held = Serdes(self.serdes.key, BufferedUpdates(self.serdes.of_state))
        self.builder.graph.add_store(store_spec("key-value", name, held, options))
        rule = Suppression(
            name,
            self.serdes.of_state,
            wait_ms,
            time_limit is None,
            records,
            size,
            when_full == "emit",
        )
        node = self.builder.step(
            "suppress", [self.node], operations.Suppress(rule), [name], is_internal=True
        )
        return replace(self, node=node, materialization=Suppressed(self.materialization, rule))


def wants_store(options: Mapping[str, Any]) -> bool:
    """Returns whether any option but a serde is set. All the others need a store."""
    return any(options[name] is not None for name in options.keys() - _SERDE_OPTIONS)


def table_of_updates(
    builder: GraphBuilder, parent: str, name: str, serdes: Serdes, options: Mapping[str, Any]
) -> TableRef:
    """Adds a table in which each of the parent's records replaces the row of its key."""
    if options.get("history") is not None:
        return _versioned_table(builder, parent, name, serdes, options)
    spec = store_spec("key-value", name, serdes, options)
    node = builder.step("table", [parent], operations.ToTable(), is_internal=True)
    materialization = MaterializedOnDemand(builder.graph, node, spec)
    if wants_store(options):
        materialization.view()
    return TableRef(builder, node, serdes, materialization).cached_if(options)


def _versioned_table(
    builder: GraphBuilder, parent: str, name: str, serdes: Serdes, options: Mapping[str, Any]
) -> TableRef:
    if options.get("cache"):
        raise TopologyError("a cache would pass over versions; leave out cache or history")
    if options.get("ttl") is not None:
        raise TopologyError("a ttl would remove rows that history needs; leave out one of them")
    versions = Versions(name, f"{name}-history", millis(options["history"], "history", least=0))
    rows = store_spec("key-value", name, serdes, options)
    earlier = Serdes(serdes.key, EarlierRows(serdes.of_state))
    builder.graph.add_store(rows)
    builder.graph.add_store(store_spec("window", versions.history, earlier, options))
    builder.graph.histories[name] = versions.history
    operation = operations.ToVersionedTable(versions)
    node = builder.step("table", [parent], operation, versions.stores, is_internal=True)
    return TableRef(builder, node, serdes, Materialized(builder.graph, rows), versions=versions)
