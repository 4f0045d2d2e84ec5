"""Every operation that the DSL puts into a plan.

An operation is frozen data: its class says what a step does, and its fields hold the user's
functions and the parameters. `create` makes the operator that does the work in one task.

A field named `sends_old` says that a table's changes must carry the old value too. It starts as
False, and the DSL replaces the operation when a later step turns out to need old values.
"""

from dataclasses import dataclass
from typing import TextIO

from nakadipy.streams.operators import foreign_key, stateless, stream_joins, tables, versioned
from nakadipy.streams.operators.aggregates import AggregateOperator, CountFold, Fold
from nakadipy.streams.operators.collecting import HoppingCollectOperator, SessionCollectOperator
from nakadipy.streams.operators.sliding import SlidingAggregateOperator
from nakadipy.streams.operators.suppress import Suppression, SuppressOperator
from nakadipy.streams.operators.table_joins import JoinRule, TableJoinOperator
from nakadipy.streams.operators.transducing import TransduceInWindowsOperator, TransduceOperator
from nakadipy.streams.operators.views import View
from nakadipy.streams.operators.windowed import HoppingAggregateOperator, SessionAggregateOperator
from nakadipy.streams.runtime.operator import NodeContext, Operation, Operator
from nakadipy.streams.serdes.plain import Serde
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.timestamped import TimestampedSessionStore, TimestampedWindowStore
from nakadipy.streams.transducers.stack import Stack
from nakadipy.streams.windows import Hopping, Session, Window
from nakadipy.support.text import printable


@dataclass(frozen=True)
class Pass(Operation):
    """Forwards each record as it is. It is the node at which streams merge, or a branch starts."""

    passes_values = passes_keys = True

    def create(self, context: NodeContext) -> Operator:
        return stateless.PassOperator(context)


@dataclass(frozen=True)
class WholeRecords(Operation):
    """Makes each record its own value, so that functions see its timestamp and headers."""

    def create(self, context: NodeContext) -> Operator:
        return stateless.WholeRecordsOperator(context)


@dataclass(frozen=True)
class FunctionOperation(Operation):
    """Calls one function of the user's for each record, and keeps no state."""

    function: UserFunction


class Filter(FunctionOperation):
    """Forwards the records for which the function is true."""

    def create(self, context: NodeContext) -> Operator:
        return stateless.FilterOperator(context, self.function)


class FilterNot(FunctionOperation):
    """Forwards the records for which the function is false."""

    def create(self, context: NodeContext) -> Operator:
        return stateless.FilterNotOperator(context, self.function)


class Peek(FunctionOperation):
    """Calls the function for its side effect, and forwards the record."""

    passes_keys = True

    def create(self, context: NodeContext) -> Operator:
        return stateless.PeekOperator(context, self.function)


class MapValues(FunctionOperation):
    """Replaces the value with the function's result."""

    passes_keys = True

    def create(self, context: NodeContext) -> Operator:
        return stateless.MapValuesOperator(context, self.function)


class SelectKey(FunctionOperation):
    """Replaces the key with the function's result."""

    def create(self, context: NodeContext) -> Operator:
        return stateless.SelectKeyOperator(context, self.function)


class Map(FunctionOperation):
    """Replaces the key and the value with the pair that the function returns."""

    def create(self, context: NodeContext) -> Operator:
        return stateless.MapOperator(context, self.function)


class FlatMap(FunctionOperation):
    """Forwards a record for each pair that the function returns."""

    def create(self, context: NodeContext) -> Operator:
        return stateless.FlatMapOperator(context, self.function)


class FlatMapValues(FunctionOperation):
    """Forwards a record for each value that the function returns."""

    def create(self, context: NodeContext) -> Operator:
        return stateless.FlatMapValuesOperator(context, self.function)


class ApplyJoiner(FunctionOperation):
    """Replaces the pair of values that a stream's join found with the joiner's result."""

    def create(self, context: NodeContext) -> Operator:
        return stream_joins.JoinerOperator(context, self.function)


@dataclass(frozen=True)
class Regroup(FunctionOperation):
    """Turns a change of a table's row into changes of the groups that the function names."""

    table: View

    @property
    def followed_table(self) -> View:
        return self.table

    def create(self, context: NodeContext) -> Operator:
        return tables.RegroupOperator(context, self.function)


@dataclass(frozen=True)
class Print(Operation):
    """Writes each record as a line of text."""

    label: str | None
    file: TextIO | None

    def create(self, context: NodeContext) -> Operator:
        return stateless.PeekOperator(context, UserFunction(self._show, takes_key=True))

    def _show(self, key: object, value: object) -> None:
        prefix = f"[{self.label}] " if self.label else ""
        print(printable(f"{prefix}{key!r}: {value!r}"), file=self.file)


@dataclass(frozen=True)
class Split(Operation):
    """Forwards each record to the first child whose predicate is true, or to a default child."""

    predicates: tuple[UserFunction, ...]
    has_default: bool

    def create(self, context: NodeContext) -> Operator:
        return stateless.SplitOperator(context, self.predicates, has_default=self.has_default)


@dataclass(frozen=True)
class DropNullKeys(Operation):
    """Drops the records that have no key, ahead of a repartition topic."""

    is_bypassed: bool = False
    """Set once a left or outer join follows, which has a result for such records too."""

    passes_values = passes_keys = True

    def create(self, context: NodeContext) -> Operator:
        if self.is_bypassed:
            return stateless.PassOperator(context)
        return stateless.DropNullKeysOperator(context)


@dataclass(frozen=True)
class Transduce(Operation):
    """Runs each key's values through a stack of transducers, in each window if there is one."""

    stack: Stack
    window: Hopping | None = None

    def create(self, context: NodeContext) -> Operator:
        if self.window is None:
            return TransduceOperator(context, self.stack)
        return TransduceInWindowsOperator(context, self.stack, self.window)


@dataclass(frozen=True)
class ToTable(Operation):
    """Reads each record as the new row of its key."""

    @property
    def reads_by_key(self) -> bool:
        return True

    def create(self, context: NodeContext) -> Operator:
        return tables.TableSourceOperator(context)


@dataclass(frozen=True)
class ToVersionedTable(Operation):
    """Reads each record as the row of its key from the record's time on."""

    versions: versioned.Versions

    @property
    def keeps_versions(self) -> bool:
        return True

    def create(self, context: NodeContext) -> Operator:
        return versioned.VersionedTableOperator(context, self.versions)


@dataclass(frozen=True)
class LatestOnly(Operation):
    """Leaves out the changes of a versioned table that concern only its past."""

    def create(self, context: NodeContext) -> Operator:
        return versioned.LatestOnlyOperator(context)


@dataclass(frozen=True)
class ToStream(Operation):
    """Forwards the new value of each change of a table."""

    def create(self, context: NodeContext) -> Operator:
        return tables.ToStreamOperator(context)


@dataclass(frozen=True)
class TableMap(Operation):
    """Filters or maps the rows of a table."""

    transform: tables.RowTransform
    sends_old: bool = False

    def create(self, context: NodeContext) -> Operator:
        return tables.TableMapOperator(context, self.transform, sends_old=self.sends_old)


class VersionedTableMap(TableMap):
    """Filters or maps the rows of a versioned table, in its past too."""

    def create(self, context: NodeContext) -> Operator:
        return versioned.VersionedMapOperator(context, self.transform, sends_old=self.sends_old)


@dataclass(frozen=True)
class Cache(Operation):
    """Forwards only the last change of each key before a commit."""

    key_serde: Serde

    def create(self, context: NodeContext) -> Operator:
        return tables.CacheOperator(context, self.key_serde)


@dataclass(frozen=True)
class Suppress(Operation):
    """Holds a table's changes back for a time, and forwards the last of each key."""

    rule: Suppression

    def create(self, context: NodeContext) -> Operator:
        return SuppressOperator(context, self.rule)


@dataclass(frozen=True)
class Aggregate(Operation):
    """Folds a grouped stream's values, or a grouped table's changes, into a row for each key."""

    fold: Fold
    of_table: bool
    sends_old: bool = False

    @property
    def needs_all_changes(self) -> bool:
        return self.of_table

    @property
    def reads_by_key(self) -> bool:
        return True

    @property
    def ignores_values(self) -> bool:
        return isinstance(self.fold, CountFold) and not self.of_table

    def create(self, context: NodeContext) -> Operator:
        folding = self.fold.as_callables(context.stores[0])
        update = folding.write_changed if self.of_table else folding.write_added
        return AggregateOperator(context, update, self.sends_old)


@dataclass(frozen=True)
class WindowAggregate(Operation):
    """Folds a grouped stream's values into a row for each key and window."""

    fold: Fold
    window: Window
    clock_name: str
    final: bool
    """Whether a window has one result as it closes, in place of one for each update."""
    sends_old: bool = False

    @property
    def ignores_values(self) -> bool:
        return isinstance(self.fold, CountFold)

    def create(self, context: NodeContext) -> Operator:
        store, window = context.store(context.stores[0]), self.window
        folding = self.fold.as_callables(context.stores[0])
        how = folding, self.clock_name, self.final, self.sends_old
        if isinstance(window, Session):
            return SessionAggregateOperator(context, TimestampedSessionStore(store), window, *how)
        if isinstance(window, Hopping):
            return HoppingAggregateOperator(context, TimestampedWindowStore(store), window, *how)
        return SlidingAggregateOperator(context, TimestampedWindowStore(store), window, *how)


@dataclass(frozen=True)
class Collect(Operation):
    """Keeps the values of each key and window, and forwards them as a list when it closes."""

    window: Hopping | Session

    def create(self, context: NodeContext) -> Operator:
        if isinstance(self.window, Session):
            return SessionCollectOperator(context, self.window)
        return HoppingCollectOperator(context, self.window)


@dataclass(frozen=True)
class StreamJoin(Operation):
    """Finds the matches of one side's records in a join of two streams, and forwards pairs."""

    own: stream_joins.JoinSide
    other: stream_joins.JoinSide
    grace_ms: int
    clock_name: str

    def create(self, context: NodeContext) -> Operator:
        return stream_joins.StreamJoinOperator(
            context, self.own, self.other, self.grace_ms, self.clock_name
        )


@dataclass(frozen=True)
class LookupJoin(Operation):
    """Looks each record up in a table or a global table, and forwards the pair of values."""

    table: View
    key: UserFunction | None
    """Gives the key to look up. Without it, that is the record's key."""
    keeps_unmatched: bool

    @property
    def reads_by_key(self) -> bool:
        return self.key is None

    def create(self, context: NodeContext) -> Operator:
        return stream_joins.LookupJoinOperator(
            context, self.table.open(context), self.key, keeps_unmatched=self.keeps_unmatched
        )


@dataclass(frozen=True)
class VersionedLookupJoin(Operation):
    """Looks each record up in a versioned table as of its time, and forwards the pair of values."""

    table: versioned.Versions
    grace: versioned.Grace | None
    keeps_unmatched: bool

    def create(self, context: NodeContext) -> Operator:
        if self.grace is None:
            return versioned.VersionedLookupOperator(
                context, self.table, keeps_unmatched=self.keeps_unmatched
            )
        return versioned.DelayedLookupOperator(
            context, self.table, self.grace, keeps_unmatched=self.keeps_unmatched
        )


@dataclass(frozen=True)
class TableJoin(Operation):
    """Joins one side's changes with the other side's rows, in a join of two tables."""

    rule: JoinRule
    other: View
    is_left: bool
    sends_old: bool = False

    def create(self, context: NodeContext) -> Operator:
        other = self.other.open(context)
        return TableJoinOperator(
            context, self.rule, other, is_left=self.is_left, sends_old=self.sends_old
        )


@dataclass(frozen=True)
class ForeignKeyOperation(Operation):
    """One of the four steps of a foreign-key join, which `foreign_key` explains."""

    join: foreign_key.ForeignKeyJoin
    table: View
    """The table that is in this step's task: the left one or the right one."""


class Subscribe(ForeignKeyOperation):
    """Turns a change of a left row into subscriptions to its foreign key."""

    @property
    def followed_table(self) -> View:
        return self.table

    @property
    def depends_on_row_bytes(self) -> bool:
        return True  # a subscription has their digest, and gets no more responses if that is old

    def create(self, context: NodeContext) -> Operator:
        return foreign_key.SubscribeOperator(context, self.join, self.table.open(context))


class AnswerSubscription(ForeignKeyOperation):
    """Stores or removes a subscription, and responds with the right row."""

    def create(self, context: NodeContext) -> Operator:
        return foreign_key.AnswerSubscriptionOperator(context, self.join, self.table.open(context))


class AnswerSubscribers(ForeignKeyOperation):
    """Sends a change of a right row to all the left rows that subscribe to it."""

    def create(self, context: NodeContext) -> Operator:
        return foreign_key.AnswerSubscribersOperator(context, self.join, self.table.open(context))


class Resolve(ForeignKeyOperation):
    """Joins a response with its left row, unless that row has changed since it subscribed."""

    def create(self, context: NodeContext) -> Operator:
        return foreign_key.ResolveOperator(context, self.join, self.table.open(context))
