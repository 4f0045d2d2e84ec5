"""Puts dead letters through a handler: one call, and one try, for each."""

import functools
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
from structlog.typing import FilteringBoundLogger

from nakadipy.connector.stream.batches import Batch, parse_line
from nakadipy.dead_letters import DeadLetter
from nakadipy.errors import AbortedError, HandlerError, NakadiError, UnparsableBatchError
from nakadipy.handlers.calling import StartedHandler, is_exit, not_an_action
from nakadipy.handlers.handler import HandlerSource
from nakadipy.model import AfterBatchAction, BatchInfo, StreamId, SubscriptionId
from nakadipy.monitoring.tracebacks import error_fields, traceback_field
from nakadipy.service.calls import CallTracker
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.waiting import TICK_SECS
from nakadipy.subscription.ledger import PartitionKey


class Replay:
    """A letter counts as handled where its batch would have been committed."""

    def __init__(
        self,
        source: HandlerSource,
        keep_failed: Callable[[list[DeadLetter]], None],
        log: FilteringBoundLogger,
    ) -> None:
        self.handled = 0
        self.failed = 0
        self._source = source
        self._keep_failed = keep_failed
        self._log = log
        self._unconfirmed: dict[PartitionKey, dict[int, DeadLetter]] = {}

    def run(self, letters: Iterable[DeadLetter], go_on: Callable[[], bool]) -> bool:
        """Whether it got to the end."""
        with closing(EventLoop()) as event_loop, ExitStack() as afterwards:
            handler = StartedHandler(self._source, CallTracker(), event_loop, self._log)
            afterwards.callback(self._fail_unconfirmed)
            afterwards.callback(handler.hook, "on_stop")
            return self._feed(handler, letters, go_on)

    def _fail_unconfirmed(self) -> None:
        for held in self._unconfirmed.values():
            for letter in held.values():
                self._fail(letter, HandlerError("the handler held it back, and never committed"))

    def _feed(
        self, handler: StartedHandler, letters: Iterable[DeadLetter], go_on: Callable[[], bool]
    ) -> bool:
        tick_at = time.monotonic() + TICK_SECS
        action = None
        for number, letter in enumerate(letters):
            if action is AfterBatchAction.STOP or not go_on():
                return False
            try:
                action = self._handle(handler, number, letter)
            except (HandlerError, UnparsableBatchError) as error:
                if is_exit(error) or isinstance(error, AbortedError):
                    raise
                self._fail(letter, error)
            if time.monotonic() >= tick_at:
                handler.hook("on_tick")
                tick_at = time.monotonic() + TICK_SECS
        return True

    def _handle(self, handler: StartedHandler, number: int, letter: DeadLetter) -> object:
        batch = _batch_of(letter)
        cursor = batch.cursor
        held = self._unconfirmed.setdefault((cursor.event_type, cursor.partition), {})
        held[number] = letter
        confirm = functools.partial(self._confirm, held, number)
        info = BatchInfo(
            SubscriptionId(letter.subscription_id), StreamId("replay"), cursor, confirm
        )
        try:
            action = handler.handle(batch, info)
            match action:
                case AfterBatchAction.CONTINUE | AfterBatchAction.STOP:
                    confirm()
                case AfterBatchAction.RECONNECT:
                    raise HandlerError("the handler returned RECONNECT", cursor)
                case AfterBatchAction.ABORT:
                    raise AbortedError(f"the handler returned ABORT at {cursor}", cursor)
                case _ if action is not AfterBatchAction.CONTINUE_NO_CHECKPOINT:
                    raise not_an_action(action, cursor)
        except HandlerError:
            if held.pop(number, None) is None:  # it had called checkpoint() first
                self.handled -= 1
            raise
        return action

    def _confirm(self, held: dict[int, DeadLetter], through: int) -> None:
        while (oldest := next(iter(held), through + 1)) <= through:
            del held[oldest]
            self.handled += 1

    def _fail(self, letter: DeadLetter, error: NakadiError) -> None:
        self.failed += 1
        self._keep_failed([replace(letter, failed_at=datetime.now(UTC), **error_fields(error))])
        self._log.warning(
            "a dead letter failed again",
            cursor=letter.cursor and str(letter.cursor),
            index=letter.index,
            error=error_fields(error)["error"],
            **traceback_field(error),
        )


def _batch_of(letter: DeadLetter) -> Batch:
    if letter.cursor is not None and letter.index is not None:
        return Batch(letter.cursor, [msgspec.Raw(letter.raw)])
    line = parse_line(letter.raw)
    if isinstance(line, Batch) and line.raw_events:
        return line
    reason = "the line has no events" if isinstance(line, Batch) else line.message
    raise UnparsableBatchError(f"{reason}. Repair the line in the letter's `raw`, and replay it")
