"""A table's place in the topology, and the steps that keep its key."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from nakadipy.streams.checks import at_least, millis, one_of
from nakadipy.streams.dsl.options import TableOptions, check_options
from nakadipy.streams.dsl.origins import Computed, Origin, Stored, Suppressed, Updates
from nakadipy.streams.dsl.wiring import Serdes, Wiring, store_spec
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators.stateless import OfRecord
from nakadipy.streams.operators.suppress import Suppress, Suppression
from nakadipy.streams.operators.tables import Cache, TableMap, TableSource
from nakadipy.streams.serdes.naming import BYTES
from nakadipy.streams.windows import Window, open_after_end_ms

_SERDE_OPTIONS = {"key_serde", "value_serde"}


@dataclass(frozen=True)
class Rows:
    wiring: Wiring
    node: str
    serdes: Serdes
    origin: Origin
    window: Window | None = None

    def cached_if(self, options: Mapping[str, Any]) -> "Rows":
        if not options.get("cache"):
            return self
        self.origin.ask_for_old(insist=True)
        keys = self.serdes.of_keys
        node = self.wiring.step(
            "cache", [self.node], lambda site: Cache(site, keys), is_internal=True
        )
        return replace(self, node=node)

    def computed(
        self, kind: str, compute: OfRecord, serdes: Serdes, options: Mapping[str, Any]
    ) -> "Rows":
        """Each row through `compute`. It gets a store if the options are about one."""
        check_options(options, TableOptions, kind)
        serdes = serdes.with_options(options)
        origin: Origin = Computed(self.origin, compute)
        stores = []
        if wants_store(options):
            name = self.wiring.state_name(kind, options.get("name"))
            origin = Stored(spec := store_spec("key-value", name, serdes, options))
            stores.append(self.wiring.graph.add_store(spec))
        is_filter = kind == "filter"
        if is_filter:
            origin.sends_old = self.origin.ask_for_old(insist=False)
        node = self.wiring.step(
            f"table-{kind}",
            [self.node],
            lambda site: TableMap(site, compute, sends_old=origin.sends_old, is_filter=is_filter),
            stores,
            is_internal=True,
        )
        return Rows(self.wiring, node, serdes, origin, self.window).cached_if(options)

    def suppressed(
        self,
        time_limit: timedelta | None,
        bounds: tuple[int | None, int | None],
        when_full: str,
        options: Mapping[str, Any],
    ) -> "Rows":
        one_of(when_full, ("fail", "emit"), "choice for when_full")
        if time_limit is not None:
            wait_ms = millis(time_limit, "the time limit", least=0)
        elif self.window is None:
            raise TopologyError("this table has no windows that could close; give a time limit")
        elif when_full == "emit":
            raise TopologyError("a result that leaves early is not final; use when_full='fail'")
        else:
            wait_ms = open_after_end_ms(self.window)
        records, size = (
            math.inf if n is None else at_least(n, 0, "a buffer's bound") for n in bounds
        )
        name = self.wiring.state_name("suppress", options.get("name"))
        self.wiring.graph.add_store(
            store_spec("key-value", name, Serdes(self.serdes.key, BYTES), options)
        )
        rule = Suppression(
            name,
            self.serdes.of_state,
            wait_ms,
            time_limit is None,
            records,
            size,
            when_full == "emit",
        )
        node = self.wiring.step(
            "suppress", [self.node], lambda site: Suppress(site, rule), [name], is_internal=True
        )
        return replace(self, node=node, origin=Suppressed(self.origin, rule))


def wants_store(options: Mapping[str, Any]) -> bool:
    return any(options[name] is not None for name in options.keys() - _SERDE_OPTIONS)


def rows_of_updates(
    wiring: Wiring, parent: str, name: str, serdes: Serdes, options: Mapping[str, Any]
) -> Rows:
    """A table in which each record replaces its key's row."""
    spec = store_spec("key-value", name, serdes, options)
    node = wiring.step("table", [parent], TableSource, is_internal=True)
    origin = Updates(wiring.graph, node, spec)
    if wants_store(options):
        origin.view()
    return Rows(wiring, node, serdes, origin).cached_if(options)
