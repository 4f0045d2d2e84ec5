"""Adds the nodes and the store of an aggregate, or of a stack of transducers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Any, Literal

from nakadipy.streams.checks import millis
from nakadipy.streams.dsl.graph_builder import GraphBuilder, Serdes, StreamRef, store_spec
from nakadipy.streams.dsl.materialization import Collected, Materialized
from nakadipy.streams.dsl.options import InputOptions, TableOptions, WindowOptions, check_options
from nakadipy.streams.dsl.table_ref import TableRef
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators import operations
from nakadipy.streams.operators.aggregates import (
    AggregateFold,
    Fold,
    ReduceFold,
)
from nakadipy.streams.runtime.operator import Operation
from nakadipy.streams.serdes.checked import keeping_order
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.inferred import inferred_from
from nakadipy.streams.serdes.naming import BYTES
from nakadipy.streams.serdes.plain import Json, Serde, is_model
from nakadipy.streams.serdes.windowed import WindowedKeys
from nakadipy.streams.signatures import UserFunction, taking, user_function
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.transducers.stack import Stack, StoredStates, Transducer
from nakadipy.streams.windows import Hopping, Session, Window, calendar_in

Emit = Literal["updates", "final"]
InputNode = Callable[[str, Serde | None], str]
"""Takes an aggregate's name and key serde, and returns the node that it should read.

It is called only once the name is known, because a repartition topic may be named after it.
"""


def reducing(reducer: Callable[..., Any], subtractor: Callable[..., Any] | None = None) -> Fold:
    """Checks the functions that were given to `reduce`."""

    def checked(function: Callable[..., Any]) -> UserFunction:
        return UserFunction(taking(function, "reduce", "so_far", "value"), arity=2)

    return ReduceFold(checked(reducer), None if subtractor is None else checked(subtractor))


def aggregating(
    initializer: object,
    aggregator: Callable[..., Any],
    *,
    subtract: Callable[..., Any] | None = None,
    merge: Callable[..., Any] | None = None,
) -> Fold:
    """Checks the functions that were given to `aggregate`."""
    subtractor = merger = None
    if subtract is not None:
        subtractor = user_function(subtract, "aggregate", "value", "aggregate")
    if merge is not None:
        merger = user_function(merge, "aggregate", "first", "second")
    if callable(initializer):
        initializer = UserFunction(taking(initializer, "aggregate's initializer"), arity=0)
    adder = user_function(aggregator, "aggregate", "value", "aggregate")
    return AggregateFold(initializer, adder, subtractor, merger)


def serde_for(fold: Fold, options: Mapping[str, Any]) -> Serde | None:
    """Infers an aggregate's serde from its initial value, unless the options name a serde."""
    if not isinstance(fold, AggregateFold) or options.get("value_serde") is not None:
        return None
    return inferred_from(fold.initial()())


def _for_lists(serde: Serde | None) -> Serde | None:
    """Returns the serde for lists of this serde's values, if one follows from it."""
    if type(serde) is Json and serde.shape is not None:
        return Json(GenericAlias(list, serde.shape))  # type: ignore[arg-type]
    return serde if isinstance(serde, Exact) or type(serde) is Json else None


@dataclass(frozen=True)
class Aggregation:
    """What is known of an aggregate before its functions are: its keys and its windows."""

    builder: GraphBuilder
    key_serde: Serde | None
    window: Window | None = None
    emit: Emit | None = None
    of_table: bool = False

    @property
    def final(self) -> bool:
        """Whether only one result was asked for, as each window closes."""
        return self.emit == "final"

    def table(
        self,
        kind: str,
        inputs: Sequence[tuple[InputNode, Fold]],
        value_serde: Serde | None,
        options: Mapping[str, Any],
    ) -> TableRef:
        """Adds a store and a step for each input, and returns the table that they keep.

        Only a cogroup has more than one input.
        """
        check_options(options, WindowOptions if self.window else TableOptions, kind)
        if isinstance(self.window, Session) and inputs[0][1].as_callables(kind).merge is None:
            raise TopologyError("sessions can grow together, so give merger=(first, second) -> one")
        name = self.builder.state_name(kind, options.get("name"))
        serdes = Serdes(self.key_serde, value_serde).with_options(options)
        materialization = Materialized(self.builder.graph, self._store(name, serdes, options))
        nodes = []
        for number, (source, fold) in enumerate(inputs, 1):
            label = name if len(inputs) == 1 else f"{name}-{number}"
            # Final results need one clock, or an input could add to a window that has been emitted.
            operation = self._operation(fold, clock_name=name if self.final else label)
            parent = source(label, serdes.key)
            nodes.append(self.builder.step(kind, [parent], operation, [name], is_internal=True))
        materialization.producers += nodes
        if len(nodes) > 1:
            nodes = [self.builder.step("merge", nodes, operations.Pass(), is_internal=True)]
        if self.window is not None:
            serdes = Serdes(WindowedKeys(self.window, serdes.of_keys), serdes.value)
        table = TableRef(self.builder, nodes[0], serdes, materialization, self.window)
        return table.cached_if(options)

    def collected(
        self, source: InputNode, value_serde: Serde | None, options: Mapping[str, Any]
    ) -> TableRef:
        """Adds the step and the stores of `collect`, and returns the table of its lists."""
        check_options(options, InputOptions, "collect")
        window, builder = self.window, self.builder
        if not isinstance(window, Hopping | Session):
            raise TopologyError(
                "each record begins and ends a sliding window, so their lists would cost the "
                "square of the number of records. Use Hopping, or aggregate"
            )
        if self.emit == "updates":
            raise TopologyError(
                "collect gives one list when a window closes, since a list for each update would "
                "cost the square of its length. Leave emit out, or use aggregate"
            )
        name = builder.state_name("collect", options.get("name"))
        serdes = Serdes(self.key_serde, value_serde).with_options(options)
        if isinstance(window, Session):
            specs = [
                store_spec("window", name, serdes, options, duplicates=True),
                store_spec("session", f"{name}-sessions", Serdes(serdes.key, BYTES), options),
            ]
        else:
            spec = store_spec(
                "window", name, serdes, options, None, window.size_ms, duplicates=True
            )
            specs = [replace(spec, calendar=window.calendar)]
        stores = [builder.graph.add_store(spec) for spec in specs]
        parent, operation = source(name, serdes.key), operations.Collect(window)
        node = builder.step("collect", [parent], operation, stores, is_internal=True)
        serdes = Serdes(WindowedKeys(window, serdes.of_keys), _for_lists(serdes.value))
        return TableRef(builder, node, serdes, Collected(builder.graph), window, is_collected=True)

    def transduced(
        self,
        source: InputNode,
        stream: StreamRef,
        steps: Sequence[Transducer],
        types: Sequence[type],
        options: Mapping[str, Any],
    ) -> StreamRef:
        """Adds a stack of transducers, with a store unless it has neither state nor windows."""
        window = self.window
        shape: Any = getattr(stream.serdes.value, "shape", None)
        if not isinstance(window, Hopping | None):
            raise TopologyError(
                "the states of two windows cannot be merged; use Tumbling or Hopping"
            )
        if is_model(shape):
            types = [*types, shape]
        states = keeping_order(Exact(*dict.fromkeys(types)))
        stack = Stack(steps, states)
        operation = operations.Transduce(stack, window)
        if window is None and not stack.is_stateful:
            node = self.builder.step("transduce", [stream.node], operation)
            return StreamRef(self.builder, node, Serdes(self.key_serde), stream.is_rekeyed)
        name = self.builder.state_name("transduce", options.get("name"))
        self._store(name, Serdes(self.key_serde, StoredStates(states)), options)
        node = self.builder.step("transduce", [source(name, self.key_serde)], operation, [name])
        keys = WindowedKeys(window, Serdes(self.key_serde).of_keys) if window else self.key_serde
        return StreamRef(self.builder, node, Serdes(keys))

    def _store(self, name: str, serdes: Serdes, options: Mapping[str, Any]) -> StoreSpec:
        window = self.window
        if window is None:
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
                spec = replace(spec, calendar=calendar_in(window))
        self.builder.graph.add_store(spec)
        return spec

    def _operation(self, fold: Fold, clock_name: str) -> Operation:
        if self.window is None:
            return operations.Aggregate(fold, self.of_table)
        return operations.WindowAggregate(fold, self.window, clock_name, self.final)
