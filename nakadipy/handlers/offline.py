"""Runs a handler against a real session and ledger, with no Nakadi behind them."""

import asyncio
import contextvars
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import cast

from nakadipy.connector import Batch, NakadiConnector
from nakadipy.handlers.actions import carry_out
from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.per_event.calls import EventCalls
from nakadipy.handlers.per_event.intake import Intake
from nakadipy.handlers.routes import StartedRoutes
from nakadipy.handlers.sources import HandlerSource
from nakadipy.model import (
    AfterBatchAction,
    BatchInfo,
    CommitResult,
    Cursor,
    StreamId,
    SubscriptionId,
)
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.event_loop import EventLoop
from nakadipy.settings.client import ClientSettings
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.session import StreamSession

NO_SUBSCRIPTION = SubscriptionId("00000000-0000-4000-8000-000000000000")


class _AcceptingConnector:
    """Stands in for Nakadi, which here only ever gets commits."""

    def __init__(self, on_commit: Callable[[Cursor], None]) -> None:
        self._on_commit = on_commit

    def checkpoint(self, _stream: str, _id: str, cursors: Sequence[Cursor]) -> list[CommitResult]:
        for cursor in cursors:
            self._on_commit(cursor)
        return [CommitResult(cursor) for cursor in cursors]


class OfflineClient:
    """Gives batches to a handler on the caller's thread, and commits what a client would commit.

    Creating one starts the handler. Nothing is retried. An error of the handler or a hook counts as
    the client's failure, after which `checkpoint()` is refused, until the caller says `recover`.

    Args:
        on_commit: Gets each cursor that is committed.
        stream_id: The id of every stream. By default they are numbered.
        loop: The loop for async handlers, which another thread runs. By default one is started.
    """

    def __init__(
        self,
        source: HandlerSource,
        on_commit: Callable[[Cursor], None] = lambda cursor: None,
        stream_id: str | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        # Not loaded, so that no variable plays a part. No uncommitted limit applies here.
        settings = ClientSettings.model_construct(
            commit_strategy="each_batch", max_uncommitted_events=sys.maxsize
        )
        connector = cast(NakadiConnector, _AcceptingConnector(on_commit))
        self._context = ClientContext(settings, connector)
        self._stream_ids = (StreamId(stream_id or f"stream-{n}") for n in itertools.count(1))
        self._session = self._new_session()
        self._event_loop = EventLoop()
        self._event_loop.borrowed = loop
        try:
            self._routes = StartedRoutes(source, self._context, self._event_loop)
        except BaseException:
            self._event_loop.close()
            raise

    def receive(self, batch: Batch) -> Job:
        return self._session.receive(batch, len(batch.raw_events) or 1)

    def run(self, job: Job, subscription_id: SubscriptionId = NO_SUBSCRIPTION) -> AfterBatchAction:
        """Call the handler, and carry its answer out. After `RECONNECT`, call `end_stream`."""
        session = job.session
        session.subscription_id = subscription_id  # follow-ups derive their eids from it
        checkpoint = functools.partial(session.checkpoint, job.receipt)
        info = BatchInfo(subscription_id, session.stream_id, job.batch.cursor, checkpoint)
        try:
            handler = self._routes[job.batch.cursor.event_type]
            if handler.per_event:
                action: object = self._run_events(job, handler)
            else:
                action = handler.handle(job.batch, info)
            carry_out(action, session, job.receipt)
        except BaseException as error:
            self._context.failure = error
            session.hold(job.receipt)  # after `recover`, a later batch's commit may pass it
            raise
        return cast(AfterBatchAction, action)

    def _run_events(self, job: Job, handler: StartedHandler) -> AfterBatchAction:
        calls = EventCalls(self._context, self._event_loop, lambda *_: True)
        for run in Intake(self._context, may_overtake_keyless=True).runs_of(job, handler):
            contextvars.copy_context().run(calls.make, run, handler)
            if run.error is not None:
                raise run.error
        return AfterBatchAction.CONTINUE

    def recover(self) -> None:
        """Go on after a failure, as a client does that retries the batch or sets it aside."""
        self._context.failure = None

    def hook(self, name: str) -> None:
        try:
            self._routes.hook(name)
        except BaseException as error:
            self._context.failure = error
            raise

    def end_stream(self) -> None:
        """Call `on_stream_end`, and go on with a new stream."""
        self.hook("on_stream_end")
        self.drop_stream()

    def drop_stream(self) -> None:
        """Go on with a new stream. The batches of the old one can no longer be committed."""
        self._session.discard(EndReason.CLOSED_BY_SERVER)
        self._session.release()
        self._session = self._new_session()

    def close(self) -> None:
        with closing(self._event_loop):
            self.hook("on_stop")

    def _new_session(self) -> StreamSession:
        plan = StreamPlan(self._context.settings.stream_parameters())
        return StreamSession(self._context, NO_SUBSCRIPTION, next(self._stream_ids), plan)
