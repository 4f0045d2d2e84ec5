"""Reads when Nakadi received a partition's events, through the low-level stream.

That stream starts at any offset and needs no subscription, so Nakadi stores nothing for it.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from nakadipy.connector.http.api import Api, path
from nakadipy.connector.stream.framing import split_lines
from nakadipy.errors import ConnectionFailedError, InvalidResponseError, NoEventTypeError
from nakadipy.support.text import without_half_pairs

EPOCH = datetime.fromtimestamp(0, UTC)


class BatchTimes(NamedTuple):
    """The offset of a batch's last event, and each event's `received_at`, if it has one."""

    offset: str
    times: Sequence[datetime | None]


class _Metadata(msgspec.Struct):
    received_at: datetime | int | None = None


class _Event(msgspec.Struct):
    metadata: _Metadata


class _Cursor(msgspec.Struct):
    offset: str


class _Line(msgspec.Struct):
    cursor: _Cursor
    events: list[msgspec.Raw] = []


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_event = msgspec.json.Decoder(_Event).decode


def read_times(
    api: Api,
    event_type: str,
    partition: str,
    after: str,
    *,
    limit: int,
    batch_limit: int,
    quiet_secs: int,
) -> Generator[BatchTimes, None, None]:
    """Try once to read up to `limit` events after an offset, and yield the times of each batch.

    It also ends when Nakadi has had no event for `quiet_secs`. The stream leaves out tombstones and
    events that are meant for someone else, so there may be none although the partition goes on.

    Raises:
        OffsetUnavailableError: The offset has expired.
        ClientError: The request failed, or the stream ended early.
    """
    timeout = api.settings.request_timeout_secs
    cursors = [{"partition": partition, "offset": after}]
    reply = api.transport.send(
        "GET",
        path("event-types", event_type, "events"),
        action=f"read events of {event_type} to find a time",
        timeout=timeout,
        # With these limits Nakadi ends the stream, even if a gateway hides that we have hung up.
        query={
            "stream_limit": limit,
            "batch_limit": min(batch_limit, limit),
            "batch_flush_timeout": 1,
            "stream_keep_alive_limit": quiet_secs,
        },
        headers={"X-Nakadi-Cursors": msgspec.json.encode(cursors).decode()},
        kinds={404: NoEventTypeError},
    )
    keep_alives = 0
    with closing(reply):
        for text in split_lines(reply.pieces(), api.settings.line_limit):
            try:
                line = _decode_line(without_half_pairs(text))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise reply.error(InvalidResponseError, "a line is not a batch") from None
            keep_alives = 0 if line.events else keep_alives + 1
            limit -= len(line.events)
            if line.events:
                yield BatchTimes(line.cursor.offset, list(map(_received_at, line.events)))
            if limit <= 0 or keep_alives >= quiet_secs:
                return
            reply.extend_deadline(timeout + 1)  # a keep-alive takes a second
    raise ConnectionFailedError(f"the stream of {event_type}:{partition} after {after} ended early")


def _received_at(event: msgspec.Raw) -> datetime | None:
    try:
        time = _decode_event(event).metadata.received_at
        if isinstance(time, int):  # an Avro event type has milliseconds
            return EPOCH + timedelta(milliseconds=time)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError):
        return None
    return time if time and time.tzinfo else None
