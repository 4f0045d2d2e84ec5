"""The sinks that store dead letters: their protocol, a file and an event type."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol, runtime_checkable

from nakadipy.connector import PublishesEvents
from nakadipy.dead_letters.letter import DeadLetter, as_events
from nakadipy.errors import (
    DeadLetterError,
    ForbiddenError,
    NoEventTypeError,
    RequestError,
    ServerError,
)

_MAX_REQUEST_BYTES = 4_000_000


@runtime_checkable
class DeadLetterSink(Protocol):
    """The protocol of a store for dead letters. A function can take the place of `write`.

    The events' cursor is committed only after `write` has returned.
    """

    def write(self, letters: Sequence[DeadLetter]) -> object:
        """Store the letters, and return only once they are durable.

        The client makes one call at a time. After an exception it gives the same letters again.

        Raises:
            DeadLetterError: Raise this if another try cannot help. It ends the client.
        """


class DeadLetterFile:
    """A dead-letter sink that appends each letter to a file, as one line of JSON.

    Several processes can share the file, and it can be moved away at any time. It is created
    readable by its owner only.

    Args:
        path: The file. Its folder must exist.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()

    def write(self, letters: Sequence[DeadLetter]) -> None:
        """Append the letters, and return once they are on disk.

        Raises:
            OSError: The file cannot be written.
        """
        with self._locked() as file:
            size = file.seek(0, os.SEEK_END)
            # A process that was killed in mid-line must not spoil the next letter.
            file.seek(max(0, size - 1))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + b"".join(letter.to_json() + b"\n" for letter in letters))
            file.flush()
            os.fsync(file.fileno())
        if sys.platform != "win32":  # a new file's name is durable only once its folder is
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        # Private to the user: events may be confidential.
        with open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
            yield file


class DeadLetterEventType:
    """A dead-letter sink that publishes each letter to a Nakadi event type.

    A letter that is too large for one event is split into several, which replay joins again.

    Args:
        connector: The way to Nakadi, such as an `HttpConnector`.
        event_type: An existing event type of the category `undefined` or `business`, whose schema
            admits any object.
    """

    def __init__(self, connector: PublishesEvents, event_type: str) -> None:
        self._connector = connector
        self._event_type = event_type

    def write(self, letters: Sequence[DeadLetter]) -> None:
        """Try once to publish the letters, and return when Nakadi has stored them all.

        Raises:
            DeadLetterError: Nakadi refuses them for good, or they came from this same event type.
            ClientError: The request failed, and another try may succeed.
        """
        if any(
            letter.cursor and letter.cursor.event_type == self._event_type for letter in letters
        ):
            raise DeadLetterError(
                f"dead letters of {self._event_type} cannot go to that same event type, "
                "where they would fail again for ever; choose another"
            )
        request: list[bytes] = []
        size = 0
        for event in (event for letter in letters for event in as_events(letter)):
            if size + len(event) > _MAX_REQUEST_BYTES:
                self._publish(request)
                request, size = [], 0
            request.append(event)
            size += len(event)
        self._publish(request)

    def _publish(self, events: list[bytes]) -> None:
        failure = f"cannot write dead letters to {self._event_type}"
        try:
            results = self._connector.publish_once(self._event_type, events)
        except (NoEventTypeError, ForbiddenError, RequestError) as error:
            raise DeadLetterError(
                f"{failure}, which must exist and allow this application to publish",
                status=error.status,
                detail=error.detail,
                flow_id=error.flow_id,
            ) from None
        for result in sorted(results, key=lambda result: not result.is_rejected):
            detail = result.detail or result.status
            if result.is_rejected:
                raise DeadLetterError(f"{failure}, whose schema must admit them", detail=detail)
            if not result.is_submitted:
                raise ServerError(failure, detail=detail)
