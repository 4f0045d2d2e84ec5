"""The schemas of one stream's Avro events, and the refusal of a class that would misread them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from nakadipy.connector.avro.misreading import Comparison, Misreading, may_misread
from nakadipy.connector.avro.schemas import is_avro
from nakadipy.connector.stream.decoding import DecodedEvents
from nakadipy.errors import (
    ClientError,
    ConnectionFailedError,
    ForbiddenError,
    RequestError,
    SettingsError,
    TokenError,
)
from nakadipy.resources import SchemaVersion
from nakadipy.support.typed_json import name_of

MARK = b', "metadata":{'
"""How Nakadi joins the metadata to an Avro event. It takes the blanks out of a JSON event."""


class _Origin(msgspec.Struct):
    event_type: str
    version: str


class _Event(msgspec.Struct):
    metadata: _Origin


_decode_event = msgspec.json.Decoder(_Event).decode


class StreamSchemas:
    """Reads each schema once, when an event of it needs that.

    Args:
        fetch: Tries once to read a schema, given the event type and the version.
        is_decoded: Whether the stream's events are decoded before a class reads them.
    """

    def __init__(self, fetch: Callable[[str, str], SchemaVersion], *, is_decoded: bool) -> None:
        self._fetch = fetch
        self._is_decoded = is_decoded
        self._schemas: dict[tuple[str, str], Mapping[str, Any] | None] = {}
        self._found: dict[tuple[Any, str, str], list[Misreading]] = {}

    def get(self, name: str, version: str) -> Mapping[str, Any] | None:
        """A version of an event type's schema, or None if that is not Avro."""
        if (name, version) not in self._schemas:
            try:
                schema = self._fetch(name, version).schema
            except (ForbiddenError, RequestError):
                raise
            except (ClientError, TokenError) as error:
                # No event is to blame. A new stream brings them again, and waits the outage out.
                raise ConnectionFailedError(f"an Avro event needs its schema: {error}") from None
            self._schemas[name, version] = schema if is_avro(schema) else None
        return self._schemas[name, version]

    def check(self, event_class: Any, event_type: str, events: Sequence[msgspec.Raw]) -> None:
        """Raise `SettingsError` if the class would misread one of a batch's events."""
        if not may_misread(event_class):
            return
        if self._is_decoded:  # which has read the schemas, and has taken the marks away
            for name, version in list(self._schemas):
                if name == event_type:
                    self._check(event_class, name, version, None)
            return
        ready: object = events
        if MARK not in (ready.line if type(ready) is DecodedEvents else b"".join(events)):
            return
        for event in map(bytes, events[:]):
            # What cannot be read here only looks like Avro, or will fail when it is decoded.
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if MARK in event:
                    origin = _decode_event(event).metadata
                    self._check(event_class, origin.event_type, origin.version, event)

    def _check(self, event_class: Any, name: str, version: str, streamed: bytes | None) -> None:
        if (found := self._found.get((event_class, name, version))) is None:
            found = []
            if schema := self.get(name, version):
                found = Comparison(schema).misreadings(event_class, is_decoded=self._is_decoded)
            self._found[event_class, name, version] = found
        if found and streamed is not None:
            event = msgspec.json.decode(streamed)
            found = [each for each in found if each.applies_to(event)]
        if found:
            subject = f"in version {version} of {name}, {name_of(event_class)} would misread"
            raise SettingsError(list(dict.fromkeys(f"{subject} {each}" for each in found)))
