"""Takes a published batch through Nakadi's steps, up to the write: all of it passes, or none."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nakadipy.local.event_types import EventType
from nakadipy.local.json_text import MAX_EVENT_BYTES, dumps, minify, replace_member, split_array
from nakadipy.local.problems import ProblemError

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.IGNORECASE)
_UNPARSABLE = "Error occurred when parsing event(s). "


@dataclass
class _Item:
    text: str
    event: dict[str, Any]
    step: str = "none"
    partition: str | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        metadata = self.event.get("metadata")
        return metadata if isinstance(metadata, dict) else {}

    def report(self, failure: str | None) -> dict[str, Any]:
        return {
            "publishing_status": "aborted" if failure is None else "failed",
            "step": self.step,
            "detail": failure or "",
            "eid": self.metadata.get("eid", ""),
            "partition": self.partition,
        }


def prepare(
    event_type: EventType, body: bytes, *, flow_id: str, received_at: str
) -> list[tuple[str, bytes]]:
    """Each event's partition, and its bytes as they are to be streamed."""
    try:
        items = [_Item(text, event) for text, event in split_array(body.decode())]
    except ValueError as error:
        raise ProblemError(400, f"{_UNPARSABLE}{error}") from None
    if not all(isinstance(item.event, dict) for item in items):
        raise ProblemError(400, f"{_UNPARSABLE}Every event must be an object")
    _run_step("validating", items, lambda item: _validate(event_type, item))
    _run_step("partitioning", items, lambda item: _partition(event_type, item))
    return [
        (str(item.partition), _enriched(event_type, item, flow_id, received_at).encode())
        for item in items
    ]


def _run_step(name: str, items: list[_Item], step: Callable[[_Item], str | None]) -> None:
    for item in items:
        item.step = name
        if failure := step(item):
            reports = [other.report(failure if other is item else None) for other in items]
            raise ProblemError(422, failure, reports)


def _validate(event_type: EventType, item: _Item) -> str | None:
    if event_type.category != "undefined":
        eid, occurred_at = item.metadata.get("eid"), item.metadata.get("occurred_at")
        if not isinstance(eid, str):
            raise ProblemError(400, f"{_UNPARSABLE}metadata.eid is missing")
        if not _UUID.fullmatch(eid):
            return "#/metadata/eid: not a UUID"
        if not (isinstance(occurred_at, str) and _TIMESTAMP.fullmatch(occurred_at)):
            return "#/metadata/occurred_at: missing, or not a valid date-time"
    if (size := len(item.text.encode())) > MAX_EVENT_BYTES:
        return f"Event too large: {size} bytes, max size is {MAX_EVENT_BYTES} bytes"
    return None


def _partition(event_type: EventType, item: _Item) -> str | None:
    ids = sorted(event_type.logs)
    if event_type.strategy == "random":
        item.partition = random.choice(ids)
    elif event_type.strategy == "user_defined":
        if item.metadata.get("partition") not in ids:
            return "Failed to resolve partition. metadata.partition is not an existing partition"
        item.partition = item.metadata["partition"]
    else:
        root = "data." if event_type.category == "data" else ""
        try:
            keys = [_key_text(item.event, root + path) for path in event_type.key_fields]
        except (KeyError, TypeError):
            return f"Failed to resolve partition. An event needs {', '.join(event_type.key_fields)}"
        item.partition = ids[abs(_signed(sum(map(_java_hash, keys)))) % len(ids)]
    return None


def _key_text(event: Any, path: str) -> str:
    for name in path.split("."):
        event = event[name]
    return event if isinstance(event, str) else dumps(event)


def _java_hash(text: str) -> int:
    units = text.encode("utf-16-be", errors="surrogatepass")
    result = 0
    for high, low in zip(units[::2], units[1::2], strict=True):
        result = (31 * result + (high << 8 | low)) & 0xFFFFFFFF
    return result


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def _enriched(event_type: EventType, item: _Item, flow_id: str, received_at: str) -> str:
    text = minify(item.text)
    if event_type.category == "undefined":
        return text
    added = {
        "received_at": received_at,
        "event_type": event_type.name,
        "partition": item.partition,
        "version": "1.0.0",
        "published_by": "unauthenticated",
        "flow_id": item.metadata.get("flow_id") or flow_id,
    }
    return replace_member(text, "metadata", item.metadata | added)
