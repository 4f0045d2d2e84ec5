"""The nodes of each kind of join."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nakadipy.streams.dsl.options import JoinOptions, TableOptions, check_options
from nakadipy.streams.dsl.origins import Joined, View
from nakadipy.streams.dsl.rows import Rows, rows_of_updates, wants_store
from nakadipy.streams.dsl.wiring import Flow, Serdes, Wiring, common_keys, store_spec
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators import foreign_key as fk
from nakadipy.streams.operators.messages import Answer, Packed, Subscription
from nakadipy.streams.operators.stateless import MapValues, OfRecord, Pass
from nakadipy.streams.operators.stream_joins import LookupJoin, Side, StreamJoin
from nakadipy.streams.operators.table_joins import Joining, TableJoin
from nakadipy.streams.serdes.naming import BYTES
from nakadipy.streams.serdes.placed import Placed
from nakadipy.streams.signatures import with_key
from nakadipy.streams.windows import JoinWindow


@dataclass(frozen=True)
class Join:
    """What the user asked for. `step` is the method's name."""

    step: str
    joiner: Callable[..., Any]
    options: Mapping[str, Any]

    @property
    def joining(self) -> Joining:
        joiner = with_key(self.joiner, self.step, "left", "right")
        return Joining(joiner, self.step != "join", self.step == "outer_join")

    def of_streams(self, left: Flow, right: Flow, window: JoinWindow | None) -> Flow:
        check_options(self.options, JoinOptions, self.step)
        if not isinstance(window, JoinWindow):
            raise TopologyError(f"{self.step} of two streams needs window=JoinWindow(...)")
        wiring, joining = left.wiring, self.joining
        name = wiring.state_name("join", self.options.get("name"))
        named = (self.options.get("key_serde"), left.placed_by, right.placed_by)
        key = common_keys(
            self.step, *(named if any(named) else (left.serdes.key, right.serdes.key))
        )
        sides, parents = [], []
        for label, flow, option, is_kept, span in (
            ("left", left, "value_serde", joining.keeps_left, (window.before_ms, window.after_ms)),
            (
                "right",
                right,
                "other_value_serde",
                joining.keeps_right,
                (window.after_ms, window.before_ms),
            ),
        ):
            serdes = flow.serdes.overridden(key, self.options.get(option))
            parents.append(flow.by_key(f"{name}-{label}", serdes))
            store = self._join_store(wiring, f"{name}-{label}", serdes, window.retention_ms)
            # These are deleted as they are emitted or matched, however long that takes.
            unmatched = (
                self._join_store(wiring, f"{store}-unmatched", serdes, None) if is_kept else None
            )
            sides.append(Side(label == "left", store, unmatched, *span))
        stores = [store for side in sides for store in (side.store, side.unmatched) if store]

        def side_node(parent: str, own: Side, other: Side) -> str:
            return wiring.step(
                "join-side",
                [parent],
                lambda site: StreamJoin(site, own, other, window.grace_ms, name),
                stores,
                is_internal=True,
            )

        nodes = [side_node(parents[0], *sides), side_node(parents[1], *reversed(sides))]
        return Flow(wiring, self._joiner_node(wiring, nodes), Serdes(serdes.key))

    def with_table(self, stream: Flow, table: Rows) -> Flow:
        check_options(self.options, JoinOptions, self.step)
        wiring = stream.wiring
        key = common_keys(
            self.step, table.serdes.of_keys, stream.placed_by, self.options.get("key_serde")
        )
        serdes = stream.serdes.overridden(key, self.options.get("value_serde"))
        name = wiring.state_name("table-join", self.options.get("name"))
        parent = stream.by_key(name, serdes)
        node = self._lookup_node(wiring, parent, table.origin.view(), lambda key, value: key)
        return Flow(wiring, node, Serdes(serdes.key))

    def with_global_table(
        self, stream: Flow, table: View, select: Callable[..., Any] | None
    ) -> Flow:
        check_options(self.options, JoinOptions, self.step)
        chosen = with_key(select, "key") if select else lambda key, value: key
        node = self._lookup_node(stream.wiring, stream.node, table, chosen)
        return Flow(stream.wiring, node, Serdes(stream.serdes.key), stream.is_rekeyed)

    def of_tables(self, left: Rows, right: Rows) -> Rows:
        check_options(self.options, TableOptions, self.step)
        wiring, joining = left.wiring, self.joining
        common_keys(self.step, left.serdes.of_keys, right.serdes.of_keys)
        origin = Joined(left.origin, right.origin, joining)

        def side_node(own: Rows, other: Rows, *, is_left: bool, is_kept: bool) -> str:
            if is_kept:
                own.origin.ask_for_old(insist=True)
            view = other.origin.view()
            return wiring.step(
                "join-side",
                [own.node],
                lambda site: TableJoin(
                    site, joining, view.open(site), is_left=is_left, sends_old=origin.sends_old
                ),
                view.stores,
                is_internal=True,
            )

        sides = [
            side_node(left, right, is_left=True, is_kept=joining.keeps_left),
            side_node(right, left, is_left=False, is_kept=joining.keeps_right),
        ]
        node = wiring.step("join", sides, Pass, is_internal=True)
        rows = Rows(
            wiring, node, Serdes(left.serdes.key).with_options(self.options), origin, left.window
        )
        if wants_store(self.options):
            return rows.computed("join", lambda key, value: value, rows.serdes, self.options)
        return rows

    def on_foreign_key(self, left: Rows, right: Rows, foreign_key: Callable[..., Any]) -> Rows:
        check_options(self.options, TableOptions, self.step)
        wiring, joining = left.wiring, self.joining
        name = wiring.state_name("foreign-key-join", self.options.get("name"))
        place = f"join {name!r}"
        join = fk.ForeignKeyJoin(
            with_key(foreign_key, "foreign_key"),
            joining.joiner,
            joining.keeps_left,
            f"{name}-subscriptions",
            None if joining.keeps_left else f"{name}-matched",
            Placed(left.serdes.of_keys, "key", place),
            Placed(left.serdes.of_state, "value", place),
            Placed(right.serdes.of_keys, "key", place),
            Placed(right.serdes.of_state, "value", place),
        )
        kept = {
            option: self.options[option]
            for option in ("backend", "changelog")
            if option in self.options
        }
        store = store_spec(
            "key-value", join.subscriptions, Serdes(BYTES, Packed(Subscription)), kept
        )
        wiring.graph.add_store(store)
        left.origin.ask_for_old(insist=True)
        right.origin.ask_for_old(insist=True)

        def part(kind: Any, label: str, parent: str, table: Rows, *stores: str) -> str:
            view = table.origin.view()
            return wiring.step(
                label,
                [parent],
                lambda site: kind(site, join, view.open(site)),
                (*view.stores, *stores),
                is_internal=True,
            )

        asking = part(fk.Subscribe, "subscribe", left.node, left)
        asked = wiring.through_topic(
            f"{name}-subscription-registration-topic", [asking], BYTES, Packed(Subscription)
        )
        answering = [
            part(fk.AnswerSubscription, "answer", asked, right, store.name),
            part(fk.AnswerSubscribers, "answer", right.node, right, store.name),
        ]
        answered = wiring.through_topic(
            f"{name}-subscription-response-topic",
            answering,
            BYTES,
            Packed(Answer),
            partitioner=lambda key, answer, count: answer.partition,
        )
        notes = [join.matched] if join.matched else []
        for note in notes:
            wiring.graph.add_store(store_spec("key-value", note, Serdes(BYTES, BYTES), kept))
        resolved = part(fk.Resolve, "join", answered, left, *notes)
        serdes = Serdes(left.serdes.key).with_options(self.options)
        return replace(
            rows_of_updates(wiring, resolved, name, serdes, self.options), window=left.window
        )

    def _join_store(
        self, wiring: Wiring, name: str, serdes: Serdes, retention_ms: int | None
    ) -> str:
        spec = store_spec("window", name, serdes, self.options, retention_ms, duplicates=True)
        return wiring.graph.add_store(spec)

    def _lookup_node(self, wiring: Wiring, parent: str, view: View, select: OfRecord) -> str:
        if self.step == "outer_join":
            raise TopologyError("only the stream's records give results here; use left_join")
        keeps = self.joining.keeps_left
        node = wiring.step(
            "look-up",
            [parent],
            lambda site: LookupJoin(site, view.open(site), select, keeps_unmatched=keeps),
            view.stores,
            is_internal=True,
        )
        return self._joiner_node(wiring, [node])

    def _joiner_node(self, wiring: Wiring, parents: list[str]) -> str:
        joiner = self.joining.joiner
        node = wiring.step(
            "join", parents, lambda site: MapValues(site, lambda key, pair: joiner(key, *pair))
        )
        if self.joining.keeps_left:
            wiring.takers_of_null_keys.add(node)
        return node
