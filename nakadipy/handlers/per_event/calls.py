"""Makes the calls of one run, on a thread or on the event loop."""

import inspect
import time
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeAlias

from nakadipy.connector.publishing.follow_ups import HANDLER_CALL
from nakadipy.events import EventInfo
from nakadipy.handlers.calling import StartedHandler, keep_origin
from nakadipy.handlers.failures import WrongUse, failure_of
from nakadipy.handlers.per_event.intake import decode_event
from nakadipy.handlers.per_event.work import Run
from nakadipy.model import AfterBatchAction
from nakadipy.monitoring.tracing import batch_span, is_tracing
from nakadipy.service.event_loop import EventLoop, LoopClosed
from nakadipy.subscription.context import ClientContext

MayCall: TypeAlias = Callable[[Run, float], bool]
"""Asked before each call, with the time."""


class EventCalls:
    """Calls a handler with a run's events in turn, until one fails or `may_call` says no.

    It raises nothing. The run's `index` says how far it got, and its `error` why it failed.

    It leaves context variables set, so it is to be run in a context that serves nothing else.
    Each call gets a copy of that, so that what it sets does not reach another event.
    """

    def __init__(self, context: ClientContext, event_loop: EventLoop, may_call: MayCall) -> None:
        self._calls = context.calls
        self._call_time = context.counters.event_call_time
        self._event_loop = event_loop
        self._may_call = may_call

    def make(self, run: Run, handler: StartedHandler) -> None:
        """On the caller's thread, which for an async handler only waits."""
        if handler.is_async:
            try:
                self._event_loop.run(self.make_async, run)
            except LoopClosed as error:
                run.error = error
            return
        steps, handle = self._steps(run), handler.function
        try:
            for event, info in steps:
                if (result := copy_context().run(handle, event, info)) is not None:
                    _check_result(self._awaited(result))
        except BaseException as error:
            with suppress(StopIteration):
                steps.throw(error)

    async def make_async(self, run: Run) -> None:
        steps, handle = self._steps(run), run.delivery.handler.function
        try:
            for event, info in steps:
                if (result := await _in_own_context(handle(event, info))) is not None:
                    _check_result(await result if inspect.isawaitable(result) else result)
        except BaseException as error:  # even SystemExit, which would take the loop down
            with suppress(StopIteration):
                steps.throw(error)

    def _steps(self, run: Run) -> Generator[tuple[object, EventInfo], None, None]:
        """Yields each call's arguments. What the call raises is to be thrown in.

        This runs for every event, so what can be is done once for the run.
        """
        delivery, job = run.delivery, run.delivery.job
        cursor, raw_events = job.batch.cursor, job.batch.raw_events
        subscription_id, outcomes = job.session.subscription_id, delivery.outcomes
        may_call, is_traced, durations = self._may_call, is_tracing(), []
        run.error, run.has_succeeded, delivery.has_begun = None, False, True
        keep_origin(subscription_id, cursor)
        call = self._calls.begin("the handler", cursor)
        run.started_at = now = call.started_at
        try:
            for index in range(run.index, run.stop):
                run.index, outcome = index, outcomes[index]
                if outcome.is_done:
                    continue
                if outcome.retry_at > now or not may_call(run, now):
                    return
                outcome.attempts += 1
                call.started_at, call.warnings = now, 0
                if (earlier := HANDLER_CALL.get()) is None or earlier[1]:  # it has published
                    HANDLER_CALL.set((subscription_id, {}))
                event, raw = decode_event(delivery, index, run.key_error), raw_events[index]
                info = EventInfo(cursor.event_type, cursor.partition, raw, outcome.attempts)  # type: ignore[arg-type]
                try:
                    if is_traced:
                        with batch_span(subscription_id, cursor, [raw]):
                            yield event, info
                    else:
                        yield event, info
                except BaseException as error:
                    failure = failure_of(
                        "the handler", error, cursor, delivery.handler.rules, index
                    )
                    raise failure from failure.__cause__
                finally:
                    now = time.monotonic()
                    durations.append(now - call.started_at)
                outcome.is_done = run.has_succeeded = True
                if outcome.trouble is not None:  # so that the health shows its end at once
                    break
            run.index += 1
        except BaseException as error:
            run.error = error
        finally:
            self._calls.end(call)
            self._call_time.record_all(durations)

    def _awaited(self, result: Any) -> object:
        return self._event_loop.run(lambda: result) if inspect.isawaitable(result) else result


@types.coroutine
def _in_own_context(call: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Await a coroutine in a copy of the context, as a task of its own would at far more cost."""
    run = copy_context().run
    resume: Callable[[Any], Any] = call.send
    given: Any = None
    while True:
        try:
            awaited = run(resume, given)
        except StopIteration as end:
            return end.value
        try:
            resume, given = call.send, (yield awaited)
        except BaseException as error:
            resume, given = call.throw, error


def _check_result(result: object) -> None:
    """Refuse a result which shows that the event has not been handled as its author meant."""
    if isinstance(result, AfterBatchAction):
        raise WrongUse(
            f"a handler that gets one event at a time returned {result}. Return nothing, or raise "
            "Retry or Reject. If it is meant to get batches, annotate its info with BatchInfo"
        )
    is_unrun = inspect.isgenerator(result) or inspect.isasyncgen(result)
    kind = result if isinstance(result, type) else type(result)
    if is_unrun or inspect.iscoroutine(result) or issubclass(kind, BaseException):
        raise WrongUse(
            f"the handler returned a {kind.__name__}, which would count as success. "
            "Raise an error, await a coroutine, and do not yield"
        )
