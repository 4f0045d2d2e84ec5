"""Finds the partitions on which nothing but tombstones is left to read.

A tombstone of a compacted event type has an offset, but is never streamed, so no commit ever
reaches one at a partition's end. A keep-alive on the subscription's stream does not prove that this
is the case: a partition gets those too while it waits for its turn in a backlog, and another
consumer's partition sends us none. So the question is put to a stream of its own, which reads the
event type without a subscription and has nothing else to send.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing

import msgspec

from nakadipy.connector import HttpConnector
from nakadipy.connector.http.api import path
from nakadipy.connector.stream.framing import split_lines
from nakadipy.errors import ConnectionFailedError, InvalidResponseError, NoEventTypeError

_QUIET_SECS = 3
_TOMBSTONES_PER_SEC = 10_000  # far fewer than Nakadi passes over in that time


class _Position(msgspec.Struct):
    partition: str


class _Line(msgspec.Struct):
    cursor: _Position
    events: list[msgspec.Raw] = []


def without_events(
    connector: HttpConnector, event_type: str, offsets: Mapping[str, str], positions_left: int
) -> set[str]:
    """Those of the partitions that have no event after their offset.

    Args:
        offsets: An offset or `BEGIN` for each partition.
        positions_left: How many tombstones Nakadi may have to pass over to find an event.
    """
    quiet_secs = _QUIET_SECS + math.floor(positions_left / _TOMBSTONES_PER_SEC)
    left = dict(offsets)
    while left and (found := _first_with_event(connector, event_type, left, quiet_secs)):
        del left[found]
    return set(left)


def _first_with_event(
    connector: HttpConnector, event_type: str, offsets: Mapping[str, str], quiet_secs: int
) -> str | None:
    cursors = [{"partition": partition, "offset": offset} for partition, offset in offsets.items()]
    reply = connector.api.transport.send(
        "GET",
        path("event-types", event_type, "events"),
        action=f"look for further events of {event_type}",
        timeout=connector.settings.request_timeout_secs + quiet_secs,
        query={"batch_limit": 1, "batch_flush_timeout": 1, "stream_timeout": 2 * quiet_secs + 2},
        headers={"X-Nakadi-Cursors": msgspec.json.encode(cursors).decode()},
        kinds={404: NoEventTypeError},
    )
    keep_alives = Counter[str]()
    with closing(reply):
        for line in _lines(split_lines(reply.pieces(), connector.settings.line_limit), offsets):
            if line.events:
                return line.cursor.partition
            keep_alives[line.cursor.partition] += 1
            if all(keep_alives[partition] >= quiet_secs for partition in offsets):
                return None
    raise ConnectionFailedError(f"the look for further events of {event_type} was cut short")


def _lines(lines: Iterator[bytes], offsets: Mapping[str, str]) -> Iterator[_Line]:
    for text in lines:
        try:
            line = msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InvalidResponseError(f"a line of the stream is not a batch: {error}") from None
        if line.cursor.partition in offsets:
            yield line
