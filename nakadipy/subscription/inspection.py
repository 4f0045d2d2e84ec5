"""The watchdog's checks of a client's streams: it warns before the commit timeout strikes."""

import threading
import time
from collections.abc import Callable

from nakadipy.service.calls import Call
from nakadipy.service.waiting import STRAGGLER_SECS
from nakadipy.service.watchdog import REPEAT_SECS
from nakadipy.subscription.context import SHARE_BEFORE_WARNING, ClientContext
from nakadipy.subscription.late_commits import survey
from nakadipy.subscription.session import SLOW_HANDLER_ADVICE, StreamSession


class StreamInspector:
    """Looks at each stream that still takes commits.

    Args:
        ask_dispatcher: Lets the dispatcher make its own checks of a stream that is being read.
    """

    def __init__(
        self, context: ClientContext, ask_dispatcher: Callable[[StreamSession], None]
    ) -> None:
        self._context = context
        self._ask_dispatcher = ask_dispatcher
        self._timeout = context.settings.commit_timeout
        # A warning is known by its deadline, and by how many minutes that is past.
        self._last_warning = self._blamed_on_handler = (0.0, 0.0)
        self._survey: threading.Thread | None = None

    def inspect(self) -> None:
        handler_calls = [call for call in self._context.calls.running() if call.batch]
        for session in self._context.sessions.taking_commits():
            self._survey_if_due(session)
            if session.ending is None:
                self._check_deadline(session, handler_calls)
                self._ask_dispatcher(session)

    def warn_of_slow_handler(self, call: Call, seconds: float) -> None:
        self._context.log.warning(
            "the handler is slow; at the commit timeout, Nakadi ends the stream",
            cursor=str(call.batch),
            seconds=round(seconds, 1),
            commit_timeout=self._timeout,
            advice=SLOW_HANDLER_ADVICE,
        )

    def close(self) -> None:
        if self._survey is not None:
            self._survey.join(STRAGGLER_SECS)

    def _survey_if_due(self, session: StreamSession) -> None:
        """On a thread of its own, because the watchdog must not wait for Nakadi."""
        is_busy = self._survey is not None and self._survey.is_alive()
        if not is_busy and session.begin_survey():
            thread = threading.Thread(
                target=self._context.failing_on_error()(survey),
                args=(self._context, session),
                name="nakadipy-cursors",
                daemon=True,
            )
            thread.start()
            self._survey = thread

    def _check_deadline(self, session: StreamSession, handler_calls: list[Call]) -> None:
        ledger, now = session.ledger, time.monotonic()
        deadline = ledger.deadline
        is_near = ledger.share_of_time_left(now) <= 1 - SHARE_BEFORE_WARNING
        warning = (deadline, max(0.0, now - deadline) // REPEAT_SECS)
        if any(call.warnings for call in handler_calls):
            self._blamed_on_handler = warning  # which also explains the commit that follows
        is_explained = (
            bool(handler_calls) or warning == self._blamed_on_handler or self._context.is_paused
        )
        if not is_near or warning == self._last_warning or (is_explained and not ledger.held):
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
