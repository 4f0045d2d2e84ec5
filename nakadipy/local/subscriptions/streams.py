"""When a stream sends which line, and when it ends."""

import math
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from nakadipy.local.event_types.log import PartitionLog, offset_text
from nakadipy.local.json_text import dumps
from nakadipy.local.subscriptions.stream_options import StreamOptions

_BYTES_PER_TURN = 256 * 1024


@dataclass(eq=False)
class Slot:
    """A subscription's view of one partition: how far it is committed and sent, and who reads it.

    `owner` is the id of the stream that reads it. A rebalance sets `next_owner`, and the partition
    goes to that stream once all that was sent has been committed.
    """

    log: PartitionLog
    subscription_id: str
    committed: int
    owner: str | None = None
    next_owner: str | None = None
    hand_over_asked_at: float = math.inf
    sent: int = -1
    resumed_after: int = -1
    """Where the owner began to read. It is past `committed` if retention took unread events."""
    last_line_at: float = 0.0
    keep_alives: int = 0

    @property
    def settled(self) -> int:
        """The position through which no commit is awaited: all is committed, or has expired."""
        return max(self.committed, self.resumed_after)

    @property
    def outstanding(self) -> int:
        return max(0, self.sent - self.settled)

    def unsent(self, through: int, count: int) -> Sequence[int]:
        return self.log.positions_for(self.subscription_id, self.sent, through, count)

    def promise_to(self, stream_id: str, now: float) -> None:
        self.next_owner, self.hand_over_asked_at = stream_id, min(self.hand_over_asked_at, now)

    def give_to(self, stream_id: str | None, now: float) -> None:
        self.owner, self.next_owner, self.hand_over_asked_at = stream_id, None, math.inf
        self.sent = self.resumed_after = max(self.committed, self.log.oldest - 1)
        self.last_line_at, self.keep_alives = now, 0

    def cursor(self, position: int) -> dict[str, str]:
        return {
            "partition": self.log.partition,
            "offset": offset_text(position),
            "event_type": self.log.event_type,
            "cursor_token": str(uuid.uuid4()),
        }


class ServedStreamState(Enum):
    """Where a stream is in its life. It only ever moves forward through these states."""

    STREAMING = auto()
    CLOSING = auto()
    """Sends no more, but keeps its partitions and takes commits."""
    CLOSED = auto()


class ServedStream:
    """The broker's side of one stream: the lines that it sends, and the limits that end it."""

    def __init__(self, options: StreamOptions, slots: Collection[Slot], now: float) -> None:
        self.id = str(uuid.uuid4())
        self.options = options
        self.state = ServedStreamState.STREAMING
        self._slots = slots
        self._ends_at = now + options.stream_timeout
        self._commit_deadline = math.inf
        self._last_useful_at = now
        self._sent_events = 0
        self._committed_events = 0
        self._started = False
        self._outbox: list[bytes] = []

    def advance(self, now: float) -> None:
        """Apply the timeouts and limits. They hold whether or not the client is reading."""
        owned = self._owned()
        if self.state is ServedStreamState.STREAMING:
            self._check_limits(owned, now)
        settled = not any(slot.outstanding for slot in owned)
        if self.state is ServedStreamState.CLOSING and (settled or now >= self._commit_deadline):
            self.state = ServedStreamState.CLOSED

    def take_lines(self, now: float) -> bytes:
        if self.state is ServedStreamState.STREAMING:
            self._send_due(now, flush=False)
        lines, self._outbox = b"".join(self._outbox), []
        return lines

    def next_event_at(self) -> float:
        """Return when the next line falls due if no event or commit comes before."""
        if self.state is not ServedStreamState.STREAMING:
            return math.inf
        flushes = (slot.last_line_at + self.options.flush_timeout for slot in self._owned())
        return min((self._ends_at, *flushes))

    def record_commit(self, events: int, now: float) -> None:
        self._committed_events += events
        if self.state is ServedStreamState.STREAMING:
            self._commit_deadline = now + self.options.commit_timeout

    def close_gracefully(self, note: str | None = None) -> None:
        if self.state is ServedStreamState.STREAMING:
            if note is not None and (owned := self._owned()):
                self._write(owned[0], [], note)
            self.state = ServedStreamState.CLOSING

    def _owned(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.owner == self.id]

    def _check_limits(self, owned: list[Slot], now: float) -> None:
        options = self.options
        if owned or any(slot.next_owner == self.id for slot in self._slots):
            self._last_useful_at = now
        quiet = min((slot.keep_alives for slot in owned), default=0)
        asked_at = min((slot.hand_over_asked_at for slot in owned), default=math.inf)
        if any(slot.outstanding for slot in owned) and now >= self._commit_deadline:
            self.close_gracefully("Commit timeout reached")
        elif any(slot.sent < slot.log.oldest - 1 for slot in owned):
            self.close_gracefully()  # only the start of a stream can report lost events
        elif 0 < options.stream_limit <= self._committed_events:
            self.close_gracefully(f"Stream limit in events reached: {self._committed_events}")
        elif now >= self._ends_at:
            self._send_due(now, flush=True)
            self.close_gracefully("Stream timeout reached")
        elif (
            0 < options.keep_alive_limit <= quiet
            or now >= asked_at + options.commit_timeout
            or now >= self._last_useful_at + 2 * options.commit_timeout
        ):
            self.close_gracefully()

    def _send_due(self, now: float, *, flush: bool) -> None:
        slots = self._owned()
        outstanding = sum(slot.outstanding for slot in slots)
        size = 0
        while slots and (flush or size < _BYTES_PER_TURN):
            slot = slots.pop(0)
            due = self._due(slot, self._room(outstanding), now, flush=flush)
            if due is None:
                continue
            if due:
                if not outstanding:
                    self._commit_deadline = now + self.options.commit_timeout
                outstanding += due[-1] - slot.sent
                slots.append(slot)
            size += self._send(slot, due, now)

    def _room(self, outstanding: int) -> int:
        room = self.options.max_uncommitted_events - outstanding
        if self.options.stream_limit:
            room = min(room, self.options.stream_limit - self._sent_events)
        return max(0, room)

    def _due(self, slot: Slot, room: int, now: float, *, flush: bool) -> Sequence[int] | None:
        """Return the positions of the events that the partition sends now.

        An empty result means a keep-alive line, and None means that no line is due.
        """
        options, log = self.options, slot.log
        full = min(options.batch_limit, room)
        batch = slot.unsent(log.newest, 0 if slot.next_owner else full)
        if options.timespan > 0 and batch:
            last = log.last_before(log.time_of(batch[0]) + options.timespan)
            if last < log.newest:
                return slot.unsent(last, log.count)
        if 0 < full == len(batch):
            return batch
        if flush:
            return batch or None
        return batch if now >= slot.last_line_at + options.flush_timeout else None

    def _send(self, slot: Slot, positions: Sequence[int], now: float) -> int:
        slot.sent = positions[-1] if positions else slot.sent
        slot.last_line_at = now
        slot.keep_alives = 0 if positions else slot.keep_alives + 1
        self._sent_events += len(positions)
        note = None if self._started else _first_note(slot)
        return self._write(slot, slot.log.read(positions), note)

    def _write(self, slot: Slot, events: list[bytes], note: str | None) -> int:
        parts = [b'{"cursor":', dumps(slot.cursor(slot.sent)).encode()]
        if events:
            parts += [b',"events":[', b",".join(events), b"]"]
        if note is not None:
            parts += [b',"info":', dumps({"debug": note}).encode()]
        line = b"".join((*parts, b"}\n"))
        self._started = True
        self._outbox.append(line)
        return len(line)


def _first_note(slot: Slot) -> str:
    if lost := slot.settled - slot.committed:
        return f"Stream started; skipped events due to retention time passed, count: {lost}"
    return "Stream started"
