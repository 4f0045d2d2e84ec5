"""`map_values`, `flat_map_values` and `foreach` with `concurrency`. See `runtime.stages`."""

import inspect
from collections.abc import AsyncIterable, Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import msgspec

from nakadipy.kafka.messages import Message
from nakadipy.streams.records import Record, as_items, detached
from nakadipy.streams.runtime.call_pools import PooledCall
from nakadipy.streams.runtime.failures import failure_text
from nakadipy.streams.runtime.operator import NodeContext, Operation, Operator
from nakadipy.streams.signatures import UserFunction, is_async
from nakadipy.support.unrun import Use

ConcurrentStep: TypeAlias = Literal["map_values", "flat_map_values", "foreach"]

MOST_CONCURRENCY = 1000


@dataclass(frozen=True)
class CallConcurrently(Operation):
    """Calls a plain or async function for up to `concurrency` records at once."""

    function: UserFunction
    step: ConcurrentStep
    concurrency: int

    @property
    def is_concurrent(self) -> bool:
        return True

    def create(self, context: NodeContext) -> Operator:
        kind = InTurnOperator if context.task.stages is None else OverlappingOperator
        return kind(context, self)


class InTurnOperator(Operator):
    """Makes one call at a time, so that a run without Kafka does not depend on timing."""

    def __init__(self, context: NodeContext, operation: CallConcurrently) -> None:
        super().__init__(context)
        self._function, self._step = operation.function, operation.step
        use = Use.NOTHING if self._step == "foreach" else Use.VALUE
        self._check = operation.function.result_check(use)

    def process(self, record: Record) -> None:
        self._forward_result(record, self._call(record, self.context.task.failures.message))

    def _call(
        self,
        record: Record,
        message: Message | None,
        wait: Callable[[float, str], None] | None = None,
        first_error: BaseException | None = None,
    ) -> Any:
        """Calls the function until it reports no outage. It touches nothing of the task's."""
        try:
            if first_error is not None:
                raise first_error
            return self._attempt(record)
        except Exception as error:
            describe = failure_text(self.context.label, message)
            retries = self.context.task.failures.retries
            return retries.repeat(partial(self._attempt, record), error, describe, wait)

    def _attempt(self, record: Record) -> Any:
        result = self._apply(record)
        if inspect.isawaitable(result) or self._is_async_items(result):
            result = self.context.task.pools.event_loop.run(self._awaited, result)
        return self._checked(result)

    def _apply(self, record: Record) -> Any:
        # The function gets copies, so that a retry and a dead letter have the record as it came.
        function, takes_key = self._function.function, self._function.takes_key
        value = detached(record.value)
        return function(detached(record.key), value) if takes_key else function(value)

    def _is_async_items(self, result: object) -> bool:
        return self._step == "flat_map_values" and isinstance(result, AsyncIterable)

    async def _awaited(self, result: Any) -> Any:
        if inspect.isawaitable(result):
            result = await result
        return [detached(it) async for it in result] if self._is_async_items(result) else result

    def _checked(self, result: Any) -> Any:
        if self._step == "flat_map_values":
            return [detached(self._check(item)) for item in as_items(result)]
        return self._check(result)

    def _forward_result(self, record: Record, result: Any) -> None:
        time_ms, headers = record.timestamp_ms, record.headers
        if self._step == "map_values":
            self.forward(Record(record.key, result, time_ms, headers))
        elif self._step == "flat_map_values":
            for value in result:
                self.forward(Record(detached(record.key), value, time_ms, headers))


class OverlappingOperator(InTurnOperator):
    """Hands its calls to the step's pool, and forwards their results in the order of the input."""

    defers_work = True

    def __init__(self, context: NodeContext, operation: CallConcurrently) -> None:
        super().__init__(context, operation)
        assert context.task.stages is not None
        self._stages = context.task.stages
        self._stage = self._stages.after(context.name)
        self._pool = context.task.pools.pool_of(context.name, operation.concurrency)
        self._is_async = is_async(operation.function.function)

    def process(self, record: Record) -> None:
        task, record = self.context.task, detached(record)
        message = task.failures.message

        def work(call: PooledCall) -> Any:
            return self._call(record, message, partial(task.pools.wait_for_retry, call), call.error)

        async def first_attempt() -> Any:
            return self._checked(await self._awaited(self._apply(record)))

        # By the task's id, so that after a rebalance a key waits for its call that still runs.
        lane = task.task_id, _identity(record.key)
        call = PooledCall(
            work, first_attempt if self._is_async else None, lane, self._stages.dropped
        )
        self._stage.submit(self._pool, call, partial(self._finish, record, call))

    @property
    def holds_records(self) -> bool:
        return not self._stage.is_empty

    def advance(self, now_ms: int) -> None:
        self._stage.drain()

    def flush(self) -> None:
        self._stage.drain()

    def close(self) -> None:
        self._stages.dropped.set()
        self._pool.release_dropped()

    def _finish(self, record: Record, call: PooledCall) -> None:
        if call.error is None:
            self._forward_result(record, call.result)
        elif isinstance(call.error, Exception):
            self.context.fail(call.error, record)
            self._pool.release(call)
        else:
            raise call.error


def _identity(key: object) -> Hashable:
    """Something that equal keys have in common. Null keys have no order, and share nothing."""
    if key is None:
        return object()
    if isinstance(key, str | int | bytes):
        return key
    try:
        return msgspec.json.encode(key, order="deterministic", enc_hook=_fields_of)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError):
        return type(key).__name__  # all such keys then take turns, which is slow but in order


def _fields_of(value: object) -> object:
    has_own_text = type(value).__repr__ is not object.__repr__
    return repr(value) if has_own_text and not hasattr(value, "__dict__") else vars(value)
