"""Gives the events of a test or a local run the metadata that Nakadi would have given them.

An event with a `metadata.eid` is one of the category `business` or `data`, and always gets the
rest. Any other may be of the category `undefined`, which Nakadi delivers unchanged. It gets
metadata only for a handler that asks for some.
"""

import inspect
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any, get_origin

import msgspec

from nakadipy.connector.publishing.envelopes import members_of, metadata_in
from nakadipy.handlers.annotations import takes_events, type_argument
from nakadipy.handlers.event_handler import EventHandler
from nakadipy.handlers.handler import Handler
from nakadipy.handlers.router import Router


def with_metadata(
    event: bytes,
    event_type: str,
    partition: str,
    *,
    is_asked_for: bool = False,
    now: datetime | None = None,
) -> bytes:
    """Return the event with the missing fields of its metadata filled in. Given ones stay.

    An event without an eid is changed only if its metadata `is_asked_for`.
    """
    try:
        members = members_of(event)
        given = {name: value for name, value in metadata_in(members).items() if value is not None}
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return event  # the test may be about just such an event
    if "eid" not in given and not is_asked_for:
        return event
    time = (now or datetime.now(UTC)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    eid = given.get("eid") or str(uuid.uuid4())
    usual = {
        "eid": eid,
        "occurred_at": time,
        "received_at": time,
        "event_type": event_type,
        "partition": partition,
        "version": "1.0.0",
        "published_by": "unauthenticated",
        "flow_id": uuid.uuid5(uuid.NAMESPACE_OID, str(eid)).hex,  # the same in every run
    }
    if usual.keys() <= given.keys():
        return event
    return msgspec.json.encode({**members, "metadata": usual | given})


def asks_for_metadata(handler: Any, event_class: Any) -> bool:
    """Say whether a handler, or a handler class, is likely to read its events' metadata.

    That is a router, an event handler, or a handler whose event class has the field `metadata`.
    """
    origin = get_origin(handler) or handler  # the class of an alias such as `Printer[Order]`
    is_class = isinstance(origin, type)
    kind = origin if is_class else type(handler)
    if issubclass(kind, Router | EventHandler):
        return True
    handle = getattr(handler, "handle", handler)
    if not (is_class or isinstance(handler, Handler)) and callable(handle) and takes_events(handle):
        return True
    # `type_argument` looks at an instance, which knows its generic class by this attribute.
    instance = SimpleNamespace(__orig_class__=handler) if is_class else handler
    model = event_class or type_argument(instance, Handler)
    bases = getattr(get_origin(model) or model, "__mro__", ())
    return any("metadata" in inspect.get_annotations(base) for base in bases)
