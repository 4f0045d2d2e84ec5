"""Says why nothing moves, from a thread of its own: the stuck thread cannot."""

import threading
import time
from collections.abc import Callable, Iterable

from nakadipy.service.calls import Call
from nakadipy.service.waiting import STRAGGLER_SECS
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.late_commits import read_stored_offsets
from nakadipy.subscription.session import SLOW_HANDLER_ADVICE, StreamSession

_SHARE_BEFORE_WARNING = 0.7
_SLOW_CALL_SECS = 30.0
_REPEAT_SECS = 60.0
_SHARE_LEFT_AT_SURVEY = 0.6


def slow_call_secs(commit_timeout: float) -> float:
    return min(commit_timeout * _SHARE_BEFORE_WARNING, _SLOW_CALL_SECS)


class Watchdog:
    def __init__(
        self,
        context: ClientContext,
        sessions: Callable[[], Iterable[StreamSession]],
        inspect: Callable[[StreamSession], None],
    ) -> None:
        self._sessions = sessions
        self._inspect = inspect
        self._context = context
        self._timeout = context.settings.commit_timeout
        self._warn_after = slow_call_secs(self._timeout)
        self._last_warning = self._blamed_on_handler = (0.0, 0.0)
        self._survey: threading.Thread | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nakadipy-watchdog", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._survey is not None:
            self._survey.join(STRAGGLER_SECS)

    def _run(self) -> None:
        with self._context.failing_on_error():
            while not self._closed.wait(min(1.0, self._timeout / 10)):
                self._check(time.monotonic())

    def _check(self, now: float) -> None:
        calls = self._context.calls.running()
        for call in calls:
            self._check_call(call, now)
        for session in self._sessions():
            self._prepare_for_timeout(session, now)
            if session.ending is None:
                self._check_deadline(session, now, [call for call in calls if call.cursor])
                self._inspect(session)

    def _prepare_for_timeout(self, session: StreamSession, now: float) -> None:
        """A late commit needs to know where the cursors stood. A fast handler never gets here."""
        ledger = session.ledger
        if (
            not 0 < ledger.share_of_time_left(now) <= _SHARE_LEFT_AT_SURVEY
            or ledger.requested == ledger.received
            or ledger.deadline == session.surveyed_deadline
            or (self._survey is not None and self._survey.is_alive())
        ):
            return
        session.surveyed_deadline = ledger.deadline
        survey = self._context.failing_on_error()(read_stored_offsets)
        self._survey = threading.Thread(
            target=survey, args=(self._context, session), name="nakadipy-cursors", daemon=True
        )
        self._survey.start()

    def _check_call(self, call: Call, now: float) -> None:
        seconds = now - call.started_at
        if seconds < self._warn_after + call.warnings * _REPEAT_SECS:
            return
        call.warnings += 1
        if call.cursor is None:
            self._context.log.warning(f"{call.name} has not returned", seconds=round(seconds, 1))
            return
        self._context.log.warning(
            "the handler is slow; at the commit timeout, Nakadi ends the stream",
            cursor=str(call.cursor),
            seconds=round(seconds, 1),
            commit_timeout=self._timeout,
            advice=SLOW_HANDLER_ADVICE,
        )

    def _check_deadline(self, session: StreamSession, now: float, handling: list[Call]) -> None:
        ledger = session.ledger
        deadline = ledger.deadline
        near = ledger.share_of_time_left(now) <= 1 - _SHARE_BEFORE_WARNING
        warning = (deadline, max(0.0, now - deadline) // _REPEAT_SECS)
        if any(call.warnings for call in handling):
            self._blamed_on_handler = warning  # which also explains the commit that follows
        is_explained = bool(handling) or warning == self._blamed_on_handler
        if not near or warning == self._last_warning or (is_explained and not ledger.held):
            return
        self._last_warning = warning
        log = session.log.bind(seconds_left=round(deadline - now, 1), commit_timeout=self._timeout)
        if ledger.held:
            log.warning(
                "batches held back by CONTINUE_NO_CHECKPOINT near the commit timeout, "
                "after which Nakadi sends them again",
                held_events=ledger.held,
                advice="call checkpoint() from on_tick, well within NAKADION_COMMIT_TIMEOUT_SECS",
            )
        else:
            log.warning("a commit is overdue", uncommitted_events=ledger.uncommitted)
