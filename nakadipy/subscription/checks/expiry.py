"""Reports events that expired before the subscription had read them.

When Nakadi gives a stream a partition whose stored cursor has expired, it goes on from the oldest
event that is left. It says so only on the stream's first line, for that line's partition. For the
others, the loss shows only as the distance from the stored cursor to the oldest event, and the
first commit wipes that out. So it is looked for when a partition sends its first line on a stream.
One survey of an event type serves all of its partitions that arrive at about that time.

Events can also expire under an open stream. Nakadi then jumps to the partition's newest event
without a word, over all those that have not expired too, and a commit of the next batch would lose
them. So a batch that does not seem to follow the last one is checked likewise. If it skips events
that are still there, it is withheld and the stream ends, since a new one goes on from the oldest
event. That is always safe, so it is also done when the check fails or does not answer in time.
"""

import functools
import math
import re
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nakadipy.connector import Batch
from nakadipy.connector.stream.notes import reports_expired_events
from nakadipy.model import SubscriptionId
from nakadipy.subscription.checks.check_queue import CheckQueue
from nakadipy.subscription.checks.lookups import Lookups, partition_name
from nakadipy.subscription.ledger import PartitionKey

if TYPE_CHECKING:
    from nakadipy.subscription.context import ClientContext

_WAIT_SECS = 1.0
_FRESH_SECS = 1.0
_OFFSET_DIGITS = 18
# Nakadi's own words, so that a handler has to know only one form.
_NOTE = "skipped events due to retention time passed, count: {}"
_COUNT = re.compile(r"retention[^;]*count: (\d{1,19})")


def number_in(offset: str) -> int:
    """The count at the end of an offset, or -1 if it has another form.

    Offsets are opaque, so this number only says what to ask Nakadi and what to report. It never
    decides what is handled or committed.
    """
    try:
        return int(offset[-_OFFSET_DIGITS:])
    except ValueError:
        return -1


@dataclass
class Arrival:
    """A partition's first line on a stream, or one after a gap, as when it has been elsewhere."""

    subscription_id: SubscriptionId
    key: PartitionKey
    offset: str
    events: int
    previous_offset: str | None
    """That of the partition's last line on the same stream."""
    follows_gap: bool
    stream_opened_at: float
    at: float
    is_awaited: bool = True
    """Whether the reader still waits for the check, and so can withhold the line."""
    is_checked: bool = False
    must_be_withheld: bool = False

    def position_before(self, lost: int) -> str:
        """The position of the last event before a loss of `lost` events that ends at this line.

        It is no offset that Nakadi would accept, and serves only to recognise a loss again. It
        stays the same as the loss grows, whether a keep-alive or a batch reports that.
        """
        if (number := number_in(self.offset)) < 0:
            return self.offset
        return f"{self.offset[:-_OFFSET_DIGITS]}{number - self.events - lost}"


@dataclass(frozen=True)
class _Survey:
    """Where the subscription stood on one event type, and what had expired after that."""

    began_at: float = -math.inf
    ended_at: float = -math.inf
    was_for_gap: bool = False
    has_failed: bool = False
    stored: dict[PartitionKey, str] = field(default_factory=dict)
    expired: dict[PartitionKey, int] = field(default_factory=dict)
    oldest: dict[PartitionKey, str] = field(default_factory=dict)

    def serves(self, arrival: Arrival) -> bool:
        # A rare gap gets a survey of its own. Where gaps are usual, they share one each second.
        if arrival.follows_gap and not self.was_for_gap:
            return self.began_at >= arrival.at
        is_fresh = self.ended_at >= arrival.at - _FRESH_SECS
        return is_fresh and self.began_at >= arrival.stream_opened_at

    def came_too_late_for(self, arrival: Arrival) -> bool:
        """Whether a commit may have hidden a loss before the survey read the stored cursors.

        That is so if the stream went on from the oldest event that is left, as it does after a
        loss, and that event has been committed since.
        """
        stored, oldest = self.stored.get(arrival.key, ""), self.oldest.get(arrival.key, "")
        if oldest[:-_OFFSET_DIGITS] != arrival.offset[:-_OFFSET_DIGITS]:
            return False
        first = number_in(arrival.offset) - arrival.events + 1
        return 0 < first <= min(number_in(oldest), number_in(stored))


@dataclass(frozen=True)
class _Loss:
    events: int
    stored: str | None
    """The offset after which they were lost, if that is known."""
    position: str | None
    """The `position_before` the line that showed the loss, if a line did."""

    def events_beyond(self, earlier: "_Loss | None") -> int:
        """Until a commit passes a loss, each new stream finds it again, and it may have grown."""
        if earlier is None:
            return self.events
        if self.stored and earlier.stored:
            is_same = self.stored == earlier.stored
        else:
            is_same = self.position == earlier.position
        return self.events - earlier.events if is_same else self.events


class ExpiryCheck:
    """Logs and counts each of a client's losses once, and tells the handler. Any thread may use it.

    Without `lookups`, it has only Nakadi's own notes to go by.

    Attributes:
        notes: The notes that wait for their partition's next batch, on whichever stream.
        never_expiring: The event types known to be only compacted, whose gaps need no check.
    """

    def __init__(self, context: "ClientContext", lookups: Lookups | None) -> None:
        self.notes: dict[PartitionKey, str] = {}
        self.never_expiring: set[str] = set()
        self._context = context
        self._lookups = lookups
        self._queue = CheckQueue(context, "expired events", _WAIT_SECS)
        self._surveys: dict[str, _Survey] = {}
        self._reported: dict[PartitionKey, _Loss] = {}
        self._withheld_for: dict[PartitionKey, _Loss] = {}
        self._withheld_unchecked: set[PartitionKey] = set()
        self._surveyed: set[str] = set()
        self._lock = threading.Lock()

    def check(self, arrival: Arrival, note: str | None) -> None:
        """Report what was lost before this line. Nakadi's own `note` is the best source.

        Afterwards, the arrival says whether the line `must_be_withheld`.
        """
        if note is not None and reports_expired_events(note):
            self._take_note(arrival, note)
        elif self._lookups is not None and self._may_follow_a_loss(arrival):
            self._queue.run(functools.partial(self._look, self._lookups, arrival))
            with self._lock:
                arrival.is_awaited = False
                self._withhold_if_unchecked(arrival)

    def with_note(self, key: PartitionKey, batch: Batch) -> Batch:
        """Keep-alives reach no handler, so a note goes with its partition's next events."""
        if not batch.raw_events or (waiting := self.notes.pop(key, None)) is None:
            return batch
        if reports_expired_events(batch.note):  # which is newer, and covers the same loss
            return batch
        note = "; ".join(filter(None, (waiting, batch.note)))
        return Batch(batch.cursor, batch.raw_events, note, batch.size)

    def report(self, key: PartitionKey, events: int, stored: str) -> None:
        """Report a loss that was found by other means than a stream's line."""
        self._report(key, _Loss(events, stored, None), _NOTE.format(events))

    def _withhold_if_unchecked(self, arrival: Arrival) -> None:
        """Withhold a line that follows a gap, if Nakadi has not explained the gap in time.

        This is done only once until a check works again, or a partition with many gaps would
        hardly move.
        """
        key = arrival.key
        never_works = self._survey_of(key).has_failed and key[0] not in self._surveyed
        if arrival.is_checked:
            self._withheld_unchecked.discard(key)
        elif arrival.follows_gap and not never_works:
            arrival.must_be_withheld |= key not in self._withheld_unchecked
            self._withheld_unchecked.add(key)

    def _survey_of(self, key: PartitionKey) -> _Survey:
        return self._surveys.get(key[0]) or _Survey()

    def _may_follow_a_loss(self, arrival: Arrival) -> bool:
        survey = self._survey_of(arrival.key)
        # A keep-alive has the offset at which the stream stands, so an idle client asks nothing.
        known = (survey.stored.get(arrival.key), arrival.previous_offset)
        if not arrival.events and arrival.offset in known:
            return False
        if arrival.follows_gap and survey.has_failed:
            return True
        return not survey.serves(arrival) or arrival.key in survey.expired

    def _take_note(self, arrival: Arrival, note: str) -> None:
        if (lookups := self._lookups) is not None:  # for the stored offset, which names the loss
            self._queue.run(lambda: self._renew_survey(lookups, arrival))
        survey, count = self._survey_of(arrival.key), _COUNT.search(note)
        stored = survey.stored.get(arrival.key) if survey.serves(arrival) else None
        lost = int(count[1]) if count else 1
        self._report(arrival.key, _Loss(lost, stored, arrival.position_before(lost)), note)

    def _look(self, lookups: Lookups, arrival: Arrival) -> None:
        self._renew_survey(lookups, arrival)
        survey = self._survey_of(arrival.key)
        if arrival.key in survey.expired:
            self._measure_loss(lookups, arrival, survey)
        elif survey.came_too_late_for(arrival):
            self._context.log.warning(
                "events may have expired before they were read; Nakadi answered too late to tell",
                event_type=arrival.key[0],
                partition=arrival.key[1],
                oldest_offset=survey.oldest[arrival.key],
            )
        arrival.is_checked = not survey.has_failed

    def _measure_loss(self, lookups: Lookups, arrival: Arrival, survey: _Survey) -> None:
        key = arrival.key
        expired = survey.expired[key]
        start, reached = survey.stored[key], [arrival.previous_offset]
        if survey.began_at < arrival.at and arrival.is_awaited:
            # The partition's last owner may have committed more since the survey.
            stored = lookups.stored(arrival.subscription_id).get(key)
            if arrival.is_awaited:  # or else that could be the commit of this very line
                reached.append(stored)
        for offset in filter(None, reached):
            if (delivered := lookups.distances({key: (start, offset)})[key]) > 0:
                start, expired = offset, max(0, expired - delivered)
        # Events that the stream had fetched before they expired are delivered all the same.
        skipped = lookups.distances({key: (start, arrival.offset)})[key] - arrival.events
        lost = min(expired, skipped)
        loss = _Loss(lost, start, arrival.position_before(lost))
        # This comes first, because a keep-alive may have passed the expired events already. Nakadi
        # moves the offset in those to the oldest event whenever the stream's partitions change.
        if skipped > expired and self._withholds(arrival, loss, skipped - expired):
            return  # the next stream finds the loss
        if loss.events > 0:
            self._report(key, loss, _NOTE.format(loss.events))

    def _withholds(self, arrival: Arrival, loss: _Loss, unexpired: int) -> bool:
        key = arrival.key
        with self._lock:
            # If a new stream skips the same events, they were compacted away.
            if self._withheld_for.get(key) == (same := _Loss(loss.events, loss.stored, None)):
                return False
            if arrival.is_awaited or arrival.must_be_withheld:
                self._withheld_for[key], arrival.must_be_withheld = same, True
                return True
        self._context.log.error(
            "Nakadi seems to have skipped events that have not expired, and that was found too "
            "late to keep the next batch from the handler",
            event_type=key[0],
            partition=key[1],
            events=unexpired,
            advice=f"to get them, run `nakadipy cursors reset --subscription "
            f"{arrival.subscription_id} --partition {partition_name(key)} --to begin`",
        )
        return False

    def _renew_survey(self, lookups: Lookups, arrival: Arrival) -> None:
        if self._survey_of(arrival.key).serves(arrival):
            return
        event_type, began_at = arrival.key[0], time.monotonic()
        stored: dict[PartitionKey, str] = {}
        expired: dict[PartitionKey, int] = {}
        oldest: dict[PartitionKey, str] = {}
        has_failed = True
        try:
            # Nakadi can add an event type of its own to a stream, which the client may not view.
            if event_type in lookups.definition(arrival.subscription_id).event_types:
                offsets = lookups.stored(arrival.subscription_id)  # first, before any commit
                ranges = lookups.ranges(event_type)
                expired = lookups.expired_after(offsets, ranges)
                oldest = {key: span.oldest_available_offset for key, span in ranges.items()}
                stored = offsets
                if arrival.follows_gap and lookups.cleanup_policy(event_type) == "compact":
                    self.never_expiring.add(event_type)
            has_failed = False
            self._surveyed.add(event_type)
        finally:  # a failure serves the other partitions too, or each would wait for its own
            self._surveys[event_type] = _Survey(
                began_at, time.monotonic(), arrival.follows_gap, has_failed, stored, expired, oldest
            )

    def _report(self, key: PartitionKey, loss: _Loss, note: str) -> None:
        with self._lock:
            self.notes[key] = note
            if (events := loss.events_beyond(self._reported.get(key))) <= 0:
                return
            self._reported[key] = loss
        self._context.counters.count_expired_events(events)
        self._context.log.warning(
            "events expired before they were read",
            event_type=key[0],
            partition=key[1],
            events=events,
            note=note,
        )
