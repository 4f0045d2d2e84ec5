"""The checks for what Nakadi does not tell a stream, and the places where they meet the loop.

They look for a deleted subscription (`deletion`), expired events (`expiry`) and streams that are
cut at the same place (`cuts`). With a connector of the user's own, they go by the lines alone.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from nakadipy.connector import Batch, ByteStream, HttpConnector
from nakadipy.connector.stream.batches import salvage_cursor
from nakadipy.connector.stream.notes import reports_expired_events
from nakadipy.model import StreamId, SubscriptionId
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.checks.cuts import Cut, CutCheck
from nakadipy.subscription.checks.deletion import DeletionCheck
from nakadipy.subscription.checks.expiry import Arrival, ExpiryCheck, number_in
from nakadipy.subscription.checks.lookups import Lookups, partition_name
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.state import Ending

if TYPE_CHECKING:
    from nakadipy.subscription.context import ClientContext
    from nakadipy.subscription.session import StreamSession

_HEAD_BYTES = 4200
_NO_LINE = (None, 0)
_UNANNOUNCED = (EndReason.CONNECTION_LOST, EndReason.CLOSED_BY_SERVER)
_SHORT_LIFE_SECS = 15  # a stream that lasts longer was more likely cut by a proxy, for being idle


class Checks:
    """One client's checks, which all of its streams share.

    Attributes:
        opened_at: When Nakadi opened each stream that has been checked, and is not being read yet.
    """

    def __init__(self, context: "ClientContext") -> None:
        connector = context.connector
        self.lookups = Lookups(connector) if isinstance(connector, HttpConnector) else None
        self.deletion = None if self.lookups is None else DeletionCheck(context, self.lookups)
        self.expiry = ExpiryCheck(context, self.lookups)
        self.cuts = CutCheck(context, self.lookups)
        self.opened_at: dict[StreamId, float] = {}

    def open(self, subscription_id: SubscriptionId, read: Callable[[], ByteStream]) -> ByteStream:
        """Return the stream that `read` opens, unless the subscription has been deleted."""
        if self.deletion is None:
            return read()
        stream, opened_at = self.deletion.open(subscription_id, read)
        self.opened_at[stream.stream_id] = opened_at
        return stream


class StreamChecks:
    """Shows one stream to its client's checks. Only the thread that reads the stream uses it."""

    def __init__(self, context: "ClientContext", session: "StreamSession") -> None:
        self._checks = context.checks
        self._notes = context.checks.expiry.notes
        self._never_expiring = context.checks.expiry.never_expiring
        self._session = session
        self._opened_at = time.monotonic()
        if (opened_at := context.checks.opened_at.pop(session.stream_id, None)) is not None:
            session.note_delay(opened_at)
        self._last_lines: dict[PartitionKey, tuple[str, int]] = {}
        self._unfinished_line = b""

    def watching(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """The stream's bytes, of which the start of a line that has not ended yet is kept."""
        for piece in pieces:
            if start := piece.rfind(b"\n") + 1:
                self._unfinished_line = piece[start : start + _HEAD_BYTES]
            elif len(self._unfinished_line) < _HEAD_BYTES:
                self._unfinished_line += piece[:_HEAD_BYTES]
            self._session.is_mid_line = bool(self._unfinished_line)
            yield piece

    def take_line(self, batch: Batch, key: PartitionKey, events: int) -> Batch:
        """Take a batch or keep-alive before it is dispatched, and add a note that waits for it.

        Now and then this waits for Nakadi, for up to a second. It may end the session, and the
        batch must then be dropped.
        """
        offset = batch.cursor.offset
        previous_offset, previous_number = self._last_lines.get(key, _NO_LINE)
        # Asking about every batch would cost a request each. Offsets of another form show no gaps.
        number = number_in(offset)
        self._last_lines[key] = offset, number
        if previous_offset is None or (batch.note and reports_expired_events(batch.note)):
            self._arrive(key, batch, previous_offset, follows_gap=False)
        elif number - previous_number > events and key[0] not in self._never_expiring:
            self._arrive(key, batch, previous_offset, follows_gap=True)
        if self._notes and self._session.ending is None:
            return self._checks.expiry.with_note(key, batch)
        return batch

    def end(self) -> None:
        """The lines have run out, and the session knows why."""
        session, cuts = self._session, self._checks.cuts
        if (ending := session.ending) is None:
            return
        now, cursor = time.monotonic(), salvage_cursor(self._unfinished_line)
        named = tuple(session.plan.parameters.partitions) if session.plan.is_extra else ()
        life_secs = now - self._opened_at
        if cursor is not None:
            # Nakadi drops the session as it cuts the stream, so a refused commit may come first.
            is_cut = ending.reason in (*_UNANNOUNCED, EndReason.COMMIT_REJECTED)
        else:
            is_cut = ending.reason in _UNANNOUNCED and life_secs < _SHORT_LIFE_SECS
        if is_cut and now < session.ledger.deadline:
            reached = {key: offset for key, (offset, _) in self._last_lines.items()}
            has_sent_events = session.ledger.received > 0
            cuts.count(
                Cut(session.subscription_id, cursor, named, reached, has_sent_events, life_secs)
            )
        elif session.ledger.received or life_secs >= _SHORT_LIFE_SECS:
            # A short stream without events may have ended before the stuck partition came to it.
            cuts.stream_ended_otherwise(named)

    def _arrive(
        self, key: PartitionKey, batch: Batch, previous_offset: str | None, *, follows_gap: bool
    ) -> None:
        session = self._session
        self._checks.cuts.partition_arrived(key)
        if session.ending is not None:
            return
        arrival = Arrival(
            session.subscription_id,
            key,
            batch.cursor.offset,
            len(batch.raw_events),
            previous_offset,
            follows_gap,
            self._opened_at,
            time.monotonic(),
        )
        self._checks.expiry.check(arrival, batch.note)
        if self._checks.lookups is not None:
            session.note_delay(arrival.at)
        if arrival.must_be_withheld:
            end_as_overtaken(session, key, is_sure=arrival.is_checked)


def end_as_overtaken(session: "StreamSession", key: PartitionKey, *, is_sure: bool = True) -> None:
    """Read no further line. The batches that were read are still handled: they exist only here."""
    detail = f"events of {partition_name(key)} expired before the stream had come to them"
    if not is_sure:
        detail = f"offsets were skipped, and Nakadi has not said in time whether {detail}"
    session.end(Ending(EndReason.OVERTAKEN, detail))
