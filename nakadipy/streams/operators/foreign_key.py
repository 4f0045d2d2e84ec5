"""The join of two tables on a foreign key.

A left row and the right row that it refers to are usually in different tasks, so they meet by
messages, through two internal topics:

- `SubscribeOperator` turns each change of a left row into a subscription, keyed by the foreign key.
- `AnswerSubscriptionOperator`, in the right row's task, stores the subscription and responds with
  the right row.
- `AnswerSubscribersOperator` responds again to all subscribers whenever the right row changes.
- `ResolveOperator`, back in the left row's task, calls the joiner.

The left row may change again while a response is on its way. So the messages carry a digest of the
left row, and a response whose digest is out of date is discarded. The discarded one may have been a
deletion, so every update gets a response, even an inner join's update that has no match. That
response is *quiet*: it causes a deletion only if the key has a result.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

from nakadipy.streams.operators.messages import (
    ForeignKeyResponse,
    ForeignKeySubscription,
    Instruction,
)
from nakadipy.streams.operators.tables import Lookup
from nakadipy.streams.records import NO_TIME, Record
from nakadipy.streams.runtime.operator import NodeContext, Operator, PlanData
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.codec import load_state
from nakadipy.streams.state.timestamped import Row


@dataclass(frozen=True)
class ForeignKeyJoin(PlanData):
    """What the four steps of one join share. `subscriptions` and `matched` name stores."""

    foreign_key: UserFunction
    joiner: UserFunction
    keeps_left: bool
    subscriptions: str
    matched: str | None
    """The store of the left keys that have a result. Only an inner join has it."""
    left_keys: BoundSerde
    left_values: BoundSerde
    right_keys: BoundSerde
    right_values: BoundSerde

    def digest(self, left: Row | None) -> bytes | None:
        return left and hashlib.blake2b(self.left_values.dump(left[0]), digest_size=16).digest()


class _ForeignKeyOperator(Operator):
    def __init__(self, context: NodeContext, join: ForeignKeyJoin, look_up: Lookup) -> None:
        super().__init__(context)
        self.join = join
        self.look_up = look_up
        self.foreign_key = join.foreign_key.as_callable()
        self.joiner = join.joiner.as_callable()


class SubscribeOperator(_ForeignKeyOperator):
    """Subscribes a changed left row to its new foreign key, and unsubscribes it from the old."""

    def process(self, record: Record) -> None:
        change = record.value
        old_key, new_key = (self._foreign_key(record.key, row) for row in (change.old, change.new))
        # The digest is of the row as a lookup gives it, because the response is checked by one.
        digest = self.join.digest(self.look_up(record.key))
        left_key = self.join.left_keys.dump(record.key)
        if change.old is None and change.new is None:
            return
        if new_key is None and change.new is not None and not self.join.keeps_left:
            self.context.drop("null_key")
        for key, instruction in self._instructions(old_key, new_key):
            subscription = ForeignKeySubscription(
                instruction, left_key, digest, self.context.task.partition
            )
            self.forward(Record(key, subscription, record.timestamp_ms, record.headers))

    def _foreign_key(self, key: Any, row: Any) -> bytes | None:
        return None if row is None else self.join.right_keys.dump(self.foreign_key(key, row))

    def _instructions(
        self, old_key: bytes | None, new_key: bytes | None
    ) -> list[tuple[bytes | None, Instruction]]:
        has_moved = old_key is not None and old_key != new_key
        if new_key is None and not self.join.keeps_left:
            return (
                [(old_key, Instruction.FORGET_AND_ANSWER)]
                if has_moved
                else [(None, Instruction.ANSWER_IF_FOUND)]
            )
        if has_moved:
            return [(old_key, Instruction.FORGET), (new_key, Instruction.ANSWER_ALWAYS)]
        return [
            (
                new_key,
                Instruction.ANSWER_ALWAYS if self.join.keeps_left else Instruction.ANSWER_IF_FOUND,
            )
        ]


class AnswerSubscriptionOperator(_ForeignKeyOperator):
    """Stores or removes a subscription, and responds unless it was only asked to forget."""

    def process(self, record: Record) -> None:
        asked, right = record.value, None
        if record.key is not None:
            forgets = asked.instruction in (Instruction.FORGET, Instruction.FORGET_AND_ANSWER)
            store = self.context.store(self.join.subscriptions)
            store.put(_prefix(record.key) + asked.left_key, None if forgets else asked)
            right = self.look_up(load_state(self.join.right_keys, record.key))
        if asked.instruction is Instruction.FORGET:
            return
        value, right_ms = right or (None, NO_TIME)
        data = (
            None
            if asked.instruction is Instruction.FORGET_AND_ANSWER
            else self.join.right_values.dump(value)
        )
        is_quiet = asked.instruction is Instruction.ANSWER_IF_FOUND and right is None
        answer = ForeignKeyResponse(data, asked.digest, asked.partition, is_quiet)
        self.forward(
            Record(asked.left_key, answer, max(record.timestamp_ms, right_ms), record.headers)
        )


class AnswerSubscribersOperator(_ForeignKeyOperator):
    """Sends a right row's new value to every left row that subscribes to it."""

    def process(self, record: Record) -> None:
        data = self.join.right_values.dump(record.value.new)
        prefix = _prefix(self.join.right_keys.dump(record.key))
        for _, asked in self.context.store(self.join.subscriptions).prefix(prefix):
            answer = ForeignKeyResponse(data, asked.digest, asked.partition)
            self.forward(Record(asked.left_key, answer, record.timestamp_ms, record.headers))


class ResolveOperator(_ForeignKeyOperator):
    """Joins a response with its left row, unless that row has changed since it subscribed."""

    def process(self, record: Record) -> None:
        key, answer = load_state(self.join.left_keys, record.key), record.value
        left = self.look_up(key)
        if answer.digest != self.join.digest(left):
            return
        value = None
        if left is not None and (answer.right is not None or self.join.keeps_left):
            value = self.joiner(key, left[0], load_state(self.join.right_values, answer.right))
        if self.join.matched:
            matched = self.context.store(self.join.matched)
            if answer.is_quiet and matched.get(record.key) is None:
                return
            matched.put(record.key, None if value is None else b"")
        self.forward(Record(key, value, record.timestamp_ms, record.headers))


def subscribers_partition(key: bytes, response: ForeignKeyResponse, partitions: int) -> int:
    """The partitioner of the response topic: a response goes back to the task that subscribed."""
    return response.partition


def _prefix(foreign_key: bytes) -> bytes:
    """Returns the start of the store keys of all subscriptions to this foreign key."""
    return len(foreign_key).to_bytes(4) + foreign_key
