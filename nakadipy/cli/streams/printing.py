"""Prints what a topology writes to its own output topics, as JSON Lines."""

import base64
import functools
import sys
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import msgspec
import pydantic

from nakadipy.cli.output import harmless_json
from nakadipy.kafka.messages import Message
from nakadipy.streams import SerdeError
from nakadipy.streams.runtime.plan import Plan
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.contextual import carrying


class Printer:
    """Collects the messages for output topics in `collect`, and prints them in `write`.

    `collect` is called within a step of the topology. If it printed there, a closed pipe would
    count as that step's failure, and the error policy might skip it. Without `prints`, the messages
    are only counted.
    """

    def __init__(self, plan: Plan, *, prints: bool) -> None:
        self.prints = prints
        self.counts: Counter[str] = Counter()
        self._waiting: list[Message] = []
        changelogs = (spec.changelog_topic for spec in plan.stores.values())
        self._internal = {*plan.internal_topics, *changelogs}
        self._serdes_of = functools.lru_cache(1024)(plan.serdes_of)

    def collect(self, message: Message) -> None:
        if message.topic not in self._internal:
            self._waiting.append(message)

    def drop_last(self) -> None:
        self._waiting.pop()

    def write(self) -> None:
        messages, self._waiting = self._waiting, []
        for message in messages:
            self.counts[message.topic] += 1
            if self.prints:
                sys.stdout.write(self._line(message) + "\n")

    def _line(self, message: Message) -> str:
        keys, values = self._serdes_of(message.topic)
        with carrying(message.headers):
            key, value = _shown(message.key, keys), _shown(message.value, values)
        fields = {
            "topic": message.topic,
            "key": key,
            "value": value,
            "timestamp_ms": message.timestamp_ms,
        }
        if message.headers:
            fields["headers"] = [(name, _readable(value)) for name, value in message.headers]
        return json_line(fields)


def json_line(fields: Mapping[str, Any]) -> str:
    return harmless_json(_encode(fields))


def _shown(data: bytes | None, serde: BoundSerde) -> msgspec.Raw:
    try:
        value = serde.load(data)
    except SerdeError:
        value = data
    return as_json(value)


def as_json(value: Any) -> msgspec.Raw:
    """A key or a value as JSON, or its `repr` if it has no such form."""
    try:
        return msgspec.Raw(_encode(_readable(value)))
    except (TypeError, ValueError, msgspec.EncodeError):  # such as a dict with tuples for keys
        return msgspec.Raw(_encode(repr(value)))


def _readable(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def _plain(value: object) -> object:
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    protobuf = sys.modules.get("google.protobuf.json_format")  # its serde has loaded it
    if protobuf is not None and hasattr(value, "ListFields"):
        return protobuf.MessageToDict(value, preserving_proto_field_name=True)
    return list(value) if isinstance(value, deque) else repr(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
