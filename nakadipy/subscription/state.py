"""The life of one subscription stream, as a state machine that does no I/O and is told the time.

A stream
--------
A stream is one long HTTP response, on which Nakadi sends the batches of the partitions that it has
assigned to that stream. Each batch has a cursor. Committing a cursor, in a separate request that
names the stream, tells Nakadi that everything up to it on its partition is done. Nakadi sends no
more than the uncommitted limit (`max_uncommitted_events`) ahead of the commits. If events are
outstanding and no commit moves a cursor for the commit timeout, it drops the stream and sends them
again, to whichever stream gets their partition next.

Three things end at different times: the lines, our wish to start the batches that were read, and
Nakadi's willingness to take their commits. A stream can take commits long after its last line,
and it keeps its slot in the subscription until nothing is outstanding. The states are the
combinations that occur:

    state      lines are read   batches start   commits are sent
    OPEN            yes              yes              yes
    CLOSING         yes              yes              yes       Nakadi has announced the end
    HALTED          yes              no               yes       the handler returned STOP, say
    DRAINING        no               yes              yes       the lines have ended
    ABANDONED       no               no               yes       we gave the stream up
    FINISHED        no               no               no        it was drained, and let go
    GONE            no               no               no        its other batches come again

A routine life is OPEN, CLOSING, DRAINING, FINISHED. A broken connection skips CLOSING. A handler's
RECONNECT, or a batch that has to come again, leads to ABANDONED and then GONE. The commit timeout
and a commit that fails for good lead to GONE at once. `_TRANSITIONS` has them all, and none leads
back.

The commit rules
----------------
1. A cursor is committed only on request, and a request covers all earlier batches of its
   partition. So it takes effect only once those are finished too, and waits in the ledger until
   then.
2. A batch that must come again blocks its partition on this stream: neither it nor a later batch
   can be committed, whoever asks.
3. A batch that was set aside does not commit the batches before it that the handler holds back.
   It is committed along with them.
4. Once the client has failed, the handler's own `checkpoint()` is refused. The handler's buffer
   may hold half of the batch that failed, or have lost batches that the cursor would cover.
5. A cursor goes out under the id of the stream that delivered it, and only while that stream takes
   commits. `late_commits` and the bridge's claims are the two exceptions, and each first proves
   that the cursor is safe.
6. A commit may wait a moment, so that one request serves many batches. It goes out at once if the
   stream is ending or most of the commit timeout has passed.
7. A failed commit is retried until the commit timeout. If it is lost all the same, so is the
   stream.
8. Commits are withheld for a while where that lets a stream be left sooner (below), but never into
   the last quarter of the commit timeout.

Leaving a stream
----------------
Nakadi cannot be told that a client has left. It finds out when a write to the connection fails.
After one failed write it keeps the stream, and its partitions, until all is committed or the commit
timeout has passed. After two in a row it drops the stream at once, and refuses its commits. So the
connection stays open until the last commit, and there are two ways to leave a backlog quickly:

- A releasable stream (see `sizing`) is *given back*. Its commits are withheld until Nakadi, which
  has had nothing to send, closes it. The client then finishes and commits its batches. At a stop
  there is no time for that. But with one partition, a keep-alive that fails and the limit that it
  reaches count as two. So the client commits, and hangs up such that the last keep-alive is the
  first write to fail.
- Any other stream is *parted* from. At the uncommitted limit, Nakadi has nothing to write. The
  client hangs up, and then commits more than one batch. Nakadi stores that, fails to write the
  batches that it lets in, and drops the stream. So that a stop has two batches to commit,
  background commits on a backlog leave the newest two in *reserve*. Should a server not drop the
  stream, its partitions are free after the commit timeout, as they would have been anyway.

At a stop, Nakadi must drop the main stream before any extra one. Otherwise it gives the extra
stream's partition to the main stream, which then misses its keep-alive limit and holds both
partitions. A releasable stream is dropped a fixed time after its last commit. So an extra stream
withholds its commits at a stop, and sends them only when the main stream has been left.

`ledger` keeps the counts behind the first three rules. Only `session` changes a `StreamMachine`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from nakadipy.connector.stream.notes import closing_reason
from nakadipy.errors import StreamGoneError
from nakadipy.model import Cursor
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.ledger import Ledger, PartitionKey, Receipt
from nakadipy.subscription.plan import StreamPlan

_URGENT_SHARE_OF_TIME = 0.25
_SURVEY_SHARE_OF_TIME = 0.6
_QUIET_PROOF_SECS = 0.5
_LONG_LIFE_SECS = 60.0
_KEEP_ALIVE_SLACK_SECS = 0.5
_CLOSING_SECS = 0.5
_RELEASE_MARGIN_SECS = 1.0
_RESEND_SECS = 10.0
_MOST_FIRST_BATCHES = 2000
_REFILL_SECS = 0.3
_LATE_REFILL_SECS = 2.5
_SAFE_MARGIN_SECS = 0.3
_STEP_SECS = 0.1
_STEPS_TO_A_SAFE_MOMENT = 8


class StreamState(Enum):
    """Where a stream is in its life. The head of this module explains each state."""

    OPEN = "open", True, True
    CLOSING = "closing", True, True
    HALTED = "halted", False, True
    DRAINING = "draining", True, True
    ABANDONED = "abandoned", False, True
    FINISHED = "finished", False, False
    GONE = "gone", False, False

    def __init__(self, _label: str, starts_batches: bool, takes_commits: bool) -> None:
        self.starts_batches = starts_batches
        self.takes_commits = takes_commits


class _Trigger(Enum):
    ANNOUNCE = auto()
    """Nakadi has sent its closing line."""
    HALT = auto()
    """No further batch is to start."""
    END = auto()
    """No further line is read."""
    DROP = auto()
    """Nakadi takes no further commit."""
    RELEASE = auto()
    """No thread has work left that it could commit."""


# A trigger that a state does not list leaves that state as it is.
_TRANSITIONS: Mapping[StreamState, Mapping[_Trigger, StreamState]] = {
    StreamState.OPEN: {
        _Trigger.ANNOUNCE: StreamState.CLOSING,
        _Trigger.HALT: StreamState.HALTED,
        _Trigger.END: StreamState.DRAINING,
        _Trigger.DROP: StreamState.GONE,
    },
    StreamState.CLOSING: {
        _Trigger.HALT: StreamState.HALTED,
        _Trigger.END: StreamState.DRAINING,
        _Trigger.DROP: StreamState.GONE,
    },
    StreamState.HALTED: {
        _Trigger.END: StreamState.ABANDONED,
        _Trigger.DROP: StreamState.GONE,
    },
    StreamState.DRAINING: {
        _Trigger.HALT: StreamState.ABANDONED,
        _Trigger.DROP: StreamState.GONE,
        _Trigger.RELEASE: StreamState.FINISHED,
    },
    StreamState.ABANDONED: {
        _Trigger.DROP: StreamState.GONE,
        _Trigger.RELEASE: StreamState.GONE,
    },
    StreamState.FINISHED: {},
    StreamState.GONE: {},
}

_BOUNDS = frozenset({EndReason.STREAM_TIMEOUT, EndReason.STREAM_LIMIT, EndReason.KEEP_ALIVE_LIMIT})
_ROUTINE = _BOUNDS | {
    EndReason.CLOSED_BY_SERVER,
    EndReason.CURSORS_RESET,
    EndReason.RECONNECT_REQUESTED,
    EndReason.CAUGHT_UP,
    EndReason.STOPPING,
    EndReason.HAND_OVER,
    EndReason.PAUSED,
    EndReason.UNCOMMITTED_LIMIT_TOO_LOW,
}
_PARTING = frozenset({EndReason.STOPPING, EndReason.HAND_OVER})
# After any other end, a commit is worth a try.
_DROPPED = frozenset(
    {
        EndReason.COMMIT_TIMEOUT,
        EndReason.BLOCKED,
        EndReason.COMMIT_REJECTED,
        EndReason.COMMIT_FAILED,
    }
)


@dataclass(frozen=True)
class Ending:
    """Why a stream's lines ended."""

    reason: EndReason
    detail: str | None = None

    @property
    def is_routine(self) -> bool:
        """Whether it is normal enough to need no warning."""
        return self.reason in _ROUTINE

    @property
    def awaits_commits(self) -> bool:
        """Whether Nakadi is known to be waiting for the outstanding events to be committed."""
        return self.reason in _BOUNDS or self.reason is EndReason.CURSORS_RESET


class NextStep(Enum):
    """What follows a stream that has ended."""

    FINISH = auto()
    """The client has read all that its settings asked for."""
    RECONNECT = auto()
    RECONNECT_AFTER_JITTER = auto()
    """The cause may have hit many consumers at once."""
    BACK_OFF = auto()
    """The stream counts as a failed attempt to connect."""


class StreamMachine:
    """One stream's state, with the facts from which the decisions about that stream follow.

    Attributes:
        ending: The first reason that was given for the end of the lines.
        lost_commit: Why a commit failed for good, if one did.
        has_timed_out: Whether the commit timeout is known to have passed.
        has_refused_checkpoint: Whether the handler has had a `checkpoint()` refused.
        holders: How many threads may still want to commit. The reader's is the first.
        withheld_until: Until when commits are withheld, in order to leave the stream.
        is_parting: Whether that is to part from it, and not to give it back.
        last_partition: The partition that sent the newest events.
        line_came_at: When each partition sent its newest line.
        resends_until: Until when `is_resent` is worth asking about a partition that has sent one.
        has_run_dry: Whether Nakadi closed it for want of events, well below its uncommitted limit.
    """

    def __init__(self, plan: StreamPlan, ledger: Ledger, now: float) -> None:
        self.state = StreamState.OPEN
        self.ledger = ledger
        self.ending: Ending | None = None
        self.lost_commit: StreamGoneError | None = None
        self.has_timed_out = False
        self.has_refused_checkpoint = False
        self.holders = 1
        self.withheld_until = -math.inf
        self.is_parting = False
        self.last_partition: PartitionKey | None = None
        self.has_run_dry = False
        self._plan = plan
        self._parameters = plan.parameters
        self._opened_at = self._events_came_at = now
        self._committed_at = -math.inf
        self._commit_secs = 0.0
        self._first_batches: dict[tuple[str, str, str], int] = {}
        self.line_came_at: dict[PartitionKey, float] = {}
        self.resends_until = -math.inf
        self._has_sent_a_line = False
        self._events = 0
        self._keep_alives_in_a_row: dict[PartitionKey, int] = {}
        self._announced: Ending | None = None
        self._has_caught_up = self._seems_closed = False
        self._surveyed_deadline = 0.0

    # What happens to the stream.

    def count_unreadable_line(self) -> None:
        self._has_sent_a_line = True

    def count_line(
        self, key: PartitionKey, events: int, note: str | None, now: float
    ) -> Ending | None:
        """A line has come. Returns the end that it announces."""
        self._has_sent_a_line = True
        self.line_came_at[key] = now
        if events:
            self._events += events
            self._keep_alives_in_a_row[key] = 0
            self.last_partition, self._events_came_at = key, now
            if self._seems_closed:
                self._seems_closed = self.has_run_dry = False
                self.ledger.closing = self._announced is not None
        else:
            self._keep_alives_in_a_row[key] = self._keep_alives_in_a_row.get(key, 0) + 1
        if reason := note and closing_reason(note):
            return Ending(EndReason(reason), note)
        if not events and self._plan.is_releasable and self._is_last_keep_alive(key, now):
            had_room = 2 * self.ledger.uncommitted <= self._plan.uncommitted_limit
            had_more = self._events < (self._parameters.stream_limit or math.inf)
            self.has_run_dry |= had_room and had_more and not self.ledger.closing
            self._seems_closed = self.ledger.closing = True
            # Nakadi is just beginning to watch for the last commits. One that arrives at that very
            # moment makes it miss them all, and keep the slot until the commit timeout.
            self.is_parting = False
            self._withhold(_CLOSING_SECS, now)
        return None

    def is_resent(self, cursor: Cursor, now: float) -> bool:
        """Whether this stream has delivered the batch before.

        A stream that starts during a rebalance can lose a partition and get it back within
        milliseconds, and then sends that partition's first batches again.
        """
        progress = self.ledger.partitions.get((cursor.event_type, cursor.partition))
        if progress is None:
            self.resends_until = now + _RESEND_SECS
        elif progress.received > self._plan.uncommitted_limit:
            return False
        place = (cursor.event_type, cursor.partition, cursor.offset)
        if (events_before := self._first_batches.get(place)) is not None:
            return self._events - events_before <= 2 * self._plan.uncommitted_limit
        if len(self._first_batches) < _MOST_FIRST_BATCHES:
            self._first_batches[place] = self._events
        return False

    def _is_last_keep_alive(self, key: PartitionKey, now: float) -> bool:
        """Whether every partition has reached the limit, for which Nakadi has no closing line.

        The partition that sent the newest events is the last to reach it, unless it has left, or
        another has just arrived. So this is no proof, and further events take it back.
        """
        if self._keep_alives_in_a_row[key] < (self._parameters.stream_keep_alive_limit or 1):
            return False
        is_overdue = now - self._events_came_at > self._plan.release_secs + _KEEP_ALIVE_SLACK_SECS
        return self.last_partition is not None and (key == self.last_partition or is_overdue)

    def announce(self, ending: Ending) -> None:
        """Nakadi has sent its closing line. If it still takes commits, a few batches may follow."""
        self._announced = ending
        self.ledger.closing = True
        self.withheld_until = -math.inf
        self._move(_Trigger.ANNOUNCE)
        if ending.reason in _DROPPED:
            self.end(ending)

    def halt(self) -> None:
        """No further batch is to start. Those that have started can still be committed."""
        self._move(_Trigger.HALT)

    def end(self, ending: Ending) -> None:
        """No further line is read. A later call keeps the first reason, but can drop the stream."""
        self.ending = self.ending or ending
        if not (self.is_parting and ending.reason in _PARTING):
            self.withheld_until = -math.inf
        self.ledger.closing |= ending.awaits_commits
        self.has_timed_out |= ending.reason is EndReason.COMMIT_TIMEOUT
        self._has_caught_up |= ending.reason is EndReason.CAUGHT_UP
        self._move(_Trigger.DROP if ending.reason in _DROPPED else _Trigger.END)

    def lose_commit(self, error: StreamGoneError, reason: EndReason, now: float) -> None:
        """A commit has failed for good (rule 7)."""
        self.lost_commit = error
        self.has_timed_out |= now > self.ledger.deadline
        self.end(Ending(reason, str(error)))

    def note_commit(self, began_at: float, now: float) -> None:
        self._committed_at, self._commit_secs = now, now - began_at

    def give_back(self, now: float) -> None:
        """Withhold commits until Nakadi closes this releasable stream, unless events trickle in."""
        self._withhold(2 * self._plan.release_secs + 1, now)

    def part(self, now: float) -> None:
        """Withhold commits, to send them after hanging up."""
        self.is_parting = True
        self._withhold(self._plan.commit_timeout, now)

    def withhold_for_main_stream(self, now: float) -> None:
        """Withhold an extra stream's commits, but not for so long that Nakadi would close it."""
        if not self._is_ending:
            closes_at = self._last_sent_at + self._plan.release_secs
            self._withhold(closes_at - _RELEASE_MARGIN_SECS - now, now)

    def _withhold(self, secs: float, now: float) -> None:
        if self.state is StreamState.OPEN:
            timeout = self._plan.commit_timeout
            urgent_at = min(self.ledger.deadline, now + timeout) - _URGENT_SHARE_OF_TIME * timeout
            self.withheld_until = min(now + secs, urgent_at)

    def refuse_checkpoint(self) -> None:
        self.has_refused_checkpoint = True

    def retain(self) -> None:
        self.holders += 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self._move(_Trigger.RELEASE)

    def begin_survey(self, now: float) -> bool:
        """Whether to read the stored cursors now, which a late commit would need to know.

        That is done once for each deadline that comes near with work unfinished, so a quick handler
        never causes it.
        """
        ledger = self.ledger
        is_due = (
            0 < ledger.share_of_time_left(now) <= _SURVEY_SHARE_OF_TIME
            and ledger.requested < ledger.received
            and ledger.deadline != self._surveyed_deadline
        )
        if is_due:
            self._surveyed_deadline = ledger.deadline
        return is_due

    def note_stored(self, offsets: Mapping[PartitionKey, str], now: float) -> None:
        """Note the stored cursors, unless the stream has expired and others may have moved them."""
        if not self.has_expired(now):
            self.ledger.note_stored(offsets)

    # What follows from it.

    def allows_checkpoint(self, receipt: Receipt, *, client_has_failed: bool) -> bool:
        """Whether the handler's own `checkpoint()` may ask for a commit (rules 2 and 4)."""
        return not (client_has_failed or receipt.is_blocked)

    def commit_is_urgent(self, now: float) -> bool:
        """Whether a commit must go out at once (rule 6).

        On a stream that is ending, its answer also tells whether the next batch is worth starting.
        """
        return self._is_ending or self.ledger.share_of_time_left(now) < _URGENT_SHARE_OF_TIME

    @property
    def commit_due_at(self) -> float:
        """When the background commit falls due. Infinite if there is nothing to send."""
        due_at = self.ledger.commit_due_at if self.state.takes_commits else math.inf
        return max(0 if self._is_ending and due_at < math.inf else due_at, self.withheld_until)

    @property
    def is_at_limit(self) -> bool:
        """Whether Nakadi can send no further event. Batches that were dropped unseen count too."""
        return self._events - self.ledger.committed >= self._plan.uncommitted_limit

    @property
    def has_enough_to_part(self) -> bool:
        return self.ledger.requested - self.ledger.committed > self._plan.batch_limit

    @property
    def quiet_since(self) -> float:
        """Since when nothing has been outstanding. Infinite while something is."""
        if self.ledger.uncommitted or self.ledger.closing:
            return math.inf
        return self._last_sent_at

    def secs_until_parting(self, now: float) -> float | None:
        """When to hang up ahead of the last commit, or None if the commit must come first.

        Two keep-alives that met the closed connection would cost that commit, so this looks for a
        moment at which none is due.
        """
        is_ready = self.is_parting and self.has_enough_to_part and self.is_at_limit
        if not (is_ready and self._is_connected and now < self.withheld_until):
            return None
        period, margin = self._plan.flush_secs, max(_SAFE_MARGIN_SECS, 3 * self._commit_secs)
        # A partition that has sent no line yet sends its first a period after the start.
        lines_came_at = [self._opened_at, *self.line_came_at.values()]
        for wait in (step * _STEP_SECS for step in range(_STEPS_TO_A_SAFE_MOMENT)):
            phases = ((now + wait - came_at) % period for came_at in lines_came_at)
            if all(_STEP_SECS < phase < period - margin for phase in phases):
                return wait
        return None

    def wants_orderly_close(self, now: float) -> bool:
        """Whether Nakadi's next write is to succeed, as it does unless the connection is reset."""
        has_two_to_go = now - self._last_sent_at < self._plan.release_secs - self._plan.flush_secs
        return self._plan.is_releasable and has_two_to_go

    def awaits_refill(self, now: float, *, arrived_at: float | None) -> bool:
        """Whether Nakadi may have yet to write the events that the last commit has let in.

        If that one write failed, it would keep the stream. Left to its keep-alives, it drops it.
        `arrived_at` is when unread bytes were first seen. Nakadi sometimes begins seconds late, and
        the rest of its write must still succeed.
        """
        has_more = self._plan.backlog > self._events and not self.is_at_limit
        if arrived_at is None:
            until = self._committed_at + _LATE_REFILL_SECS
        else:
            until = max(self._committed_at, arrived_at) + _REFILL_SECS
        return has_more and self._is_connected and now < until

    def has_expired(self, now: float) -> bool:
        """Whether the stream's partitions may be another consumer's by now."""
        return not self.state.takes_commits or now > self.ledger.deadline

    def silent_since(self) -> float | None:
        """When the stream opened, if it has yet to send its first line."""
        return None if self._has_sent_a_line else self._opened_at

    def explain_end(self, broken: Ending | None) -> Ending:
        """Why the lines ran out. `broken` is given if the connection broke, or fell silent.

        Nakadi ends a stream after an error of its own just as it does at a limit, so the limits are
        told by counting.
        """
        if self._seems_closed and self._announced is None:
            return Ending(EndReason.KEEP_ALIVE_LIMIT)  # a closing stream is silent too
        if known := self._announced or broken:
            return known
        if 0 < (self._parameters.stream_limit or 0) <= self._events:
            return Ending(EndReason.STREAM_LIMIT)
        quiet = min(self._keep_alives_in_a_row.values(), default=0)
        if 0 < (self._parameters.stream_keep_alive_limit or 0) <= quiet:
            return Ending(EndReason.KEEP_ALIVE_LIMIT)
        return Ending(EndReason.CLOSED_BY_SERVER)

    def next_step(self, now: float, *, stop_at_stream_end: bool) -> NextStep:
        """What the client does once the stream has ended."""
        assert self.ending is not None
        reached_bound = self.ending.reason in _BOUNDS
        is_drained = self.state in (StreamState.DRAINING, StreamState.FINISHED)
        if stop_at_stream_end and reached_bound and is_drained:
            return NextStep.FINISH
        was_asked_to_wait = self.lost_commit is not None and self.lost_commit.retry_after
        if was_asked_to_wait or not self._proved_healthy(now):
            return NextStep.BACK_OFF
        return NextStep.RECONNECT if reached_bound else NextStep.RECONNECT_AFTER_JITTER

    def _proved_healthy(self, now: float) -> bool:
        """Whether the stream has worked well enough for the next one to open without a backoff.

        Having connected is not enough: a poison batch or a sick server would make a tight loop.
        """
        age = now - self._opened_at
        committed = self.ledger.committed > 0 or self._has_caught_up
        idled = not self._events and bool(self._keep_alives_in_a_row) and age >= _QUIET_PROOF_SECS
        return committed or idled or age >= _LONG_LIFE_SECS

    @property
    def _last_sent_at(self) -> float:
        """When Nakadi last had events to send, which on a backlog it has after every commit."""
        return max(self._events_came_at, self._committed_at)

    @property
    def _is_connected(self) -> bool:
        """Whether Nakadi is still sending on a connection that only the client has given up."""
        is_ours = self.ending is None or self.ending.reason in _PARTING
        return is_ours and self.state.takes_commits and not self.ledger.closing

    @property
    def _is_ending(self) -> bool:
        return self.ending is not None or self.ledger.closing

    def _move(self, trigger: _Trigger) -> None:
        self.state = _TRANSITIONS[self.state].get(trigger, self.state)
