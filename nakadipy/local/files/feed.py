"""Feeds a file into the broker as fast as a consumer commits, and forgets what is committed."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from nakadipy.errors import EventFileError
from nakadipy.local.files.event_files import EventFile, FileEvent
from nakadipy.local.nakadi import LocalNakadi

_MAX_BACKLOG_BYTES = 64 * 1024 * 1024
_EVENTS_PER_STEP = 500


Enrich: TypeAlias = Callable[[bytes, str, str], bytes]
"""Given an event, its event type and its partition, returns the event as it is to be stored."""


def feeds_for(
    nakadi: LocalNakadi, files: Mapping[str, EventFile], enrich: Enrich | None = None
) -> tuple[str, list["FileFeed"]]:
    """Return the id of a subscription to the files' event types, and a feed for each of those."""
    # The user's module may have created an event type, or published to it, when it was imported.
    existing = {event_type.name for event_type in nakadi._broker.event_types()}
    for name in files.keys() - existing:
        nakadi.create_event_type(name)
    subscription_id = nakadi.subscribe(*files)
    feeds = [FileFeed(nakadi, subscription_id, *pair, enrich) for pair in files.items()]
    return subscription_id, feeds


class FileFeed:
    """Publishes a file's events to an event type, keeping only a little ahead of the commits.

    They all go to one partition, so that the handler sees them in the file's order. The handler may
    publish to that partition too.
    """

    def __init__(
        self,
        nakadi: LocalNakadi,
        subscription_id: str,
        event_type: str,
        file: EventFile,
        enrich: Enrich | None = None,
    ) -> None:
        self.file = file
        self.published = 0
        self.committed = 0
        self.exhausted = False
        self.error: EventFileError | None = None
        """The bad record at which reading stopped."""
        self._broker = nakadi._broker
        self._enrich = enrich
        self._key = (event_type, "0")
        self._subscription = self._broker.subscription(subscription_id)
        self._log = self._subscription.log(self._key)
        self._log.is_pinned = True
        self._records: Iterator[FileEvent] = iter(file)
        # The next read of a pipe may block, and must not hold back what has been read.
        self._events_per_step = 1 if file.is_pipe else _EVENTS_PER_STEP
        self._backlog: deque[tuple[int, FileEvent]] = deque()
        """The uncommitted records, each with its position in the log."""

    def step(self, max_backlog: int, timeout: float) -> None:
        """Publish some more if there is room, or else wait up to `timeout` for a commit."""
        if self._has_room(0, max_backlog):
            self._publish(max_backlog)
            timeout = 0
        with self._broker.changed:
            if not self._forget_committed():
                self._broker.changed.wait(timeout)
                self._forget_committed()

    def line_of(self, event: bytes) -> int | None:
        """Return the line of the file on which an uncommitted event starts, if it is there."""
        return next((each.line for _, each in self._backlog.copy() if each.event == event), None)

    def _forget_committed(self) -> bool:
        """Drop the events that are committed, and say whether there were any."""
        slot = self._subscription.slots.get(self._key)
        if slot is None or slot.committed < self._log.oldest:
            return False
        while self._backlog and self._backlog[0][0] <= slot.committed:
            self._backlog.popleft()
            self.committed += 1
        self._log.forget_through(min(slot.committed, self._log.newest))
        return True

    def _has_room(self, extra_bytes: int, max_backlog: int) -> bool:
        within_bytes = self._log.size_bytes + extra_bytes < _MAX_BACKLOG_BYTES
        return not self.exhausted and within_bytes and len(self._backlog) < max_backlog

    def _publish(self, max_backlog: int) -> None:
        records: list[FileEvent] = []
        size, is_at_end = 0, False
        while len(records) < self._events_per_step and self._has_room(
            size, max_backlog - len(records)
        ):
            try:
                record = next(self._records, None)
            except EventFileError as error:
                record, self.error = None, error
            if record is None:
                is_at_end = True
                break
            if self._enrich is not None:
                record = FileEvent(record.line, self._enrich(record.event, *self._key))
            records.append(record)
            size += len(record.event)
        with self._broker.changed:
            self._backlog.extend(enumerate(records, self._log.newest + 1))
            self._broker.append((self._log, record.event) for record in records)
            self.published += len(records)
            self.exhausted = is_at_end  # only now, or the run could end without the last events
