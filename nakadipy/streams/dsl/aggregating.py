"""The nodes of an aggregate, and of a transducer stack."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nakadipy.streams.checks import millis
from nakadipy.streams.dsl.graph_builder import GraphBuilder, Serdes, StreamRef, store_spec
from nakadipy.streams.dsl.materialization import Materialized
from nakadipy.streams.dsl.options import TableOptions, WindowOptions, check_options
from nakadipy.streams.dsl.table_ref import TableRef
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators.aggregates import (
    AggregateOperator,
    FoldFunctions,
)
from nakadipy.streams.operators.sliding import SlidingAggregateOperator
from nakadipy.streams.operators.stateless import PassOperator
from nakadipy.streams.operators.transducing import TransduceInWindowsOperator, TransduceOperator
from nakadipy.streams.operators.windowed import HoppingAggregateOperator, SessionAggregateOperator
from nakadipy.streams.records import detached
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.inferred import inferred_from
from nakadipy.streams.serdes.naming import BYTES
from nakadipy.streams.serdes.plain import Serde, is_model
from nakadipy.streams.serdes.windowed import WindowedKeys
from nakadipy.streams.signatures import taking, with_key
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.timestamped import TimestampedSessionStore, TimestampedWindowStore
from nakadipy.streams.transducers.stack import Stack, Transducer
from nakadipy.streams.windows import Hopping, Session, Sliding, Window

InputNode = Callable[[str, Serde | None], str]
"""Gives the node to aggregate from, for the aggregate's name and key serde."""

COUNTING = FoldFunctions(
    add=lambda key, value, count: count + 1,
    initial=int,
    subtract=lambda key, value, count: count - 1,
    merge=lambda key, first, second: first + second,
)


def reducing(
    reducer: Callable[..., Any], subtractor: Callable[..., Any] | None = None
) -> FoldFunctions:
    taking(reducer, "reduce", "so_far", "value")
    folding = FoldFunctions(
        lambda key, value, so_far: reducer(so_far, value),
        merge=lambda key, first, second: reducer(first, second),
    )
    if subtractor is None:
        return folding
    taking(subtractor, "reduce", "so_far", "value")
    return replace(folding, subtract=lambda key, value, so_far: subtractor(so_far, value))


def aggregating(
    initializer: object, aggregator: Callable[..., Any], **others: Callable[..., Any] | None
) -> FoldFunctions:
    """`others` are `subtract` and `merge`."""
    names = {"subtract": ("value", "aggregate"), "merge": ("first", "second")}
    checked = {
        role: with_key(f, "aggregate", *names[role]) for role, f in others.items() if f is not None
    }
    initial = (
        taking(initializer, "aggregate's initializer")
        if callable(initializer)
        else functools.partial(detached, initializer)
    )
    return FoldFunctions(
        with_key(aggregator, "aggregate", "value", "aggregate"), initial, **checked
    )


def serde_for(folding: FoldFunctions, options: Mapping[str, Any]) -> Serde | None:
    if folding.initial is None or options.get("value_serde") is not None:
        return None
    return inferred_from(folding.initial())


@dataclass(frozen=True)
class Aggregation:
    builder: GraphBuilder
    key_serde: Serde | None
    window: Window | None = None
    final: bool = False
    of_table: bool = False

    def table(
        self,
        kind: str,
        inputs: Sequence[tuple[InputNode, FoldFunctions]],
        value_serde: Serde | None,
        options: Mapping[str, Any],
    ) -> TableRef:
        check_options(options, WindowOptions if self.window else TableOptions, kind)
        if isinstance(self.window, Session) and inputs[0][1].merge is None:
            raise TopologyError("sessions can grow together, so give merger=(first, second) -> one")
        name = self.builder.state_name(kind, options.get("name"))
        serdes = Serdes(self.key_serde, value_serde).with_options(options)
        materialization = Materialized(spec := self._store(name, serdes, options))
        nodes = []
        for number, (source, folding) in enumerate(inputs, 1):
            label = name if len(inputs) == 1 else f"{name}-{number}"
            # Final results need one clock, or an input could add to a window that has been emitted.
            create = functools.partial(
                self._operator, folding, materialization, name if self.final else label
            )
            parent = source(label, serdes.key)
            nodes.append(self.builder.step(kind, [parent], create, [spec.name], is_internal=True))
        if len(nodes) > 1:
            nodes = [self.builder.step("merge", nodes, PassOperator, is_internal=True)]
        if self.window is not None:
            serdes = Serdes(WindowedKeys(self.window, serdes.of_keys), serdes.value)
        return TableRef(self.builder, nodes[0], serdes, materialization, self.window).cached_if(
            options
        )

    def transduced(
        self,
        source: InputNode,
        stream: StreamRef,
        steps: Sequence[Transducer],
        types: Sequence[type],
        options: Mapping[str, Any],
    ) -> StreamRef:
        window = self.window
        shape: Any = getattr(stream.serdes.value, "shape", None)
        if not isinstance(window, Hopping | None):
            raise TopologyError(
                "the states of two windows cannot be merged; use Tumbling or Hopping"
            )
        stack = Stack(steps, Exact(*dict.fromkeys([*types, *([shape] if is_model(shape) else [])])))
        if window is None and not stack.is_stateful:
            node = self.builder.step(
                "transduce", [stream.node], lambda context: TransduceOperator(context, stack)
            )
            return StreamRef(self.builder, node, Serdes(self.key_serde), stream.is_rekeyed)
        name = self.builder.state_name("transduce", options.get("name"))
        self._store(name, Serdes(self.key_serde, BYTES), options)
        node = self.builder.step(
            "transduce",
            [source(name, self.key_serde)],
            lambda context: (
                TransduceInWindowsOperator(context, stack, window)
                if window
                else TransduceOperator(context, stack)
            ),
            [name],
        )
        keys = WindowedKeys(window, Serdes(self.key_serde).of_keys) if window else self.key_serde
        return StreamRef(self.builder, node, Serdes(keys))

    def _store(self, name: str, serdes: Serdes, options: Mapping[str, Any]) -> StoreSpec:
        if (window := self.window) is None:
            spec = store_spec("key-value", name, serdes, options)
        else:
            retention_ms = window.retention_ms
            if options.get("retention") is not None:
                what = "retention, which must cover the window and its grace,"
                retention_ms = millis(options["retention"], what, least=retention_ms)
            retention_ms = max(retention_ms, window.retention_ms + window.edge_ms)
            if isinstance(window, Session):
                spec = store_spec("session", name, serdes, options, retention_ms)
            else:
                spec = store_spec("window", name, serdes, options, retention_ms, window.size_ms)
        self.builder.graph.add_store(spec)
        return spec

    def _operator(
        self,
        folding: FoldFunctions,
        materialization: Materialized,
        clock_name: str,
        context: NodeContext,
    ) -> Operator:
        store, shared = context.store(context.stores[0]), (folding, materialization.sends_old)
        match self.window:
            case Hopping():
                return HoppingAggregateOperator(
                    context,
                    TimestampedWindowStore(store),
                    *shared,
                    self.window,
                    clock_name,
                    final=self.final,
                )
            case Sliding():
                return SlidingAggregateOperator(
                    context,
                    TimestampedWindowStore(store),
                    *shared,
                    self.window,
                    clock_name,
                    final=self.final,
                )
            case Session():
                return SessionAggregateOperator(
                    context,
                    TimestampedSessionStore(store),
                    *shared,
                    self.window,
                    clock_name,
                    final=self.final,
                )
        update = folding.changed if self.of_table else folding.added
        return AggregateOperator(context, update, materialization.sends_old)
