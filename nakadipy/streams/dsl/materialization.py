"""Decides which tables have a store, and which send old values, while a topology is being built.

A table is *materialized* if it keeps its rows in a store. That costs disk and a changelog, and
sending each change's old value costs time, so a table does either only if it must. Often that shows
only later: a join asks for the table's `view`, or a `group_by` for its old values. The request then
travels upstream until it reaches tables that can meet it, and their steps in the graph are amended.
"""

from abc import ABC, abstractmethod

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators.suppress import Suppression
from nakadipy.streams.operators.table_joins import JoinRule
from nakadipy.streams.operators.tables import RowTransform
from nakadipy.streams.operators.views import (
    ComputedView,
    JoinedView,
    StoreView,
    SuppressedView,
    View,
)
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.graph import Graph


class Materialization(ABC):
    """Where one table's rows are kept, or how they are derived from other tables."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sends_old = False
        self.producers: list[str] = []
        """The steps whose operation has a `sends_old` field that must follow this table's."""

    @abstractmethod
    def view(self) -> View:
        """Returns how to look up a row, after adding any store that this takes."""

    def enable_old_values(self, *, force: bool) -> bool:
        """Makes the table send old values if it can, and returns whether it does.

        With `force`, tables upstream are given a store where that is needed, so it always can.
        """
        if not self.sends_old and self._can_send_old(force):
            self.sends_old = True
            for step in self.producers:
                self.graph.amend(step, sends_old=True)
        return self.sends_old

    @abstractmethod
    def _can_send_old(self, force: bool) -> bool: ...


class Materialized(Materialization):
    """A table that always has a store: an aggregate, or a step with options for one."""

    def __init__(self, graph: Graph, spec: StoreSpec) -> None:
        super().__init__(graph)
        self._spec = spec

    def view(self) -> View:
        return StoreView(self._spec.name, self._spec.kind)

    def _can_send_old(self, force: bool) -> bool:
        return True


class MaterializedOnDemand(Materialization):
    """A table that is read from a topic or a stream. It gets its store when one is first needed."""

    def __init__(self, graph: Graph, node: str, spec: StoreSpec) -> None:
        super().__init__(graph)
        self._node, self._spec = node, spec
        self._has_store = False

    def view(self) -> View:
        if not self._has_store:
            self.graph.connect(self._node, [self.graph.add_store(self._spec)])
            self._has_store = True
        return StoreView(self._spec.name, self._spec.kind)

    def _can_send_old(self, force: bool) -> bool:
        if force:
            self.view()
        return self._has_store


class Collected(Materialization):
    """The table of `collect`. Each row is passed on once, and is not kept."""

    def view(self) -> View:
        raise TopologyError(
            "collect keeps no list once it has passed it on, so a table's join or group_by would "
            "find no rows. Call to_stream() first, or keep a summary with map_values(..., name=...)"
        )

    def _can_send_old(self, force: bool) -> bool:
        return True  # no row ever replaces another


class Computed(Materialization):
    """A filtered or mapped table without a store."""

    def __init__(self, parent: Materialization, transform: RowTransform) -> None:
        super().__init__(parent.graph)
        self._parent, self._transform = parent, transform

    def view(self) -> View:
        return ComputedView(self._parent.view(), self._transform)

    def _can_send_old(self, force: bool) -> bool:
        return self._parent.enable_old_values(force=force)


class Joined(Materialization):
    """A join of two tables on their key, without a store."""

    def __init__(self, left: Materialization, right: Materialization, rule: JoinRule) -> None:
        super().__init__(left.graph)
        self._left, self._right, self._rule = left, right, rule

    def view(self) -> View:
        return JoinedView(self._left.view(), self._right.view(), self._rule)

    def _can_send_old(self, force: bool) -> bool:
        # Each side looks the other up, so both have their stores already.
        return self._left.enable_old_values(force=True) and self._right.enable_old_values(
            force=True
        )


class Suppressed(Materialization):
    """A suppressed table. Its buffer remembers each key's old value, so the parent must send it."""

    def __init__(self, parent: Materialization, rule: Suppression) -> None:
        super().__init__(parent.graph)
        self._parent, self._rule = parent, rule
        self.sends_old = parent.enable_old_values(force=True)

    def view(self) -> View:
        return SuppressedView(self._parent.view(), self._rule)

    def _can_send_old(self, force: bool) -> bool:
        return True
