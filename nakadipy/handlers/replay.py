"""Puts dead letters through a handler: one call for each, and more only after `Retry`."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
from structlog.typing import FilteringBoundLogger

from nakadipy.connector.stream.batches import Batch, parse_line
from nakadipy.dead_letters import DeadLetter
from nakadipy.dead_letters.letter import traceback_of
from nakadipy.errors import AbortedError, HandlerError, NakadiError, UnparsableBatchError
from nakadipy.handlers.failures import is_exit
from nakadipy.handlers.offline import OfflineClient
from nakadipy.handlers.sources import HandlerSource
from nakadipy.model import AfterBatchAction, SubscriptionId
from nakadipy.monitoring.tracebacks import error_fields, traceback_field
from nakadipy.service.deadlines import POLL_SECS
from nakadipy.service.retries import Backoff, retry
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import TICK_SECS
from nakadipy.subscription.ledger import PartitionKey, Receipt

_BACKOFF = Backoff(first=0.7, cap=10)


class Replay:
    """One run over dead letters. A letter counts as handled once the ledger has committed it.

    Args:
        keep_failed: Gets the letters that fail again, or are never committed.
    """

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
        self._uncommitted: dict[PartitionKey, deque[tuple[Receipt, DeadLetter]]] = {}

    def run(self, letters: Iterable[DeadLetter], go_on: Callable[[], bool]) -> bool:
        """Replay the letters for as long as `go_on`, and say whether that got to their end."""
        client = OfflineClient(self._source, stream_id="replay")
        with ExitStack() as afterwards:
            afterwards.callback(self._settle_all)
            afterwards.callback(client.close)
            return self._feed(client, letters, go_on)

    def _feed(
        self, client: OfflineClient, letters: Iterable[DeadLetter], go_on: Callable[[], bool]
    ) -> bool:
        tick_at = time.monotonic() + TICK_SECS
        action = None
        for letter in letters:
            if action is AfterBatchAction.STOP or not go_on():
                return False
            try:
                action = self._handle_with_retries(client, letter, go_on)
            except Stopped:
                return False
            except (HandlerError, UnparsableBatchError) as error:
                if is_exit(error) or isinstance(error, AbortedError):
                    raise
                action = None
                self._fail(letter, error)
                client.recover()
            if action is AfterBatchAction.RECONNECT:
                self._fail(letter, HandlerError("the handler returned RECONNECT"))
                client.end_stream()
                self._settle_all()
            if time.monotonic() >= tick_at:
                client.hook("on_tick")
                tick_at = time.monotonic() + TICK_SECS
        return True

    def _handle_with_retries(
        self, client: OfflineClient, letter: DeadLetter, go_on: Callable[[], bool]
    ) -> AfterBatchAction:
        """`Retry` is waited out, because in an outage every letter would fail again."""

        def sleep(seconds: float) -> None:
            until = time.monotonic() + seconds
            while (left := until - time.monotonic()) > 0:
                if not go_on():
                    raise Stopped
                time.sleep(min(left, POLL_SECS))
            client.recover()

        return retry(
            lambda: self._handle(client, letter),
            on=lambda error: isinstance(error, HandlerError) and error.kind == "retry",
            backoff=_BACKOFF,
            sleep=sleep,
            before_wait=lambda failed: self._log.warning(
                "the handler asks for a retry", error=str(failed.error), **failed.log_fields
            ),
        )

    def _handle(self, client: OfflineClient, letter: DeadLetter) -> AfterBatchAction:
        job = client.receive(_batch_of(letter))
        try:
            action = client.run(job, SubscriptionId(letter.subscription_id))
        except HandlerError:
            job.receipt.void = True  # as when a client sets a batch aside
            raise
        waiting = self._uncommitted.setdefault(job.receipt.progress.key, deque())
        if action is not AfterBatchAction.RECONNECT:
            waiting.append((job.receipt, letter))
        self._count_committed(waiting)
        return action

    def _count_committed(self, waiting: deque[tuple[Receipt, DeadLetter]]) -> None:
        while waiting and waiting[0][0].is_committed:
            waiting.popleft()
            self.handled += 1

    def _settle_all(self) -> None:
        """Once the stream is over, what it has not committed never will be."""
        for waiting in self._uncommitted.values():
            self._count_committed(waiting)
            for _, letter in waiting:
                self._fail(letter, HandlerError("the handler held it back, and never committed"))
        self._uncommitted.clear()

    def _fail(self, letter: DeadLetter, error: NakadiError) -> None:
        self.failed += 1
        again = replace(letter, failed_at=datetime.now(UTC), traceback=traceback_of(error))
        self._keep_failed([replace(again, **error_fields(error))])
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
    if letter.index is not None:
        raise UnparsableBatchError(
            "it is a Kafka record that Nakadi rejected, and no handler's event. Publish it again: "
            "nakadipy dead-letters list FILE --events | nakadipy publish EVENT_TYPE -"
        )
    line = parse_line(letter.raw)
    if isinstance(line, Batch) and line.raw_events:
        return line
    reason = "the line has no events" if isinstance(line, Batch) else line.message
    raise UnparsableBatchError(f"{reason}. Repair the line in the letter's `raw`, and replay it")
