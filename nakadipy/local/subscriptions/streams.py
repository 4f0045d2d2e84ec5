"""When a stream sends which line, and when it ends.

A stream works as Nakadi's does. While it is below its uncommitted limit, it polls events into a
read-ahead buffer. After each poll, after each commit and at each flush timeout it makes a pass over
its partitions, and writes every line that is due. A partition that is being handed over is polled
no more, but what is in the buffer is still sent.

A stream does not notice that its client has gone until a write fails. Each failed write asks for a
shutdown, and so does each limit or timeout that is reached, but the pass goes on to its end. One
request puts the stream in its closing state, where it waits for the commits of all that it counts
as sent. A second request in the same pass ends that state too, so the session is gone at once.

An Avro event that cannot be read ends the session at once too, in the middle of its line.
"""

import math
import uuid
from collections.abc import Collection, Sequence
from enum import Enum, auto

from nakadipy.local.event_types.fetching import Fetcher
from nakadipy.local.json_text import UNREADABLE
from nakadipy.local.subscriptions.dead_letter_mode import DeadLetterMode, tracking_note
from nakadipy.local.subscriptions.lines import BYTES_PER_TURN, batch_line
from nakadipy.local.subscriptions.slots import Slot
from nakadipy.local.subscriptions.stream_options import StreamOptions


class ServedStreamState(Enum):
    """Where a stream is in its life. It only ever moves forward through these states."""

    STREAMING = auto()
    CLOSING = auto()
    """Sends no more, but keeps its partitions and takes commits."""
    CLOSED = auto()


class ServedStream:
    """The broker's side of one stream: the lines that it sends, and the limits that end it."""

    def __init__(
        self,
        options: StreamOptions,
        slots: Collection[Slot],
        now: float,
        dead_letter_mode: DeadLetterMode | None,
    ) -> None:
        self.id = str(uuid.uuid4())
        self.options = options
        self.dead_letter_mode = dead_letter_mode
        self.state = ServedStreamState.STREAMING
        self.is_cut = False
        """Whether it has come to an unreadable event. It then never has a closing state."""
        self._slots = slots
        self._fetcher = Fetcher()
        self._ends_at = now + options.stream_timeout
        self._commit_deadline = math.inf
        self._last_useful_at = now
        self._sent_events = 0
        self._committed_events = 0
        self._started = False
        self._tracking_note: str | None = None
        self._outbox: list[bytes] = []
        self._outbox_bytes = 0
        self._writes_left = math.inf
        """How many more writes will succeed. It is finite once the client has gone."""
        self._shutdowns = 0
        """How often a shutdown was asked for. One starts the closing, and two end the session."""

    @property
    def has_client(self) -> bool:
        return self._writes_left == math.inf

    def advance(self, now: float) -> None:
        """Apply the timeouts and limits. They hold whether or not the client is reading."""
        owned = self._owned()
        if self.state is ServedStreamState.STREAMING:
            self._check_limits(owned, now)
        if not self.has_client:
            self.take_lines(now)  # nobody else asks for them, and only a write can fail
        if self.state is ServedStreamState.CLOSING:
            self._await_commits(owned, now)

    def take_lines(self, now: float) -> bytes:
        """Poll and send up to the uncommitted limit, and return the lines that are new."""
        owned = self._owned()
        while self.state is ServedStreamState.STREAMING:
            polled = self._poll(owned)
            self._pass(owned, now)
            self._shut_down_if_asked()
            if not polled or self._outbox_bytes >= BYTES_PER_TURN:
                break
        lines, self._outbox, self._outbox_bytes = b"".join(self._outbox), [], 0
        return lines

    def next_line_at(self) -> float:
        """Return when the next line falls due if no event or commit comes before."""
        if self.state is not ServedStreamState.STREAMING:
            return math.inf
        flushes = (slot.last_line_at + self.options.flush_timeout for slot in self._owned())
        return min((self._ends_at, *flushes))

    def learn_of_commit(self, slot: Slot, now: float) -> None:
        """Take note of a partition's stored cursor."""
        self._committed_events += slot.settle()
        if slot.committed > slot.log.newest:
            self.state = ServedStreamState.CLOSED
        elif self.state is ServedStreamState.STREAMING:
            slot.failures = 0
            self._commit_deadline = now + self.options.commit_timeout

    def refill(self, now: float) -> None:
        """Send from the read-ahead buffer what a commit has made room for."""
        if self.state is ServedStreamState.STREAMING:
            self._pass(self._owned(), now)
            self._shut_down_if_asked()

    def lose_client(self, *, reset: bool) -> None:
        """Make writes fail: all of them after a TCP reset, and all but the first after a FIN."""
        self._writes_left = min(self._writes_left, 0 if reset else 1)

    def close_gracefully(self, note: str | None = None) -> None:
        if self.state is ServedStreamState.STREAMING:
            if note is not None and (owned := self._owned()):
                self._write(owned[0], [], note)
            self._shutdowns += 1
            self._shut_down_if_asked()

    def _owned(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.owner == self.id]

    def _shut_down_if_asked(self) -> None:
        if self._shutdowns > 1 or self.is_cut:
            self.state = ServedStreamState.CLOSED
        elif self._shutdowns:
            self.state = ServedStreamState.CLOSING

    def _await_commits(self, owned: list[Slot], now: float) -> None:
        in_time = now < self._commit_deadline
        if in_time:
            # The closing state reads the cursors for itself, so it finds the missed commits.
            for slot in owned:
                slot.misses_commits = False
                slot.settle()
        if not in_time or not any(slot.outstanding for slot in owned):
            self.state = ServedStreamState.CLOSED

    def _check_limits(self, owned: list[Slot], now: float) -> None:
        options = self.options
        if owned or any(slot.next_owner == self.id for slot in self._slots):
            self._last_useful_at = now
        asked_at = min((slot.hand_over_asked_at for slot in owned), default=math.inf)
        if any(slot.outstanding for slot in owned) and now >= self._commit_deadline:
            self.close_gracefully("Commit timeout reached")
        elif 0 < options.stream_limit <= self._committed_events:
            self.close_gracefully(f"Stream limit in events reached: {self._committed_events}")
        elif now >= self._ends_at:
            self._pass(owned, now, flush=True)
            self.close_gracefully("Stream timeout reached")
        elif (
            now >= asked_at + options.commit_timeout
            or now >= self._last_useful_at + 2 * options.commit_timeout
        ):
            self.close_gracefully()

    def _poll(self, owned: list[Slot]) -> bool:
        """Read more into the buffer, if the limits leave room. Return whether there was more."""
        if not self._room(sum(slot.outstanding for slot in owned)):
            return False
        kept = {slot.log: slot for slot in owned if not slot.next_owner}
        for slot in kept.values():
            slot.jump_if_overtaken()
        polled = self._fetcher.poll({log: slot.read for log, slot in kept.items()})
        for log, last in polled:
            kept[log].read = last
        return bool(polled)

    def _pass(self, owned: list[Slot], now: float, *, flush: bool = False) -> None:
        outstanding = sum(slot.outstanding for slot in owned)
        if self.dead_letter_mode:  # first, so that the note shows every partition's new state
            for slot in owned:
                self.dead_letter_mode.review(slot, self.options.batch_limit)
        for slot in owned:
            if slot.read == slot.sent and now < slot.last_line_at + self.options.flush_timeout:
                continue  # the usual case in a backlog, for all partitions but one
            while due := self._due(slot, self._room(outstanding), now, flush=flush):
                if not outstanding:
                    self._commit_deadline = now + self.options.commit_timeout
                outstanding += due[-1] - slot.sent
                self._send(slot, due, now)
            if due is None:
                continue
            self._send(slot, due, now)
            # Nakadi's keep-alives fall due milliseconds apart, and share a pass when a poll has
            # kept the stream waiting. At the uncommitted limit there is no poll, so none share one.
            if self._shutdowns and not flush and not self._room(outstanding):
                break
        quiet = min((slot.keep_alives for slot in owned), default=0)
        if 0 < self.options.keep_alive_limit <= quiet:
            self._shutdowns += 1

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
        if self.dead_letter_mode:
            room = self.dead_letter_mode.room_for(slot, room)
        full = min(options.batch_limit, room)
        batch = slot.buffered(slot.read, full)
        if options.timespan > 0 and batch:
            last = log.last_before(log.time_of(batch[0]) + options.timespan)
            if last < slot.read:
                return slot.buffered(last, log.count)
        if 0 < full == len(batch):
            return batch
        if flush:
            return batch or None
        return batch if now >= slot.last_line_at + options.flush_timeout else None

    def _send(self, slot: Slot, positions: Sequence[int], now: float) -> None:
        slot.sent = positions[-1] if positions else slot.sent
        slot.last_line_at = now
        slot.keep_alives = 0 if positions else slot.keep_alives + 1
        self._sent_events += len(positions)
        self._write(slot, slot.log.read(positions), self._note(slot))

    def _note(self, slot: Slot) -> str | None:
        """Return the next line's note. Only the first line tells of its partition's lost events."""
        note = None if self._started else _first_note(slot)
        if self.dead_letter_mode:
            earlier, self._tracking_note = self._tracking_note, tracking_note(self._owned())
            if self._tracking_note not in (None, earlier):
                return "; ".join(filter(None, (note, self._tracking_note)))
        return note

    def _write(self, slot: Slot, events: list[bytes], note: str | None) -> None:
        if self.is_cut:
            return
        self._started = True
        self.is_cut = UNREADABLE in events
        if self.has_client:
            self._outbox.append(batch_line(slot.cursor(slot.sent), events, note))
            self._outbox_bytes += len(self._outbox[-1])
        elif self._writes_left:
            self._writes_left -= 1
        else:
            self._shutdowns += 1


def _first_note(slot: Slot) -> str:
    if slot.expired:
        return f"Stream started; skipped events due to retention time passed, count: {slot.expired}"
    return "Stream started"
