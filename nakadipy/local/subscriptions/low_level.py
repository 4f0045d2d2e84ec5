"""The low-level stream, which reads an event type from given cursors and takes no commits."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nakadipy.local.event_types.fetching import Fetcher
from nakadipy.local.event_types.log import PartitionLog, offset_text
from nakadipy.local.json_text import UNREADABLE, dumps
from nakadipy.local.problems import ProblemError, optional
from nakadipy.local.subscriptions.lines import BYTES_PER_TURN, batch_line
from nakadipy.local.subscriptions.stream_options import LowLevelOptions

_NO_SUBSCRIPTION = "low-level"
"""The reader's name. No consumer tag can hold it, so every tagged event is hidden."""


@dataclass
class _Progress:
    """How far the stream has got in one partition. Events after `sent` wait for their batch."""

    log: PartitionLog
    sent: int
    read: int
    last_line_at: float
    keep_alives: int = 0


class LowLevelStream:
    """The broker's side of one low-level stream: the lines that it sends, and when it ends."""

    def __init__(
        self, options: LowLevelOptions, start: Mapping[PartitionLog, int], now: float
    ) -> None:
        self.is_over = False
        self._is_cut = False
        self._options = options
        self._partitions = {log: _Progress(log, at, at, now) for log, at in start.items()}
        self._fetcher = Fetcher()
        self._ends_at = now + options.stream_timeout
        self._events_left = options.stream_limit or math.inf

    def take_lines(self, now: float) -> bytes:
        partitions = self._partitions.values()
        if any(each.sent < each.log.oldest - 1 for each in partitions):
            self.is_over = True  # retention has overtaken the reader
        if self.is_over:
            return b""
        lines = self._full_batches(now)
        for each in partitions:
            if now >= each.last_line_at + self._options.flush_timeout:
                lines += self._send(each, self._waiting(each), now)
        quiet = min(each.keep_alives for each in partitions)
        if 0 < self._options.keep_alive_limit <= quiet:
            self.is_over = True
        elif now >= self._ends_at or not self._events_left:
            self.is_over = True
            for each in partitions:
                if waiting := self._waiting(each):
                    lines += self._send(each, waiting, now)
        return bytes(lines)

    def next_line_at(self) -> float:
        """Return when the next line falls due if no event comes before."""
        last_line_at = min(each.last_line_at for each in self._partitions.values())
        return min(self._ends_at, last_line_at + self._options.flush_timeout)

    def _full_batches(self, now: float) -> bytearray:
        lines = bytearray()
        while self._events_left and not self._is_cut and len(lines) < BYTES_PER_TURN:
            polled = self._fetcher.poll({log: each.read for log, each in self._partitions.items()})
            if not polled:
                break
            for log, last in polled:
                each = self._partitions[log]
                count = int(min(last - each.read, self._events_left))
                fresh = log.positions_for(_NO_SUBSCRIPTION, each.read, last, count)
                self._events_left -= len(fresh)
                if self._events_left:
                    each.read = last
                elif fresh:
                    each.read = fresh[-1]
                while len(batch := self._waiting(each)) == self._options.batch_limit:
                    lines += self._send(each, batch, now)
        return lines

    def _waiting(self, each: _Progress) -> Sequence[int]:
        limit = self._options.batch_limit
        return each.log.positions_for(_NO_SUBSCRIPTION, each.sent, each.read, limit)

    def _send(self, each: _Progress, positions: Sequence[int], now: float) -> bytes:
        each.sent = positions[-1] if positions else each.sent
        each.last_line_at = now
        each.keep_alives = 0 if positions else each.keep_alives + 1
        cursor = {"partition": each.log.partition, "offset": offset_text(each.sent)}
        if self._is_cut:
            return b""
        events = each.log.read(positions)
        if UNREADABLE not in events:
            return batch_line(cursor, events)
        self._is_cut = self.is_over = True
        # Nakadi answers with a problem, although the response is under way.
        problem = ProblemError(500, "Decoding datum failed")
        return batch_line(cursor, events) + dumps(problem.body).encode()


def starting_positions(
    logs: Mapping[str, PartitionLog], header: str | None
) -> dict[PartitionLog, int]:
    """Return the positions in an `X-Nakadi-Cursors` header, or else the end of every partition."""
    if header is None:
        return {log: log.newest for log in logs.values()}
    cursors = _cursors_in(header)
    if not cursors:
        raise ProblemError(412, "invalid cursor format, partition: null offset: null")
    positions = dict(_start(logs, partition, offset) for partition, offset in cursors)
    if len(positions) < len(cursors):
        raise ProblemError(500, "Duplicate key: two cursors are for the same partition")
    return positions


def _cursors_in(header: str) -> list[tuple[str | None, str | None]]:
    unreadable = ProblemError(400, "incorrect syntax of X-nakadi-cursors header")
    try:
        items: Any = json.loads(header)
        if not isinstance(items, list):
            raise unreadable
        return [(optional(item, "partition", str), optional(item, "offset", str)) for item in items]
    except (ValueError, ProblemError):
        raise unreadable from None


def _start(
    logs: Mapping[str, PartitionLog], partition: str | None, offset: str | None
) -> tuple[PartitionLog, int]:
    if partition is None or offset is None:
        missing = "partition" if partition is None else "offset"
        raise ProblemError(412, f"{missing} must not be null")
    if partition not in logs:
        raise ProblemError(412, f"non existing partition {partition}")
    log = logs[partition]
    position = log.position_of(offset, 412)
    log.require_readable_after(position, 412)
    return log, position
