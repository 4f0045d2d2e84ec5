"""An open stream, read on a thread so that a test can also wait for silence."""

import json
import queue
import socket
import struct
import threading
import time
from contextlib import suppress

import pytest
import urllib3

TIMEOUT_SECS = 20
SILENCE_SECS = 0.7


def at(position):
    return "001-0001--1" if position == -1 else f"001-0001-{position:018d}"


def plain_cursor(offset, partition="0"):
    """A cursor without an event type. The offset may be given as a position."""
    return {"partition": partition, "offset": at(offset) if isinstance(offset, int) else offset}


class Line:
    def __init__(self, raw):
        self.raw, self.arrived = raw, time.monotonic()
        self.fields = json.loads(raw)
        self.cursor = self.fields["cursor"]
        self.partition, self.offset = self.cursor["partition"], self.cursor["offset"]
        self.events = self.fields.get("events", [])
        self.note = self.fields.get("info", {}).get("debug")

    @property
    def summary(self):
        return self.offset, len(self.events), self.note

    def __repr__(self):
        return repr(self.raw[:300])


class Stream:
    def __init__(self, subscription, response):
        assert response.status_code == 200, response.text
        self.subscription, self.response = subscription, response
        self.id = response.headers["X-Nakadi-StreamId"] if subscription else None
        self.opened, self.ended = time.monotonic(), None
        self._ended_cleanly = False
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def line(self):
        try:
            line = self._lines.get(timeout=TIMEOUT_SECS)
        except queue.Empty:
            pytest.fail("no line came")
        assert line is not None, "the stream ended"
        return line

    def lines(self, count):
        return [self.line() for _ in range(count)]

    def batch(self):
        deadline = time.monotonic() + TIMEOUT_SECS
        while not (line := self.line()).events:
            assert time.monotonic() < deadline, "only keep-alives came"
        return line

    def batches(self, events):
        """As many as it takes to hold exactly this number of events."""
        found = []
        while (count := sum(len(line.events) for line in found)) < events:
            found.append(self.batch())
        assert count == events
        return found

    def during(self, seconds=SILENCE_SECS):
        """The lines of the next while, throughout which the body must stay open."""
        assert not self._ends_within(seconds), self._queued()
        return self._queued()

    def rest(self):
        """The lines up to the proper end of the body."""
        assert self._ends_within(TIMEOUT_SECS), "the stream did not end"
        assert self._ended_cleanly
        return self._queued()

    def commit(self, *cursors):
        return self.subscription.commit(self.id, *cursors)

    def reset(self):
        """Closes the connection with a TCP reset, where `close` sends a FIN."""
        with socket.socket(fileno=socket.dup(self.response.raw.fileno())) as same:
            same.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self):
        with suppress(OSError, RuntimeError, ValueError):  # it has ended by itself
            self.response.raw.shutdown()
        self._reader.join()
        self.response.close()

    def _ends_within(self, seconds):
        self._reader.join(seconds)
        return not self._reader.is_alive()

    def _queued(self):
        lines = [self._lines.get() for _ in range(self._lines.qsize())]
        return [line for line in lines if line is not None]

    def _read(self):
        unfinished = b""
        with suppress(urllib3.exceptions.HTTPError):
            # `stream()` would wait for the end of a chunk, which Nakadi sends with the next one.
            while chunk := self.response.raw.read1(65536, decode_content=True):
                *whole, unfinished = (unfinished + chunk).split(b"\n")
                for raw in whole:
                    self._lines.put(Line(raw + b"\n"))
            self._ended_cleanly = not unfinished
        self.ended = time.monotonic()
        self._lines.put(None)
