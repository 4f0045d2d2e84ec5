"""Nakadi's own dead-letter mode, which two annotations of a subscription turn on.

Nakadi cannot see a handler fail, so it counts a failure for every partition that has uncommitted
events when a stream ends. After `max_send_count` failures in a row it isolates the partition's next
batch: it sends those events one at a time, each after the commit of the one before. After as many
failures again it skips the event at which the partition stands, and commits it.
"""

import json
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from nakadipy.local.event_types.log import offset_text
from nakadipy.local.json_text import is_avro
from nakadipy.local.problems import ProblemError, invalid_field
from nakadipy.local.subscriptions.slots import Slot

QUEUE = "nakadi.dead.letter.queue"
REDRIVE = "nakadi.dead.letter.redrive"

_COUNT = "nakadi.zalando.org/subscription-max-event-send-count"
_POLICY = "nakadi.zalando.org/subscription-unprocessable-event-policy"
_POLICIES = ("SKIP_EVENT", "DEAD_LETTER_QUEUE")

# A letter must hold an event with metadata, so one of an `undefined` type may not fit.
_EVENT_WITH_METADATA = {
    "required": ["metadata"],
    "properties": {
        "metadata": {"type": "object", "required": ["event_type", "eid", "occurred_at"]}
    },
}
_LETTER = {
    "required": ["subscription_id", "event_type", "partition", "offset", "error", "event"],
    "properties": {"event": _EVENT_WITH_METADATA},
}
QUEUE_DEFINITION = {
    "name": QUEUE,
    "owning_application": "nakadi",
    "category": "business",
    "enrichment_strategies": ["metadata_enrichment"],
    "schema": {"type": "json_schema", "schema": json.dumps(_LETTER)},
}


@dataclass(frozen=True)
class DeadLetterMode:
    """A subscription's two annotations, and the rules that follow from them."""

    max_send_count: int
    keeps_letters: bool

    @classmethod
    def of(cls, definition: Mapping[str, Any]) -> Self | None:
        """Return the mode that a subscription's definition asks for, or refuse its annotations."""
        annotations = definition.get("annotations", {})
        count, policy = annotations.get(_COUNT), annotations.get(_POLICY)
        if count is None and policy is None:
            return None
        if complaint := _complaint(count, policy):
            raise invalid_field("annotations", complaint)
        return cls(int(count), policy == "DEAD_LETTER_QUEUE")

    def review(self, slot: Slot, batch_limit: int) -> None:
        """Begin or end the partition's isolation, if that is due."""
        if slot.isolated_through is None:
            if slot.failures >= self.max_send_count:
                slot.isolated_through, slot.failures = slot.settled + batch_limit, 0
        elif slot.settled >= slot.isolated_through:
            slot.forget_failures()

    def room_for(self, slot: Slot, room: int) -> int:
        """Return how many events the partition may send, given the room that the stream has."""
        if slot.isolated_through is None:
            return room
        return 0 if slot.outstanding or self.gives_up_on(slot) else 1

    def gives_up_on(self, slot: Slot) -> bool:
        """Say whether the partition's next event is to be skipped."""
        is_isolated = slot.isolated_through is not None and slot.settled < slot.isolated_through
        return is_isolated and slot.failures >= self.max_send_count


def tracking_note(slots: Iterable[Slot]) -> str | None:
    """Return the note that lists those of a stream's partitions that have failed, if any has."""
    entries = [
        f"{{{slot.log.event_type}:{slot.log.partition} failedCommitsCount={slot.failures} "
        f"lastDeadLetterOffset={_offset_or_null(slot.isolated_through)}}}"
        for slot in slots
        if slot.failures or slot.isolated_through is not None
    ]
    return f"Auto DLQ failed commits tracking: {', '.join(entries)}" if entries else None


def letter(slot: Slot, position: int, occurred_at: str) -> bytes:
    """Return the event that the queue gets for a skipped event."""
    message = f"Nakadi Auto DLQ: skipped due to failed commits count: {slot.failures}"
    fields = {
        "subscription_id": slot.subscription_id,
        "event_type": slot.log.event_type,
        "partition": slot.log.partition,
        "offset": offset_text(position),
        "error": {"message": message},
        "metadata": {"eid": str(uuid.uuid4()), "occurred_at": occurred_at},
    }
    [event] = slot.log.read([position])
    if is_avro(event):
        raise ProblemError(422, "Nakadi cannot make a dead letter of an Avro event")
    return b'%b,"event":%b}' % (json.dumps(fields).encode().removesuffix(b"}"), event)


def _offset_or_null(position: int | None) -> str:
    return "null" if position is None else offset_text(position)


def _complaint(count: str | None, policy: str | None) -> str | None:
    if count is not None:
        if not re.fullmatch(r"[-+]?[0-9]{1,9}", count):
            return f"{_COUNT} must be an integer"
        if not 2 <= int(count) <= 10:
            return f"{_COUNT} must be between 2 and 10"
        if policy is None:
            return f"{_POLICY} must be also set when setting {_COUNT}"
    if policy not in _POLICIES:
        return f"{_POLICY} must be one of: {', '.join(_POLICIES)}"
    return f"{_COUNT} must be also set when setting {_POLICY}" if count is None else None
