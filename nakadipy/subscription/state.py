"""Why a stream ended, and what that says about its health."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nakadipy.connector.stream.notes import closing_reason
from nakadipy.model import StreamParameters
from nakadipy.monitoring.metrics import EndReason

if TYPE_CHECKING:
    from nakadipy.connector.stream.batches import Batch

_QUIET_PROOF_SECS = 0.5
_LONG_LIFE_SECS = 60.0

BOUNDS = frozenset({EndReason.STREAM_TIMEOUT, EndReason.STREAM_LIMIT, EndReason.KEEP_ALIVE_LIMIT})
"""The stream ran for as long as it was asked to."""
ROUTINE = BOUNDS | {
    EndReason.CLOSED_BY_SERVER,
    EndReason.CURSORS_RESET,
    EndReason.RECONNECT_REQUESTED,
    EndReason.CAUGHT_UP,
    EndReason.STOPPING,
}
ANNOUNCED = BOUNDS | {EndReason.CURSORS_RESET}
"""Nakadi is known to be waiting for what is outstanding to be committed."""
TAKES_NO_COMMITS = frozenset(
    {
        EndReason.COMMIT_TIMEOUT,
        EndReason.BLOCKED,
        EndReason.COMMIT_REJECTED,
        EndReason.COMMIT_FAILED,
    }
)
"""After any other end, a commit is worth a try."""


@dataclass(frozen=True)
class Ending:
    reason: EndReason
    detail: str | None = None


class StreamHistory:
    """Follows a stream's lines, to explain its end."""

    def __init__(self, parameters: StreamParameters, now: float) -> None:
        self._parameters = parameters
        self._opened_at = now
        self.closing_note: str | None = None
        self._events = 0
        self._keep_alives_in_a_row: dict[tuple[str, str], int] = {}

    def record(self, batch: "Batch", events: int) -> None:
        key = (batch.cursor.event_type, batch.cursor.partition)
        if batch.note and closing_reason(batch.note):
            self.closing_note = batch.note
        if events:
            self._events += events
            self._keep_alives_in_a_row[key] = 0
        else:
            self._keep_alives_in_a_row[key] = self._keep_alives_in_a_row.get(key, 0) + 1

    def explain_end(self) -> Ending:
        """For a stream whose lines ran out. Nakadi ends one in the same way after an error."""
        if announced := closing_reason(self.closing_note):
            return Ending(EndReason(announced), self.closing_note)
        if 0 < (self._parameters.stream_limit or 0) <= self._events:
            return Ending(EndReason.STREAM_LIMIT)
        quiet = min(self._keep_alives_in_a_row.values(), default=0)
        if 0 < (self._parameters.stream_keep_alive_limit or 0) <= quiet:
            return Ending(EndReason.KEEP_ALIVE_LIMIT)
        return Ending(EndReason.CLOSED_BY_SERVER)

    def proved_healthy(self, *, committed: bool, now: float) -> bool:
        """Connecting proves nothing: a poison batch or a sick server would make a tight loop."""
        age = now - self._opened_at
        idled = not self._events and bool(self._keep_alives_in_a_row) and age >= _QUIET_PROOF_SECS
        return committed or idled or age >= _LONG_LIFE_SECS
