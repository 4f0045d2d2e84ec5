"""The nodes of each kind of join."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nakadipy.streams.dsl.graph_builder import (
    GraphBuilder,
    Serdes,
    StreamRef,
    common_keys,
    store_spec,
)
from nakadipy.streams.dsl.materialization import Joined, View
from nakadipy.streams.dsl.options import JoinOptions, TableOptions, check_options
from nakadipy.streams.dsl.table_ref import TableRef, table_of_updates, wants_store
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators import foreign_key as fk
from nakadipy.streams.operators.messages import (
    ForeignKeyResponse,
    ForeignKeySubscription,
    MessagePackSerde,
)
from nakadipy.streams.operators.stateless import MapValuesOperator, OfRecord, PassOperator
from nakadipy.streams.operators.stream_joins import JoinSide, LookupJoinOperator, StreamJoinOperator
from nakadipy.streams.operators.table_joins import JoinRule, TableJoinOperator
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.naming import BYTES
from nakadipy.streams.signatures import with_key
from nakadipy.streams.windows import JoinWindow


@dataclass(frozen=True)
class JoinRequest:
    """What the user asked for. `step` is the method's name."""

    step: str
    joiner: Callable[..., Any]
    options: Mapping[str, Any]

    @property
    def rule(self) -> JoinRule:
        joiner = with_key(self.joiner, self.step, "left", "right")
        return JoinRule(joiner, self.step != "join", self.step == "outer_join")

    def of_streams(self, left: StreamRef, right: StreamRef, window: JoinWindow | None) -> StreamRef:
        check_options(self.options, JoinOptions, self.step)
        if not isinstance(window, JoinWindow):
            raise TopologyError(f"{self.step} of two streams needs window=JoinWindow(...)")
        builder, rule = left.builder, self.rule
        name = builder.state_name("join", self.options.get("name"))
        named = (self.options.get("key_serde"), left.partitioned_by, right.partitioned_by)
        key = common_keys(
            self.step, *(named if any(named) else (left.serdes.key, right.serdes.key))
        )
        sides, parents = [], []
        for label, stream, option, is_kept, span in (
            ("left", left, "value_serde", rule.keeps_left, (window.before_ms, window.after_ms)),
            (
                "right",
                right,
                "other_value_serde",
                rule.keeps_right,
                (window.after_ms, window.before_ms),
            ),
        ):
            serdes = stream.serdes.overridden(key, self.options.get(option))
            parents.append(stream.repartitioned(f"{name}-{label}", serdes))
            store = self._join_store(builder, f"{name}-{label}", serdes, window.retention_ms)
            # These are deleted as they are emitted or matched, however long that takes.
            unmatched = (
                self._join_store(builder, f"{store}-unmatched", serdes, None) if is_kept else None
            )
            sides.append(JoinSide(label == "left", store, unmatched, *span))
        stores = [store for side in sides for store in (side.store, side.unmatched) if store]

        def side_node(parent: str, own: JoinSide, other: JoinSide) -> str:
            return builder.step(
                "join-side",
                [parent],
                lambda context: StreamJoinOperator(context, own, other, window.grace_ms, name),
                stores,
                is_internal=True,
            )

        nodes = [side_node(parents[0], *sides), side_node(parents[1], *reversed(sides))]
        return StreamRef(builder, self._joiner_node(builder, nodes), Serdes(serdes.key))

    def with_table(self, stream: StreamRef, table: TableRef) -> StreamRef:
        check_options(self.options, JoinOptions, self.step)
        builder = stream.builder
        key = common_keys(
            self.step, table.serdes.of_keys, stream.partitioned_by, self.options.get("key_serde")
        )
        serdes = stream.serdes.overridden(key, self.options.get("value_serde"))
        name = builder.state_name("table-join", self.options.get("name"))
        parent = stream.repartitioned(name, serdes)
        node = self._lookup_node(
            builder, parent, table.materialization.view(), lambda key, value: key
        )
        return StreamRef(builder, node, Serdes(serdes.key))

    def with_global_table(
        self, stream: StreamRef, table: View, select: Callable[..., Any] | None
    ) -> StreamRef:
        check_options(self.options, JoinOptions, self.step)
        chosen = with_key(select, "key") if select else lambda key, value: key
        node = self._lookup_node(stream.builder, stream.node, table, chosen)
        return StreamRef(stream.builder, node, Serdes(stream.serdes.key), stream.is_rekeyed)

    def of_tables(self, left: TableRef, right: TableRef) -> TableRef:
        check_options(self.options, TableOptions, self.step)
        builder, rule = left.builder, self.rule
        common_keys(self.step, left.serdes.of_keys, right.serdes.of_keys)
        materialization = Joined(left.materialization, right.materialization, rule)

        def side_node(own: TableRef, other: TableRef, *, is_left: bool, is_kept: bool) -> str:
            if is_kept:
                own.materialization.enable_old_values(force=True)
            view = other.materialization.view()
            return builder.step(
                "join-side",
                [own.node],
                lambda context: TableJoinOperator(
                    context,
                    rule,
                    view.open(context),
                    is_left=is_left,
                    sends_old=materialization.sends_old,
                ),
                view.stores,
                is_internal=True,
            )

        sides = [
            side_node(left, right, is_left=True, is_kept=rule.keeps_left),
            side_node(right, left, is_left=False, is_kept=rule.keeps_right),
        ]
        node = builder.step("join", sides, PassOperator, is_internal=True)
        table = TableRef(
            builder,
            node,
            Serdes(left.serdes.key).with_options(self.options),
            materialization,
            left.window,
        )
        if wants_store(self.options):
            return table.computed("join", lambda key, value: value, table.serdes, self.options)
        return table

    def on_foreign_key(
        self, left: TableRef, right: TableRef, foreign_key: Callable[..., Any]
    ) -> TableRef:
        check_options(self.options, TableOptions, self.step)
        builder, rule = left.builder, self.rule
        name = builder.state_name("foreign-key-join", self.options.get("name"))
        location = f"join {name!r}"
        join = fk.ForeignKeyJoin(
            with_key(foreign_key, "foreign_key"),
            rule.joiner,
            rule.keeps_left,
            f"{name}-subscriptions",
            None if rule.keeps_left else f"{name}-matched",
            BoundSerde(left.serdes.of_keys, "key", location),
            BoundSerde(left.serdes.of_state, "value", location),
            BoundSerde(right.serdes.of_keys, "key", location),
            BoundSerde(right.serdes.of_state, "value", location),
        )
        kept = {
            option: self.options[option]
            for option in ("backend", "changelog")
            if option in self.options
        }
        store = store_spec(
            "key-value",
            join.subscriptions,
            Serdes(BYTES, MessagePackSerde(ForeignKeySubscription)),
            kept,
        )
        builder.graph.add_store(store)
        left.materialization.enable_old_values(force=True)
        right.materialization.enable_old_values(force=True)

        def part(kind: Any, label: str, parent: str, table: TableRef, *stores: str) -> str:
            view = table.materialization.view()
            return builder.step(
                label,
                [parent],
                lambda context: kind(context, join, view.open(context)),
                (*view.stores, *stores),
                is_internal=True,
            )

        asking = part(fk.SubscribeOperator, "subscribe", left.node, left)
        asked = builder.through_topic(
            f"{name}-subscription-registration-topic",
            [asking],
            BYTES,
            MessagePackSerde(ForeignKeySubscription),
        )
        answering = [
            part(fk.AnswerSubscriptionOperator, "answer", asked, right, store.name),
            part(fk.AnswerSubscribersOperator, "answer", right.node, right, store.name),
        ]
        answered = builder.through_topic(
            f"{name}-subscription-response-topic",
            answering,
            BYTES,
            MessagePackSerde(ForeignKeyResponse),
            partitioner=lambda key, answer, count: answer.partition,
        )
        notes = [join.matched] if join.matched else []
        for note in notes:
            builder.graph.add_store(store_spec("key-value", note, Serdes(BYTES, BYTES), kept))
        resolved = part(fk.ResolveOperator, "join", answered, left, *notes)
        serdes = Serdes(left.serdes.key).with_options(self.options)
        return replace(
            table_of_updates(builder, resolved, name, serdes, self.options), window=left.window
        )

    def _join_store(
        self, builder: GraphBuilder, name: str, serdes: Serdes, retention_ms: int | None
    ) -> str:
        spec = store_spec("window", name, serdes, self.options, retention_ms, duplicates=True)
        return builder.graph.add_store(spec)

    def _lookup_node(self, builder: GraphBuilder, parent: str, view: View, select: OfRecord) -> str:
        if self.step == "outer_join":
            raise TopologyError("only the stream's records give results here; use left_join")
        keeps = self.rule.keeps_left
        node = builder.step(
            "look-up",
            [parent],
            lambda context: LookupJoinOperator(
                context, view.open(context), select, keeps_unmatched=keeps
            ),
            view.stores,
            is_internal=True,
        )
        return self._joiner_node(builder, [node])

    def _joiner_node(self, builder: GraphBuilder, parents: list[str]) -> str:
        joiner = self.rule.joiner
        node = builder.step(
            "join",
            parents,
            lambda context: MapValuesOperator(context, lambda key, pair: joiner(key, *pair)),
        )
        if self.rule.keeps_left:
            builder.takers_of_null_keys.add(node)
        return node
