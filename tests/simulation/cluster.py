"""The embedded broker's rules on a clock that only the test moves, and the judge of commits."""

from collections import defaultdict
from dataclasses import dataclass
from unittest import mock

import msgspec

from nakadipy import (
    CommitResult,
    ConflictError,
    Cursor,
    CursorUnprocessableError,
    ServerError,
    StreamInfo,
)
from nakadipy.local.event_types.log import PartitionLog
from nakadipy.local.problems import ProblemError
from nakadipy.local.subscriptions.stream_options import StreamOptions
from nakadipy.local.subscriptions.subscription import StoredSubscription

KEYS = [("orders", str(number)) for number in range(4)]


@dataclass(frozen=True)
class Origin:
    """The stream on which an event was delivered, and what had happened before it opened."""

    stream_id: str
    consumer: object
    resets_applied: int
    reset_lines_read: int


class Cluster:
    def __init__(self):
        self.now = 0.0
        self.logs = {key: PartitionLog(*key) for key in KEYS}
        self.subscription = StoredSubscription({"id": "s", "read_from": "begin"}, self.logs, {})
        self.subscription.begin_reset({}, self.now)
        self.commit_faults = []
        self.connections = []
        self.highest_stored = defaultdict(lambda: -1)
        self.origins = {}
        self.resets_applied = 0
        self._reset_of = self._before_reset = None
        self._last_reset = defaultdict(int)
        self._safe = defaultdict(list)
        self._last_move = defaultdict(int)  # the last reset that changed the cursor
        self._last_stored = {}
        self.sent_on = {}
        self.line_numbers = {}
        self.violations = []

    def stored(self, key):
        return self.subscription.slots[key].committed

    def publish(self, key, count):
        log = self.logs[key]
        for _ in range(count):
            log.append(b'{"n":%d}' % (log.newest + 1), self.now)

    def reset(self, key, position):
        self.advance()
        if not self.subscription.resetting:
            self._reset_of, self._before_reset = key, self.stored(key)
            self.subscription.begin_reset({key: position}, self.now)
            self.advance()

    def advance(self, seconds=0):
        self.now += seconds
        if self._reset_of and self.subscription.resetting:
            self._before_reset = self.stored(self._reset_of)
        self.subscription.advance(self.now)
        if self._reset_of and not self.subscription.resetting:
            self.resets_applied += 1
            self._last_reset[self._reset_of] = self.resets_applied
            if self.stored(self._reset_of) != self._before_reset:
                self._last_move[self._reset_of] = self.resets_applied
            self._reset_of = None
        for key, slot in self.subscription.slots.items():
            self._last_stored[slot.owner, key] = slot.committed
        for connection in self.connections:
            connection.fill()

    def open(self, consumer, **parameters):
        self.advance()
        try:
            # Partitions are shared out in the order of the ids, so the seed must fix those too.
            with mock.patch("uuid.uuid4", return_value=f"stream-{len(self.origins):04}"):
                stream = self.subscription.open_stream(StreamOptions.parse(parameters), self.now)
        except ProblemError as problem:
            raise ConflictError("no stream", detail=problem.detail) from None
        self.origins[stream.id] = Origin(
            stream.id, consumer, self.resets_applied, consumer.reset_lines_read
        )
        self.advance()
        return stream

    def written(self, cursor, stream_id):
        self.sent_on[cursor.cursor_token] = stream_id
        self.line_numbers[cursor.cursor_token] = len(self.line_numbers)

    def made_safe(self, key, positions, stream_id):
        """The handler has stored these events, or the dead-letter sink has."""
        for position in positions:
            self._safe[key, position].append(self.origins[stream_id])

    def checkpoint(self, stream_id, subscription_id, cursors):
        self.advance()
        fault = self.commit_faults.pop() if self.commit_faults else None
        if fault == "before storing":
            raise ServerError("cannot commit", status=503)
        keys = [(cursor.event_type, cursor.partition) for cursor in cursors]
        moves = [
            (k, self.logs[k].position_of(c.offset)) for k, c in zip(keys, cursors, strict=True)
        ]
        before = {key: self.stored(key) for key in keys}
        try:
            moved = self.subscription.commit(stream_id, moves, self.now, lambda: fault == "missed")
        except ProblemError as problem:
            raise CursorUnprocessableError("cannot commit", detail=problem.detail) from None
        for (key, position), cursor in zip(moves, cursors, strict=True):
            self._judge(key, before[key], position)
            self._last_stored[self.sent_on[cursor.cursor_token], key] = position
            self._last_stored[stream_id, key] = max(position, before[key])
            self.highest_stored[stream_id, key] = max(position, before[key])
        self.advance()
        if fault == "after storing":
            raise ServerError("cannot commit", status=503)
        return [CommitResult(c, not forward) for c, forward in zip(cursors, moved, strict=True)]

    def get_cursors(self):
        self.advance()
        return msgspec.convert(self.subscription.cursors(), list[Cursor])

    def stream_info(self):
        self.advance()
        items = self.subscription.stats(self.now, time_lag=False)
        return msgspec.convert({"items": items}, StreamInfo)

    def _judge(self, key, stored, committed):
        for position in range(stored + 1, committed + 1):
            origins = self._safe[key, position]
            if not origins:
                self.violations.append(f"event {position} of {key} is lost")
            elif not any(self._counts(origin, key, stored) for origin in origins):
                self.violations.append(f"event {position} of {key} was not replayed")

    def _counts(self, origin, key, stored):
        if origin.resets_applied >= self._last_reset[key]:
            return True
        # The one reset that cannot be seen: unannounced, and leaving the cursor where it stood.
        unannounced = origin.consumer.reset_lines_read == origin.reset_lines_read
        has_stood = origin.resets_applied >= self._last_move[key]
        return unannounced and (
            has_stood or self._last_stored.get((origin.stream_id, key)) == stored
        )
