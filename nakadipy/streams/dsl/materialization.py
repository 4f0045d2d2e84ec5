"""Where a table's rows come from, which decides how they are looked up and who has old values.

A table keeps a store, or sends old values, only once a later step asks for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nakadipy.streams.operators.stateless import OfRecord
from nakadipy.streams.operators.suppress import Suppression, last_emitted
from nakadipy.streams.operators.table_joins import JoinRule
from nakadipy.streams.operators.tables import Lookup
from nakadipy.streams.runtime.operator import NodeContext
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.timestamped import (
    Row,
    TimestampedKeyValueStore,
    TimestampedSessionStore,
    TimestampedWindowStore,
)
from nakadipy.streams.topology.graph import Graph


@dataclass(frozen=True)
class View:
    stores: tuple[str, ...]
    open: Callable[[NodeContext], Lookup]


def stored_view(spec: StoreSpec) -> View:
    def open_store(context: NodeContext) -> Lookup:
        store = context.store(spec.name)
        if spec.kind == "key-value":
            return TimestampedKeyValueStore(store).look_up
        if spec.kind == "window":
            return TimestampedWindowStore(store).look_up
        return TimestampedSessionStore(store).look_up

    return View((spec.name,), open_store)


def computed_view(parent: View, compute: OfRecord) -> View:
    def open_parent(context: NodeContext) -> Lookup:
        parents_row = parent.open(context)

        def look_up(key: Any) -> Row | None:
            if (row := parents_row(key)) is None or (value := compute(key, row[0])) is None:
                return None
            return value, row[1]

        return look_up

    return View(parent.stores, open_parent)


class Materialization(ABC):
    sends_old = False

    @abstractmethod
    def view(self) -> View: ...

    def enable_old_values(self, *, force: bool) -> bool:
        """Unless `force`, no table gets a store for it."""
        self.sends_old = self.sends_old or self._can_send_old(force)
        return self.sends_old

    @abstractmethod
    def _can_send_old(self, force: bool) -> bool: ...


class Materialized(Materialization):
    def __init__(self, spec: StoreSpec) -> None:
        self._spec = spec

    def view(self) -> View:
        return stored_view(self._spec)

    def _can_send_old(self, force: bool) -> bool:
        return True


class MaterializedOnDemand(Materialization):
    def __init__(self, graph: Graph, node: str, spec: StoreSpec) -> None:
        self._graph, self._node, self._spec = graph, node, spec
        self._is_stored = False

    def view(self) -> View:
        if not self._is_stored:
            self._graph.connect(self._node, [self._graph.add_store(self._spec)])
            self._is_stored = True
        return stored_view(self._spec)

    def _can_send_old(self, force: bool) -> bool:
        if force:
            self.view()
        return self._is_stored


class Computed(Materialization):
    def __init__(self, parent: Materialization, compute: OfRecord) -> None:
        self._parent, self._compute = parent, compute

    def view(self) -> View:
        return computed_view(self._parent.view(), self._compute)

    def _can_send_old(self, force: bool) -> bool:
        return self._parent.enable_old_values(force=force)


class Joined(Materialization):
    def __init__(self, left: Materialization, right: Materialization, rule: JoinRule) -> None:
        self._left, self._right, self._rule = left, right, rule

    def view(self) -> View:
        left, right = self._left.view(), self._right.view()
        return View(
            left.stores + right.stores,
            lambda context: self._rule.lookup(left.open(context), right.open(context)),
        )

    def _can_send_old(self, force: bool) -> bool:
        return self._left.enable_old_values(force=True) and self._right.enable_old_values(
            force=True
        )


class Suppressed(Materialization):
    def __init__(self, parent: Materialization, rule: Suppression) -> None:
        self._parent, self._rule = parent, rule
        self.sends_old = parent.enable_old_values(force=True)

    def view(self) -> View:
        parent, rule = self._parent.view(), self._rule
        return View(
            (rule.store, *parent.stores),
            lambda context: last_emitted(context, rule, parent.open(context)),
        )

    def _can_send_old(self, force: bool) -> bool:
        return True
