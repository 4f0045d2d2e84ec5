"""Joins of two tables on their key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nakadipy.streams.operators.tables import Lookup
from nakadipy.streams.records import NO_TIME, Change, Record, detached
from nakadipy.streams.runtime.operator import NodeContext, Operator, PlanData
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.timestamped import Row

_ABSENT = (None, NO_TIME)


@dataclass(frozen=True)
class JoinRule(PlanData):
    """The user's joiner, and which sides have a result even without a match."""

    joiner: UserFunction
    keeps_left: bool
    keeps_right: bool

    def as_callable(self) -> Callable[[Any, Any, Any], Any]:
        """Returns a function from a key and its two values to the joined value, or to None."""
        joiner = self.joiner.as_callable()

        def joined(key: Any, left: Any, right: Any) -> Any:
            if left is None:
                has_row = right is not None and self.keeps_right
            else:
                has_row = right is not None or self.keeps_left
            return joiner(key, left, right) if has_row else None

        return joined

    def lookup(self, left: Lookup, right: Lookup) -> Lookup:
        """Returns the lookup of the joined table. A row has the later of its parts' timestamps."""
        joined = self.as_callable()

        def look_up(key: Any) -> Row | None:
            (first, first_ms), (second, second_ms) = left(key) or _ABSENT, right(key) or _ABSENT
            value = joined(key, first, second)
            return None if value is None else (value, max(first_ms, second_ms))

        return look_up


class TableJoinOperator(Operator):
    """Joins each change of one table with the other table's current row. Each side has one."""

    def __init__(
        self, context: NodeContext, rule: JoinRule, other: Lookup, *, is_left: bool, sends_old: bool
    ) -> None:
        super().__init__(context)
        self._join = rule.as_callable()
        self._other = other
        self._is_left = is_left
        self._is_kept = rule.keeps_left if is_left else rule.keeps_right
        self._sends_old = sends_old

    def process(self, record: Record) -> None:
        key, change = record.key, record.value
        other, other_ms = self._other(key) or _ABSENT
        if other is None and not (
            self._is_kept and (change.new is not None or change.old is not None)
        ):
            return
        old = self._joined(key, change.old, detached(other)) if self._sends_old else None
        new = self._joined(key, change.new, other)
        self.forward(
            Record(key, Change(new, old), max(record.timestamp_ms, other_ms), record.headers)
        )

    def _joined(self, key: Any, own: Any, other: Any) -> Any:
        return self._join(key, *((own, other) if self._is_left else (other, own)))
