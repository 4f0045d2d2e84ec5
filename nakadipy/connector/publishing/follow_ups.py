"""Events that follow from a consumed one: their cause, and the eids that are derived from it.

A reader that drops duplicates loses an event if two different ones share an eid, and only sees one
twice if a repeat gets a new eid. So an eid is derived from all that can tell two follow-ups apart:
the cause, the subscription that consumed it, the target and the content. Their order alone would
not do, since a second attempt may skip what the first has done. It only numbers equal ones.

The derivation must never change, or what is repeated across an upgrade would not be recognised.
"""

import hashlib
import heapq
import threading
import uuid
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec

from nakadipy.events import EventInfo, Metadata

_NAMESPACE = uuid.UUID("6f1d0c3e-52b7-4c0a-9a44-8e5b7d21c9f3")
_DISTINGUISHING_METADATA = ("partition", "partition_compaction_key", "parent_eids")


@dataclass(slots=True)
class _Numbers:
    """The numbers of follow-ups that are equal in all else."""

    issued: int = 0
    returned: list[int] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    """One handler call can publish on several threads."""

    def take(self) -> int:
        with self.lock:
            if self.returned:
                return heapq.heappop(self.returned)
            self.issued += 1
            return self.issued

    def give_back(self, number: int) -> None:
        with self.lock:
            heapq.heappush(self.returned, number)


HandlerCall: TypeAlias = tuple[str, dict[bytes, _Numbers]]

HANDLER_CALL: ContextVar[HandlerCall | None] = ContextVar("nakadipy_handler_call", default=None)
"""Whoever calls a handler sets this to `(subscription_id, {})`, anew for each call."""


class FollowUps:
    """Marks the events of one call of `publish`, or of a helper, as caused by one event.

    Args:
        cause: An `EventInfo`, a `Metadata`, or a consumed event that has its metadata.
        target: The event type to which the follow-ups go, if that is known.

    Raises:
        ValueError: The cause has no eid.
    """

    def __init__(self, cause: object, target: str | None = None) -> None:
        metadata = cause if isinstance(cause, Metadata) else _member(cause, "metadata")
        eid = _member(metadata, "eid")
        if not eid or not isinstance(eid, str | uuid.UUID):
            raise ValueError(_why_no_cause(cause))
        self.cause_eid = str(eid)
        self._flow_id = _member(metadata, "flow_id")
        subscription_id, self._numbers = HANDLER_CALL.get() or ("", {})
        # An event that is published again keeps its eid, so that alone does not name the cause.
        source = _member(cause if isinstance(cause, EventInfo) else metadata, "event_type")
        self._origin = [self.cause_eid, source, subscription_id, target]
        self._issued: dict[str, tuple[_Numbers, int]] = {}

    def mark(self, metadata: dict[str, Any], payload: Mapping[str, msgspec.Raw]) -> None:
        """Add the parent to an event's metadata, and the flow id and the eid if it lacks them."""
        parents = metadata.get("parent_eids", [])
        if not isinstance(parents, list):
            raise ValueError("its parent_eids are not a list")
        if self.cause_eid not in parents:
            metadata["parent_eids"] = [self.cause_eid, *parents]
        if self._flow_id:
            metadata.setdefault("flow_id", self._flow_id)
        if "eid" not in metadata:
            metadata["eid"] = self._derive(metadata, payload)

    def give_back(self, eids: Iterable[str | None]) -> None:
        """These were not confirmed, so equal events that come next are their repeats."""
        for eid in eids:
            if eid in self._issued:
                numbers, number = self._issued.pop(eid)
                numbers.give_back(number)

    def _derive(self, metadata: dict[str, Any], payload: Mapping[str, msgspec.Raw]) -> str:
        marks = [metadata.get(name) for name in _DISTINGUISHING_METADATA]
        content = sorted((name, value) for name, value in payload.items() if name != "metadata")
        digest = hashlib.sha256(msgspec.json.encode([self._origin, marks, content])).digest()
        numbers = self._numbers.setdefault(digest, _Numbers())
        number = numbers.take()
        eid = str(uuid.uuid5(_NAMESPACE, f"{digest.hex()} {number}"))
        self._issued[eid] = numbers, number
        return eid


def _member(owner: object, name: str) -> Any:
    return owner.get(name) if isinstance(owner, Mapping) else getattr(owner, name, None)


def _why_no_cause(cause: object) -> str:
    if isinstance(cause, EventInfo):
        return (
            f"caused_by needs an event with metadata, and this one of {cause.event_type} has "
            "none, as the category undefined allows. Publish without caused_by, and choose an eid"
        )
    return (
        f"caused_by needs an event with metadata.eid, and this {type(cause).__name__} has none. "
        "Give the handler's EventInfo, or add the field `metadata: Metadata` to the event's class"
    )
