"""The thread that keeps a client's streams fit for the work, by ending some and opening others."""

import math
import threading
import time
from contextlib import suppress

from nakadipy.errors import StreamGoneError
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import STRAGGLER_SECS, Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Handlers
from nakadipy.subscription.extra_streams import ExtraStreams
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.steering.assignment import Assignment
from nakadipy.subscription.steering.hand_overs import HandOvers, is_overdue
from nakadipy.subscription.steering.inquiries import read_assignment
from nakadipy.subscription.steering.missed_commits import MissedCommits
from nakadipy.subscription.steering.planner import Planner
from nakadipy.subscription.steering.scaling import Scaling, Situation, has_settled
from nakadipy.support.clock import LogThrottle

_IDLE_ROUND_SECS = 0.5
_BUSY_ROUND_SECS = 0.1
_HURRIED_ROUND_SECS = 0.03
_HURRY_SECS = 1.5
_HURRIED_LOOK_SECS = 0.2
_LOOK_SECS = 2.0
_LOOKS_PER_TIMEOUT = 8
_LONGEST_LOOK_SECS = 5.0
_LONG_CALL_SECS = 1.0
_HELD_LOOK_SECS = 1.0
_HELD_REPEAT_SECS = 30.0
_LONGEST_WAIT_OF_MAIN_SECS = 6.0
_SHARE_OF_TIME_TO_RESUME = 0.25


class Steering:
    """Looks at a client's streams several times a second, and at Nakadi's statistics if need be.

    The statistics are asked for only while a slow handler has a backlog, a stream has fallen quiet
    after much traffic, or an older stream has yet to commit. `scaling`, `hand_overs`,
    `missed_commits` and `held_partitions` say what follows.
    """

    def __init__(
        self,
        context: ClientContext,
        planner: Planner,
        handlers: Handlers | None,
        extras: ExtraStreams,
    ) -> None:
        self._context = context
        self._planner = planner
        self._pace, self._sizing = planner.pace, planner.sizing
        self._extras = extras
        thread_of = handlers.thread_of if handlers else lambda key: 0
        self._scaling = Scaling(context.settings, self._pace, self._sizing, thread_of)
        self._hand_overs = HandOvers(self._pace)
        self._missed_commits = MissedCommits(planner.is_compacted)
        self._held_throttle = LogThrottle(_HELD_REPEAT_SECS)
        self._look_secs = min(_LOOK_SECS, context.settings.commit_timeout / _LOOKS_PER_TIMEOUT)
        self._looked_at = self._hurry_until = -math.inf
        self._busy_since = math.inf
        self._streams: tuple[StreamSession, ...] = ()
        self._main_waits = self._closed = False
        self._thread = threading.Thread(target=self._run, name="nakadipy-steering", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hold_main_stream(self, waiter: Waiter) -> None:
        """Keep the main stream from opening while its slot is offered, or extra ones go first."""
        scaling = self._scaling
        if not (scaling.is_offering or (scaling.would_help and self._planner.expects_backlog)):
            return
        self._main_waits, until = True, time.monotonic() + _LONGEST_WAIT_OF_MAIN_SECS
        self._context.sessions.changed.set()
        while self._main_waits and time.monotonic() < until:
            waiter.sleep(_HURRIED_ROUND_SECS)
        self._main_waits = False

    def close(self) -> None:
        self._closed = True
        self._context.sessions.changed.set()
        if self._thread.is_alive():
            self._thread.join(STRAGGLER_SECS)

    def _run(self) -> None:
        context = self._context
        with context.failing_on_error(), suppress(Stopped):
            while True:
                context.sessions.changed.clear()
                if self._closed or context.stop.requested:
                    return
                self._round()
                self._report_held_partitions()
                context.sessions.changed.wait(self._secs_to_next_round())

    def _secs_to_next_round(self) -> float:
        if self._scaling.is_on:
            if self._main_waits or time.monotonic() < self._hurry_until:
                return _HURRIED_ROUND_SECS
            if self._busy_since < math.inf:
                return _BUSY_ROUND_SECS
        return min(_IDLE_ROUND_SECS, self._look_secs)

    def _round(self) -> None:
        context, now = self._context, time.monotonic()
        self._pace.sample_calls(context.counters.batch_time())
        self._pace.sample_cpu(time.process_time(), now)
        if (current := context.sessions.current) != self._streams:
            self._streams, self._hurry_until = current, now + _HURRY_SECS
        for session in context.sessions.taking_commits():
            self._review(session)
        reading = [session for session in current if session.ending is None]
        is_busy = not context.is_paused and any(session.ledger.uncommitted for session in current)
        self._busy_since = min(self._busy_since, now) if is_busy else math.inf
        self._missed_commits.watch(reading, is_reading=not self._is_in_a_long_hook(now))
        if not self._wants_statistics(reading, now):
            return
        main_waits, was_opening = self._main_waits, self._is_opening
        assignment = self._planner.look(_LONGEST_LOOK_SECS)
        self._looked_at = time.monotonic()
        if self._closed or context.stop.requested:
            return
        self._missed_commits.observe(assignment)
        if assignment is None:
            self._hurry_until, self._main_waits = -math.inf, False
        elif not context.is_paused:
            for session in reading:
                session.partition_count = len(assignment.owned_by(session.stream_id))
            self._hand_overs.observe(assignment, reading, has_held=self._sizing.has_held)
            # Otherwise they may list a stream that this client does not know to be its own.
            if not (was_opening or self._is_opening) and context.sessions.current == current:
                self._scale(assignment, main_waits)

    def _report_held_partitions(self) -> None:
        context, held = self._context, self._planner.held_partitions
        if time.monotonic() < held.look_at or self._closed or context.stop.requested:
            return
        assignment = read_assignment(context, _HELD_LOOK_SECS)
        stored = self._planner.stored_offsets() if assignment and assignment.streams else {}
        ours = {session.stream_id for session in context.sessions.taking_commits()}
        held.observe(assignment, stored, ours, time.monotonic())
        if held.explanation is not None and self._held_throttle.due():
            context.log.info("partitions are held by another stream", detail=held.explanation)

    @property
    def _is_opening(self) -> bool:
        return self._extras.is_opening or bool(self._context.sessions.requests)

    def _review(self, session: StreamSession) -> None:
        """What can be decided about a stream without asking Nakadi."""
        context, ledger, plan = self._context, session.ledger, session.plan
        batch_secs = self._pace.batch_secs or 0
        self._sizing.has_held |= ledger.has_held
        session.expect_batches_every(batch_secs)
        if not context.settings.commits_in_background and session.withheld_commit_is_due():
            with suppress(StreamGoneError):  # the session has ended its stream for that
                session.flush()
        if not session.state.starts_batches:
            return
        # A batch that began now might outlast the stream, and would then be handled twice.
        has_waiting = ledger.received > ledger.requested + ledger.held
        margin = min(2 * batch_secs, plan.commit_timeout / 2)
        if context.is_paused and has_waiting:
            if session.has_expired(max(margin, plan.commit_timeout * _SHARE_OF_TIME_TO_RESUME)):
                session.discard(EndReason.PAUSED)
        elif self._sizing.adapts and ledger.closing and has_waiting and session.has_expired(margin):
            session.abandon_closing()
        elif (
            plan.uncommitted_limit <= ledger.held
            and plan.uncommitted_limit < context.settings.uncommitted_limit
        ):
            session.discard(EndReason.UNCOMMITTED_LIMIT_TOO_LOW, "the handler holds batches back")
        elif not session.is_leaving and self._sizing.has_too_low_a_limit(plan):
            session.give_back("its uncommitted limit has become too low for the handler")

    def _is_in_a_long_hook(self, now: float) -> bool:
        return any(
            call.batch is None and now - call.started_at > _LONG_CALL_SECS
            for call in self._context.calls.running()
        )

    def _wants_statistics(self, reading: list[StreamSession], now: float) -> bool:
        if now >= self._missed_commits.look_at:
            return True
        if self._context.is_paused:
            return False
        waited, scaling = now - self._looked_at, self._scaling
        has_extras = any(session.plan.is_extra for session in self._streams)
        is_unserved = any(is_overdue(session, now) for session in reading)
        if self._extras.is_opening:
            return False
        if self._main_waits:
            is_served = all(has_settled(session, now) for session in self._streams)
            is_ready = is_served and not scaling.is_offering
            return waited >= (_HURRIED_ROUND_SECS if is_ready else _HURRIED_LOOK_SECS)
        may_grow = scaling.would_help and any(
            session.is_saturated and not session.plan.is_extra for session in reading
        )
        if may_grow and (now < self._hurry_until or scaling.is_offering):
            return waited >= _HURRIED_LOOK_SECS
        may_hold_others_up = now - self._busy_since >= self._look_secs and any(
            self._hand_overs.could_be_slow(session.plan) for session in reading
        )
        return waited >= self._look_secs and (
            has_extras or is_unserved or may_grow or may_hold_others_up
        )

    def _scale(self, assignment: Assignment, main_waits: bool) -> None:
        scaling, counters = self._scaling, self._context.counters
        extras = [session for session in self._streams if session.plan.is_extra]
        main = next((session for session in self._streams if not session.plan.is_extra), None)
        ours: set[str] = {
            *self._context.sessions.recent_ids,
            *(each.stream_id for each in self._streams),
        }
        situation = Situation(assignment, main, extras, ours, main_waits, time.monotonic())
        scaling.observe(situation)
        for session in scaling.to_give_back(situation):
            session.give_back("its slot is left to other consumers, or it no longer helps")
        if self._extras.may_open and (key := scaling.to_open(situation)) is not None:
            batch_bytes = counters.received_bytes / max(1, counters.batches)
            self._extras.open(self._sizing.extra(key, assignment.lag(key), batch_bytes))
        elif main_waits and not scaling.is_offering:
            # Nakadi takes a moment to let go of the main stream that has just been left.
            is_lingering = assignment.sharing_streams & ours and situation.now < self._hurry_until
            is_ready = situation.is_settled or assignment.sharing_streams
            self._main_waits = bool(is_lingering or not is_ready)
