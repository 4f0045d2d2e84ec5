"""Cuts a batch into runs, by the keys of its events."""

import time
import weakref
from collections.abc import Hashable

from nakadipy.connector.stream.decoding import decode_events
from nakadipy.errors import HandlerError
from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.failures import failure_of
from nakadipy.handlers.per_event.memory import Memory
from nakadipy.handlers.per_event.work import Delivery, Run
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession

_OVERHEAD_BYTES_PER_EVENT = 500
_OVERHEAD_BYTES_PER_BATCH = 1000
_NO_KEY = object()


class Intake:
    """Prepares batches on the thread that has read them.

    An event that is decoded for its key is decoded again for its call, since decoded events would
    take several times the room while they wait.

    Args:
        may_overtake_keyless: Whether later events may overtake one whose key cannot be found. It
            could have the key of any of them, so that is right only if it will never be handled.
    """

    def __init__(self, context: ClientContext, *, may_overtake_keyless: bool) -> None:
        self._context = context
        self._memory = Memory(context)
        self._may_overtake_keyless = may_overtake_keyless
        # The partitions that go in order, because an event without a key must not be overtaken.
        self._in_one_lane: weakref.WeakKeyDictionary[StreamSession, set[PartitionKey]]
        self._in_one_lane = weakref.WeakKeyDictionary()

    def runs_of(self, job: Job, handler: StartedHandler) -> list[Run]:
        outcomes, partition = self._memory.outcomes_of(job), job.receipt.progress.key
        size = job.batch.size + _OVERHEAD_BYTES_PER_EVENT * len(outcomes)
        delivery = Delivery(
            job, handler, outcomes, size + _OVERHEAD_BYTES_PER_BATCH, time.monotonic()
        )
        if job.receipt.is_first:
            self._context.counters.show_event_type(partition[0])
        if handler.parts.key is None:
            runs = [Run(delivery, partition, 0, len(outcomes))]
        else:
            call = self._context.calls.begin("the handler's key")
            try:
                runs = self._by_key(delivery)
            finally:
                self._context.calls.end(call)
        delivery.runs_left = len(runs)
        return runs

    def _by_key(self, delivery: Delivery) -> list[Run]:
        session, partition = delivery.job.session, delivery.job.receipt.progress.key
        is_in_one_lane = partition in self._in_one_lane.get(session, ())
        runs: list[Run] = []
        for index in range(len(delivery.outcomes)):
            try:
                lane = (partition, _NO_KEY if is_in_one_lane else _key_of(delivery, index))
            except HandlerError as error:
                is_in_one_lane = not self._may_overtake_keyless
                lane = (partition, _NO_KEY)
                runs.append(Run(delivery, lane, index, index + 1, error))
                if is_in_one_lane:
                    self._in_one_lane.setdefault(session, set()).add(partition)
                continue
            if runs and runs[-1].lane == lane and runs[-1].key_error is None:
                runs[-1].stop += 1
            else:
                runs.append(Run(delivery, lane, index, index + 1))
        return runs


def decode_event(delivery: Delivery, index: int, key_error: Exception | None = None) -> object:
    """The event as its handler's class. Raises `EventDecodeError`, or the `key_error`, if any."""
    if key_error is not None:
        raise key_error.with_traceback(None)
    batch, decode = delivery.job.batch, delivery.handler.parts.decode
    try:
        return decode(batch.raw_events[index])
    except Exception:
        pass  # the slower way mends what can be mended, and explains the rest
    return decode_events(batch.raw_events, decode, batch.cursor, range(index, index + 1))[0]


def _key_of(delivery: Delivery, index: int) -> Hashable:
    event, key_of = decode_event(delivery, index), delivery.handler.parts.key
    assert key_of is not None
    try:
        hash(key := key_of(event))
    except Exception as error:
        failure = failure_of("the handler's key", error, delivery.job.batch.cursor, index=index)
        assert isinstance(failure, HandlerError)
        failure.kind = "decode"
        raise failure from error
    return key
