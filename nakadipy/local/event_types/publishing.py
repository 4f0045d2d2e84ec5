"""Takes a published batch through Nakadi's steps, up to the write: all of it passes, or none."""

import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from nakadipy.local.event_types import partitioning
from nakadipy.local.event_types.event_type import EventType, Rules
from nakadipy.local.json_text import MAX_EVENT_BYTES, minify, replace_member, split_batch
from nakadipy.local.problems import ProblemError

_UNPARSABLE = "Error occurred when parsing event(s). "
_TAG = "consumer_subscription_id"


@dataclass
class Item:
    """One event of a published batch, with the step of publishing that it has reached."""

    text: str
    event: dict[str, Any]
    step: str = "none"
    partition: str | None = None
    stored: bytes = b""
    """The enriched event, as it is to be stored and streamed."""

    @property
    def metadata(self) -> dict[str, Any]:
        metadata = self.event.get("metadata")
        return metadata if isinstance(metadata, dict) else {}

    def report(self, status: str, detail: str = "") -> dict[str, Any]:
        eid = self.metadata.get("eid")
        return {
            "publishing_status": status,
            "step": self.step,
            "detail": detail,
            "eid": eid if isinstance(eid, str) else "",
            "partition": self.partition,
        }


def prepare(
    event_type: EventType, body: bytes, *, flow_id: str, now: str, partition: str | None = None
) -> list[Item]:
    """Validate, partition and enrich every event of a batch, or refuse the whole batch.

    `partition` overrides the event type's strategy, which only a test has reason to do.
    """
    rules = event_type.rules
    items = _items_in(body)
    try:
        run_step("validating", items, lambda item: _validate(rules, item))
        run_step(
            "partitioning",
            items,
            lambda item: _choose_partition(rules, event_type.logs, partition, item),
        )
        for item in items:
            item.stored = _enriched(rules, item, flow_id, now).encode()
            item.step = "publishing"
    except ValueError as error:
        raise ProblemError(400, f"{_UNPARSABLE}{error}") from None
    return items


def prepare_tombstones(event_type: EventType, body: bytes) -> list[Item]:
    """Partition the events of a batch that is to be deleted. No schema applies to them."""
    rules = event_type.rules
    items = _items_in(body)
    if rules.definition["cleanup_policy"] == "delete":
        reports = [item.report("aborted") for item in items]
        raise ProblemError(422, "Only a compacted event type takes tombstones", reports)
    for item in items:
        if not isinstance(item.metadata.get("partition_compaction_key"), str):
            missing = "partition_compaction_key" if "metadata" in item.event else "metadata"
            raise ProblemError(400, f'{_UNPARSABLE}JSONObject["{missing}"] not found.')
    run_step(
        "partitioning", items, lambda item: _choose_partition(rules, event_type.logs, None, item)
    )
    return items


def reader_in(header: str | None) -> str | None:
    """Return the one subscription that an `X-Consumer-Tag` header lets see the batch, if any."""
    if header is None:
        return None
    if not header.strip():
        raise ProblemError(422, "X-CONSUMER-TAG: is empty!")
    readers = [_tag_value(entry) for entry in "".join(header.split()).split(",")]
    if len(readers) > 1:
        raise ProblemError(422, f"duplicate header tag: {_TAG.upper()}")
    return readers[0]


def _items_in(body: bytes) -> list[Item]:
    try:
        return [Item(text, event) for text, event in split_batch(body.decode(errors="replace"))]
    except ValueError as error:
        raise ProblemError(400, f"{_UNPARSABLE}{error}") from None


def _tag_value(entry: str) -> str:
    name, _, value = entry.partition("=")
    if not value or "=" in value:
        raise ProblemError(422, "header tag parameter is imbalanced, expected: 2 but provided 1")
    if name.lower() != _TAG:
        raise ProblemError(422, f"invalid header tag: {name}")
    try:
        uuid.UUID(value)
    except ValueError:
        raise ProblemError(422, f"header tag value: {value} is not an UUID") from None
    return value


def run_step(
    name: str, items: list[Item], step: Callable[[Item], str | None], *, status: int = 422
) -> None:
    """Take each item through a step, and refuse the batch at the first fault that it returns."""
    for item in items:
        item.step = name
        if failure := step(item):
            reports = [
                other.report("failed", failure) if other is item else other.report("aborted")
                for other in items
            ]
            raise ProblemError(status, failure, reports)


def _validate(rules: Rules, item: Item) -> str | None:
    if rules.definition["category"] != "undefined" and not isinstance(
        item.metadata.get("eid"), str
    ):
        missing = "eid" if "metadata" in item.event else "metadata"
        raise ValueError(f'JSONObject["{missing}"] not found.')
    if fault := rules.fault_in(item.event):
        return fault
    if (size := len(item.text.encode())) > MAX_EVENT_BYTES:
        return f"Event too large: {size} bytes, max size is {MAX_EVENT_BYTES} bytes"
    return None


def _choose_partition(
    rules: Rules, ids: Collection[str], forced: str | None, item: Item
) -> str | None:
    try:
        item.partition = forced or partitioning.choose(rules.definition, ids, item.event)
    except partitioning.NoPartitionError as error:
        return str(error)
    return None


def _enriched(rules: Rules, item: Item, flow_id: str, now: str) -> str:
    definition = rules.definition
    text = minify(item.text)
    if definition["category"] == "undefined":
        return text
    added = {
        "received_at": now,
        "event_type": definition["name"],
        "partition": item.partition,
        "version": rules.json_version,
        "published_by": "unauthenticated",
        "flow_id": item.metadata.get("flow_id") or flow_id,
    }
    return replace_member(text, "metadata", item.metadata | added)
