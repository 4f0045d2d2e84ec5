"""Feeds a file into the broker as fast as a consumer commits, and forgets what is committed."""

from collections import deque
from collections.abc import Iterator

from nakadipy.errors import EventFileError
from nakadipy.local.files.event_files import EventFile, FileEvent
from nakadipy.local.nakadi import LocalNakadi

_MAX_BACKLOG_BYTES = 64 * 1024 * 1024
_EVENTS_PER_STEP = 500


class FileFeed:
    """Publishes a file's events to a new event type, keeping only a little ahead of the commits.

    The event type has one partition, so that the handler sees the events in the file's order.
    """

    def __init__(self, nakadi: LocalNakadi, file: EventFile, event_type: str) -> None:
        nakadi.create_event_type(event_type)
        self.subscription_id = nakadi.subscribe(event_type)
        self.published = 0
        self.committed = 0
        self.exhausted = False
        self.error: EventFileError | None = None
        """The bad record at which reading stopped."""
        self._broker = nakadi._broker
        self._log = self._broker.event_type(event_type).logs["0"]
        self._log.is_pinned = True
        self._subscription = self._broker.subscription(self.subscription_id)
        self._records: Iterator[FileEvent] = iter(file)
        # The next read of a pipe may block, and must not hold back what has been read.
        self._events_per_step = 1 if file.is_pipe else _EVENTS_PER_STEP
        self._backlog: deque[FileEvent] = deque()

    def step(self, max_backlog: int, timeout: float) -> None:
        """Publish some more if there is room, or else wait up to `timeout` for a commit."""
        if self._has_room(0, max_backlog):
            self._publish(max_backlog)
            timeout = 0
        with self._broker.changed:
            if self._newly_committed() == 0:
                self._broker.changed.wait(timeout)
            for _ in range(self._newly_committed()):
                self._backlog.popleft()
                self.committed += 1
            self._log.forget_through(self.committed - 1)

    def line_of(self, event: bytes) -> int | None:
        """Return the line of the file on which an uncommitted event starts, if it is there."""
        return next((record.line for record in self._backlog.copy() if record.event == event), None)

    def _newly_committed(self) -> int:
        stored = max((slot.committed for slot in self._subscription.slots.values()), default=-1)
        return min(stored + 1, self.published) - self.committed

    def _has_room(self, extra_bytes: int, max_backlog: int) -> bool:
        within_bytes = self._log.size_bytes + extra_bytes < _MAX_BACKLOG_BYTES
        return not self.exhausted and within_bytes and len(self._backlog) < max_backlog

    def _publish(self, max_backlog: int) -> None:
        events: list[bytes] = []
        size = 0
        while len(events) < self._events_per_step and self._has_room(size, max_backlog):
            try:
                record = next(self._records, None)
            except EventFileError as error:
                record, self.error = None, error
            if record is None:
                self.exhausted = True
                break
            self._backlog.append(record)
            events.append(record.event)
            size += len(record.event)
        self._broker.append((self._log, event) for event in events)
        self.published += len(events)
