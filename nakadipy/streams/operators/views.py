"""Table views: how a join looks up a row of a table, as data that a plan can hold.

Only some tables have a store. The view of any other repeats the table's steps for the one key that
is asked for, starting from the nearest stores upstream.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from nakadipy.streams.operators.suppress import Suppression, last_emitted
from nakadipy.streams.operators.table_joins import JoinRule
from nakadipy.streams.operators.tables import Lookup, RowTransform
from nakadipy.streams.runtime.operator import NodeContext, PlanData
from nakadipy.streams.state.specs import Kind
from nakadipy.streams.state.timestamped import (
    Row,
    TimestampedKeyValueStore,
    TimestampedSessionStore,
    TimestampedWindowStore,
)


class View(PlanData, ABC):
    """A way to find a table's current row by its key."""

    @property
    @abstractmethod
    def stores(self) -> tuple[str, ...]:
        """The stores that a lookup reads, to which its step must be connected."""

    @abstractmethod
    def open(self, context: NodeContext) -> Lookup:
        """Returns the lookup function for one task."""


@dataclass(frozen=True)
class StoreView(View):
    """The view of a table that has a store."""

    store: str
    kind: Kind

    @property
    def stores(self) -> tuple[str, ...]:
        return (self.store,)

    def open(self, context: NodeContext) -> Lookup:
        store = context.store(self.store)
        if self.kind == "key-value":
            return TimestampedKeyValueStore(store).look_up
        if self.kind == "window":
            return TimestampedWindowStore(store).look_up
        return TimestampedSessionStore(store).look_up


@dataclass(frozen=True)
class ComputedView(View):
    """The view of a filtered or mapped table. It transforms the parent's row at each lookup."""

    parent: View
    transform: RowTransform

    @property
    def stores(self) -> tuple[str, ...]:
        return self.parent.stores

    def open(self, context: NodeContext) -> Lookup:
        look_up_parent, compute = self.parent.open(context), self.transform.as_callable()

        def look_up(key: Any) -> Row | None:
            row = look_up_parent(key)
            if row is None:
                return None
            value = compute(key, row[0])
            return None if value is None else (value, row[1])

        return look_up


@dataclass(frozen=True)
class JoinedView(View):
    """The view of a join of two tables. It joins their rows at each lookup."""

    left: View
    right: View
    rule: JoinRule

    @property
    def stores(self) -> tuple[str, ...]:
        return self.left.stores + self.right.stores

    def open(self, context: NodeContext) -> Lookup:
        return self.rule.lookup(self.left.open(context), self.right.open(context))


@dataclass(frozen=True)
class SuppressedView(View):
    """The view of a suppressed table. It shows no update that is still held back."""

    parent: View
    rule: Suppression

    @property
    def stores(self) -> tuple[str, ...]:
        return (self.rule.store, *self.parent.stores)

    def open(self, context: NodeContext) -> Lookup:
        return last_emitted(context, self.rule, self.parent.open(context))
