"""Adds the nodes, stores and topics of each kind of join."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nakadipy.streams.checks import millis
from nakadipy.streams.dsl.graph_builder import (
    GraphBuilder,
    Serdes,
    StreamRef,
    common_keys,
    store_spec,
)
from nakadipy.streams.dsl.materialization import Joined
from nakadipy.streams.dsl.options import JoinOptions, LookupOptions, TableOptions, check_options
from nakadipy.streams.dsl.table_ref import TableRef, table_of_updates, wants_store
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators import foreign_key as fk
from nakadipy.streams.operators import operations
from nakadipy.streams.operators.messages import (
    ForeignKeyResponse,
    ForeignKeySubscription,
    MessagePackSerde,
)
from nakadipy.streams.operators.stream_joins import JoinSide
from nakadipy.streams.operators.table_joins import JoinRule
from nakadipy.streams.operators.tables import KeepRows
from nakadipy.streams.operators.versioned import Grace, Versions, WaitingRecords
from nakadipy.streams.operators.views import View
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.contextual import Place, in_topic
from nakadipy.streams.serdes.naming import BYTES
from nakadipy.streams.serdes.plain import Serde
from nakadipy.streams.signatures import UserFunction, user_function
from nakadipy.streams.windows import JoinWindow


@dataclass(frozen=True)
class JoinRequest:
    """The arguments of a call to `join`, `left_join` or `outer_join`. `step` is that name."""

    step: str
    joiner: Callable[..., Any]
    options: Mapping[str, Any]

    @property
    def rule(self) -> JoinRule:
        joiner = user_function(self.joiner, self.step, "left", "right")
        return JoinRule(joiner, self.step != "join", self.step == "outer_join")

    def of_streams(self, left: StreamRef, right: StreamRef, window: JoinWindow | None) -> StreamRef:
        """Adds a step with a store for each side, and the joiner after both."""
        self._refuse_grace("two streams have theirs in window=JoinWindow(..., grace=)")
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
            # Unmatched records have no retention: each is deleted when it is emitted or matched.
            unmatched = (
                self._join_store(builder, f"{store}-unmatched", serdes, None) if is_kept else None
            )
            sides.append(JoinSide(label == "left", store, unmatched, *span))
        stores = [store for side in sides for store in (side.store, side.unmatched) if store]

        nodes = []
        for parent, own, other in zip(parents, sides, reversed(sides), strict=True):
            operation = operations.StreamJoin(own, other, window.grace_ms, clock_name=name)
            nodes.append(builder.step("join-side", [parent], operation, stores, is_internal=True))
        return StreamRef(builder, self._joiner_node(builder, nodes), Serdes(serdes.key))

    def with_table(self, stream: StreamRef, table: TableRef) -> StreamRef:
        """Adds a lookup of each record's key in the table, and the joiner after it."""
        check_options(self.options, LookupOptions, self.step)
        builder = stream.builder
        key = common_keys(
            self.step, table.serdes.of_keys, stream.partitioned_by, self.options.get("key_serde")
        )
        serdes = stream.serdes.overridden(key, self.options.get("value_serde"))
        name = builder.state_name("table-join", self.options.get("name"))
        parent = stream.repartitioned(name, serdes)
        if table.versions is None or self.step == "outer_join":  # which `_lookup_node` refuses
            self._refuse_grace("give the table history=, and the steps after it no store")
            node = self._lookup_node(builder, parent, table.materialization.view(), None)
        else:
            node = self._versioned_lookup_node(builder, parent, table.versions, name, serdes)
        return StreamRef(builder, node, Serdes(serdes.key))

    def with_global_table(
        self, stream: StreamRef, table: View, select: Callable[..., Any] | None
    ) -> StreamRef:
        """Adds a lookup and the joiner. Every task has all keys, so nothing is repartitioned."""
        self._refuse_grace("a global table has no history, so use table(..., history=)")
        check_options(self.options, JoinOptions, self.step)
        chosen = user_function(select, "key") if select else None
        node = self._lookup_node(stream.builder, stream.node, table, chosen)
        return StreamRef(stream.builder, node, Serdes(stream.serdes.key), stream.is_rekeyed)

    def of_tables(self, left: TableRef, right: TableRef) -> TableRef:
        """Adds a step for each side, which looks its changes up in the other."""
        check_options(self.options, TableOptions, self.step)
        builder, rule = left.builder, self.rule
        common_keys(self.step, left.serdes.of_keys, right.serdes.of_keys)
        materialization = Joined(left.materialization, right.materialization, rule)

        def side_node(own: TableRef, other: TableRef, *, is_left: bool, is_kept: bool) -> str:
            if is_kept:
                own.materialization.enable_old_values(force=True)
            view = other.materialization.view()
            operation = operations.TableJoin(rule, view, is_left)
            return builder.step("join-side", [own.node], operation, view.stores, is_internal=True)

        sides = [
            side_node(left, right, is_left=True, is_kept=rule.keeps_left),
            side_node(right, left, is_left=False, is_kept=rule.keeps_right),
        ]
        materialization.producers += sides
        node = builder.step("join", sides, operations.Pass(), is_internal=True)
        table = TableRef(
            builder,
            node,
            Serdes(left.serdes.key).with_options(self.options),
            materialization,
            left.window,
        )
        if wants_store(self.options):
            return table.computed("join", KeepRows(), table.serdes, self.options)
        return table

    def on_foreign_key(
        self, left: TableRef, right: TableRef, foreign_key: Callable[..., Any]
    ) -> TableRef:
        """Adds the steps, stores and topics that `operators.foreign_key` explains."""
        check_options(self.options, TableOptions, self.step)
        builder, rule = left.builder, self.rule
        name = builder.state_name("foreign-key-join", self.options.get("name"))
        location = f"join {name!r}"

        def placed(serde: Serde, side: str, *, is_key: bool) -> Serde:
            """Both sides share the join's topics, but each needs a subject of its own."""
            return in_topic(serde, Place(f"{name}-subscription-{side}", is_key, "state"))

        join = fk.ForeignKeyJoin(
            user_function(foreign_key, "foreign_key"),
            rule.joiner,
            rule.keeps_left,
            f"{name}-subscriptions",
            None if rule.keeps_left else f"{name}-matched",
            BoundSerde(placed(left.serdes.of_keys, "left", is_key=True), "key", location),
            BoundSerde(placed(left.serdes.of_state, "left", is_key=False), "value", location),
            BoundSerde(placed(right.serdes.of_keys, "right", is_key=True), "key", location),
            checked_serde(placed(right.serdes.of_state, "right", is_key=False), "value", location),
        )
        store_options = {
            option: self.options[option]
            for option in ("backend", "changelog")
            if option in self.options
        }
        store = store_spec(
            "key-value",
            join.subscriptions,
            Serdes(BYTES, MessagePackSerde(ForeignKeySubscription)),
            store_options,
        )
        builder.graph.add_store(store)
        left.materialization.enable_old_values(force=True)
        right.materialization.enable_old_values(force=True)

        def add_step(
            operation: type[operations.ForeignKeyOperation],
            kind: str,
            parent: str,
            table: TableRef,
            *stores: str,
        ) -> str:
            view = table.materialization.view()
            return builder.step(
                kind, [parent], operation(join, view), (*view.stores, *stores), is_internal=True
            )

        asking = add_step(operations.Subscribe, "subscribe", left.node, left)
        asked = builder.through_topic(
            f"{name}-subscription-registration-topic",
            [asking],
            BYTES,
            MessagePackSerde(ForeignKeySubscription),
        )
        answering = [
            add_step(operations.AnswerSubscription, "answer", asked, right, store.name),
            add_step(operations.AnswerSubscribers, "answer", right.node, right, store.name),
        ]
        answered = builder.through_topic(
            f"{name}-subscription-response-topic",
            answering,
            BYTES,
            MessagePackSerde(ForeignKeyResponse),
            partitioner=fk.subscribers_partition,
        )
        matched = [join.matched] if join.matched else []
        for store_name in matched:
            builder.graph.add_store(
                store_spec("key-value", store_name, Serdes(BYTES, BYTES), store_options)
            )
        resolved = add_step(operations.Resolve, "join", answered, left, *matched)
        serdes = Serdes(left.serdes.key).with_options(self.options)
        return replace(
            table_of_updates(builder, resolved, name, serdes, self.options), window=left.window
        )

    def _join_store(
        self, builder: GraphBuilder, name: str, serdes: Serdes, retention_ms: int | None
    ) -> str:
        spec = store_spec("window", name, serdes, self.options, retention_ms, duplicates=True)
        return builder.graph.add_store(spec)

    def _lookup_node(
        self, builder: GraphBuilder, parent: str, view: View, select: UserFunction | None
    ) -> str:
        if self.step == "outer_join":
            raise TopologyError("only the stream's records give results here; use left_join")
        operation = operations.LookupJoin(view, select, keeps_unmatched=self.rule.keeps_left)
        node = builder.step("look-up", [parent], operation, view.stores, is_internal=True)
        return self._joiner_node(builder, [node])

    def _versioned_lookup_node(
        self, builder: GraphBuilder, parent: str, versions: Versions, name: str, serdes: Serdes
    ) -> str:
        grace, stores = None, versions.stores
        if self.options.get("grace") is not None:
            grace_ms = millis(self.options["grace"], "grace", least=0)
            if grace_ms > versions.history_ms:
                raise TopologyError(
                    f"the grace of {self.step}, {grace_ms} ms, is longer than the history of "
                    f"{versions.rows!r}, {versions.history_ms} ms; give the table more history"
                )
            held = Serdes(serdes.key, WaitingRecords(serdes.of_state))
            store = self._join_store(builder, f"{name}-waiting", held, None)
            # Or the stream's schema would be registered for the step's first store, the table.
            values = in_topic(serdes.of_state, Place(f"{store}-changelog", False, "state"))
            grace, stores = Grace(store, values, grace_ms), (*stores, store)
        operation = operations.VersionedLookupJoin(versions, grace, self.rule.keeps_left)
        node = builder.step("look-up", [parent], operation, stores, is_internal=True)
        for step in builder.graph.steps_before(node):
            if (
                isinstance(earlier := step.operation, operations.VersionedLookupJoin)
                and earlier.grace
            ):
                tables = (*earlier.grace.later_tables, versions)
                builder.graph.amend(step.name, grace=replace(earlier.grace, later_tables=tables))
        return self._joiner_node(builder, [node])

    def _refuse_grace(self, remedy: str) -> None:
        if self.options.get("grace") is not None:
            raise TopologyError(f"{self.step} takes grace only with a versioned table; {remedy}")

    def _joiner_node(self, builder: GraphBuilder, parents: list[str]) -> str:
        rule = self.rule
        node = builder.step("join", parents, operations.ApplyJoiner(rule.joiner))
        if rule.keeps_left:
            builder.keep_null_keys_before(node)
        return node
