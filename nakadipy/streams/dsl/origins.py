"""Where a table's rows come from, which decides how they are looked up and who has old values.

A table keeps a store, or sends old values, only once a later step asks for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nakadipy.streams.operators.stateless import OfRecord
from nakadipy.streams.operators.suppress import Suppression, last_emitted
from nakadipy.streams.operators.table_joins import Joining
from nakadipy.streams.operators.tables import Lookup, Row
from nakadipy.streams.runtime.operator import NodeContext
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.graph import Graph


@dataclass(frozen=True)
class View:
    stores: tuple[str, ...]
    open: Callable[[NodeContext], Lookup]


def stored_view(spec: StoreSpec) -> View:
    def open_store(site: NodeContext) -> Lookup:
        store = site.store(spec.name)
        codec, layout = store.codec, store.layout

        def look_up(key: Any) -> Row | None:
            if spec.kind == "key-value":
                stored = layout.get(codec.dump_key(key))
            else:
                place = (key.start_ms, 0) if spec.kind == "window" else (key.end_ms, key.start_ms)
                stored = layout.get(codec.dump_key(key.key), *place)
            return None if stored is None else codec.load(stored)

        return look_up

    return View((spec.name,), open_store)


def computed_view(parent: View, compute: OfRecord) -> View:
    def open_parent(site: NodeContext) -> Lookup:
        parents_row = parent.open(site)

        def look_up(key: Any) -> Row | None:
            if (row := parents_row(key)) is None or (value := compute(key, row[0])) is None:
                return None
            return value, row[1]

        return look_up

    return View(parent.stores, open_parent)


class Origin(ABC):
    sends_old = False

    @abstractmethod
    def view(self) -> View: ...

    def ask_for_old(self, *, insist: bool) -> bool:
        """Unless `insist`, no table gets a store for it."""
        self.sends_old = self.sends_old or self._can_send_old(insist)
        return self.sends_old

    @abstractmethod
    def _can_send_old(self, insist: bool) -> bool: ...


class Stored(Origin):
    def __init__(self, spec: StoreSpec) -> None:
        self._spec = spec

    def view(self) -> View:
        return stored_view(self._spec)

    def _can_send_old(self, insist: bool) -> bool:
        return True


class Updates(Origin):
    def __init__(self, graph: Graph, node: str, spec: StoreSpec) -> None:
        self._graph, self._node, self._spec = graph, node, spec
        self._is_stored = False

    def view(self) -> View:
        if not self._is_stored:
            self._graph.connect(self._node, [self._graph.add_store(self._spec)])
            self._is_stored = True
        return stored_view(self._spec)

    def _can_send_old(self, insist: bool) -> bool:
        if insist:
            self.view()
        return self._is_stored


class Computed(Origin):
    def __init__(self, parent: Origin, compute: OfRecord) -> None:
        self._parent, self._compute = parent, compute

    def view(self) -> View:
        return computed_view(self._parent.view(), self._compute)

    def _can_send_old(self, insist: bool) -> bool:
        return self._parent.ask_for_old(insist=insist)


class Joined(Origin):
    def __init__(self, left: Origin, right: Origin, joining: Joining) -> None:
        self._left, self._right, self._joining = left, right, joining

    def view(self) -> View:
        left, right = self._left.view(), self._right.view()
        return View(
            left.stores + right.stores,
            lambda site: self._joining.lookup(left.open(site), right.open(site)),
        )

    def _can_send_old(self, insist: bool) -> bool:
        return self._left.ask_for_old(insist=True) and self._right.ask_for_old(insist=True)


class Suppressed(Origin):
    def __init__(self, parent: Origin, rule: Suppression) -> None:
        self._parent, self._rule = parent, rule
        self.sends_old = parent.ask_for_old(insist=True)

    def view(self) -> View:
        parent, rule = self._parent.view(), self._rule
        return View(
            (rule.store, *parent.stores), lambda site: last_emitted(site, rule, parent.open(site))
        )

    def _can_send_old(self, insist: bool) -> bool:
        return True
