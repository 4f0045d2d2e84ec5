"""Which file feeds which topic, and how its events become records."""

import heapq
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from nakadipy.cli.output import counted
from nakadipy.errors import EventFileError, SettingsError
from nakadipy.kafka.messages import Headers, as_headers
from nakadipy.local.files.event_files import EventFile
from nakadipy.streams import Json, Serde
from nakadipy.streams.checks import is_name, unknown
from nakadipy.streams.endpoints import SourceEndpoint
from nakadipy.streams.runtime.inputs import as_millis
from nakadipy.streams.runtime.plan import Plan, Source
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.serdes.contextual import InTopic, carrying
from nakadipy.streams.serdes.naming import BYTES, STRING
from nakadipy.streams.serdes.schemas import SchemaSerde
from nakadipy.support import clock
from nakadipy.support.text import printable

_TIME_FIELD = "metadata.occurred_at"
_STANDARD_INPUT = "-"


class InputRecord(NamedTuple):
    """A record for an input topic, with the feed and the line of its file that it came from."""

    feed: "TopicFeed"
    line: int
    key: bytes | None
    value: bytes | None
    timestamp_ms: int | None
    headers: Headers = ()


@dataclass
class TopicFeed:
    """One file that feeds an input topic, and the fields that give each record's key and value.

    A file with `is_fed_first` is read whole before the others, as a table is loaded before a join.
    """

    topic: str
    path: str
    source: Source
    is_fed_first: bool
    key_field: str | None
    value_field: str | None
    _count: int = 0
    _lacking: Counter[str] = field(default_factory=Counter)

    def open(self) -> EventFile:
        if self.path == _STANDARD_INPUT:
            return EventFile.standard_input()
        return EventFile(Path(self.path))

    def location(self, line: int) -> str:
        return f"{self._name}, line {line}"

    def records(self, file: EventFile) -> Iterator[InputRecord]:
        for line, raw in file:
            self._count += 1
            try:
                record = self._record(line, raw)
            except ValueError as error:
                raise EventFileError(f"{self.location(line)}: {error}") from None
            yield record

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each thing in the file that may have spoilt the results."""
        if not self._count:
            yield f"{self._name} holds no events"
        for name, count in self._lacking.items():
            lack = f"{name} is missing from {count:,} of {counted(self._count, 'event')}"
            if name in (self.key_field, self.value_field):
                yield f"{lack} in {self._name}, and was taken as null"
            elif count < self._count:
                yield f"{lack} in {self._name}; their time is now, which makes older events late"

    @property
    def _name(self) -> str:
        return "standard input" if self.path == _STANDARD_INPUT else self.path

    def _record(self, line: int, raw: bytes) -> InputRecord:
        event = json.loads(raw)
        with carrying((), self.topic) as headers:
            key, value = self._key(event), self._value(event, raw)
        if (endpoint := self.source.endpoint) is None:
            return InputRecord(
                self, line, key, value, self._timestamp_ms(event), as_headers(headers)
            )
        made = endpoint.as_message(raw, clock.now_ms())
        key = key if self.key_field else made.key
        return InputRecord(self, line, key, value, made.timestamp_ms, made.headers)

    def _key(self, event: Any) -> bytes | None:
        if self.key_field is None:
            return None
        return _encoded(self._field(event, self.key_field), self.source.key_serde, "key")

    def _value(self, event: Any, raw: bytes) -> bytes | None:
        serde = self.source.value_serde
        if self.value_field is not None:
            return _encoded(self._field(event, self.value_field), serde, "value")
        if isinstance(serde, Json) or serde in (STRING, BYTES):
            return raw
        return _encoded(event, serde, "value")

    def _timestamp_ms(self, event: Any) -> int | None:
        if self.source.timestamp is not None:
            return None
        if (given := self._field(event, _TIME_FIELD)) is None:
            return None
        # Only text: a number could be seconds as well as milliseconds.
        with suppress(TypeError, ValueError):
            if isinstance(given, str) and (time_ms := as_millis(given.strip())) >= 0:
                return time_ms
        raise ValueError(
            f"{_TIME_FIELD} is {printable(json.dumps(given), 40)}; write a time since 1970 with "
            "its zone, such as 2013-01-01T10:15:00Z, or give the source a timestamp function"
        )

    def _field(self, event: Any, path: str) -> Any:
        try:
            for name in path.split("."):
                event = event[name]
        except (KeyError, TypeError):
            self._lacking[path] += 1
            return None
        return event


def _encoded(value: Any, serde: Serde, role: str) -> bytes | None:
    if value is None:
        return None
    if serde in (STRING, BYTES):
        return (value if isinstance(value, str) else _as_json(value)).encode()
    try:
        if role == "key" and isinstance(serde, Json):  # in the bytes that its own type would have
            value = serde.deserialize(_as_json(value).encode())
        if isinstance(serde, InTopic) and isinstance(serde.serde, SchemaSerde):
            value = serde.serde._from_json(value)
        return serde.serialize(value)
    except Exception as error:
        raise ValueError(
            f"the source's {role}_serde cannot write this {type(value).__name__}: {error}. "
            f"Name a field that fits with --{role}"
        ) from None


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def in_order(opened: Sequence[tuple[TopicFeed, EventFile]]) -> Iterator[InputRecord]:
    """Yield the records of all files: those of tables first, then those of streams by time.

    Reading one stream's file after another would make the second one's records late.
    """
    for feed, file in opened:
        if feed.is_fed_first:
            yield from feed.records(file)
    streams = [feed.records(file) for feed, file in opened if not feed.is_fed_first]
    yield from streams[0] if len(streams) == 1 else heapq.merge(*streams, key=_time_to_merge_by)


def _time_to_merge_by(record: InputRecord) -> int:
    source = record.feed.source
    if source.timestamp is None:
        return record.timestamp_ms or 0
    try:
        with carrying(record.headers, record.feed.topic):
            key = None if record.key is None else source.key_serde.deserialize(record.key)
            value = None if record.value is None else source.value_serde.deserialize(record.value)
        return as_millis(source.timestamp.as_callable()(key, value))
    except Exception:  # the task will meet this too, and has a policy for it
        return 0


def outside_topics(plan: Plan) -> list[str]:
    """Return the input topics that the topology does not write itself, or all if it writes all."""
    written = [sink.topic for part in plan.subtopologies for sink in part.sinks]
    return [topic for topic in plan.input_topics if topic not in written] or plan.input_topics


def choose_feeds(
    plan: Plan, files: Sequence[str], keys: Sequence[str], values: Sequence[str]
) -> list[TopicFeed]:
    """Make the feeds that the values of `--local`, `--key` and `--value` describe."""
    parts = (*plan.subtopologies, *plan.global_stores)
    sources = {topic: source for part in parts for topic, source in part.sources.items()}
    global_topics = {topic for part in plan.global_stores for topic in part.sources}
    key_fields, value_fields = _fields(plan, "--key", keys), _fields(plan, "--value", values)
    feeds, versioned = [], Flow(plan).versioned
    for text in files:
        topic, path = (None, text) if os.path.lexists(text) else _split(plan, "--local", text)
        topic = topic or _only_topic(plan)
        is_fed_first = sources[topic].feeds_table or topic in global_topics
        if topic in versioned:  # fed first, it would lose its history before any lookup
            is_fed_first = False
        key, value = (given.get(topic, given.get(None)) for given in (key_fields, value_fields))
        source, endpoint = sources[topic], plan.endpoints.get(topic)
        if isinstance(endpoint, SourceEndpoint):  # the plan's knows whether it feeds a table
            source = replace(source, endpoint=endpoint)
        feeds.append(TopicFeed(topic, path, source, is_fed_first, key, value))
    if sum(feed.path == _STANDARD_INPUT for feed in feeds) > 1:
        raise SettingsError(["only one --local can be standard input"])
    return sorted(feeds, key=lambda feed: feed.topic not in versioned)  # they win ties in time


def _only_topic(plan: Plan) -> str:
    if len(topics := outside_topics(plan)) > 1:
        each = " ".join(f"--local {topic}=FILE" for topic in topics)
        raise SettingsError([f"the topology reads several topics; say which is which: {each}"])
    return topics[0]


def _fields(plan: Plan, option: str, texts: Sequence[str]) -> dict[str | None, str]:
    """Return the field paths that an option gives, by topic. The key None covers other topics."""
    fields: dict[str | None, str] = {}
    for text in texts:
        topic, path = _split(plan, option, text)
        if not all(path.split(".")):
            raise SettingsError([f"{option} {text}: name a field, such as id or customer.id"])
        if fields.setdefault(topic, path) != path:
            raise SettingsError([f"{option} is given twice; write {option} TOPIC=FIELD for each"])
    return fields


def _split(plan: Plan, option: str, text: str) -> tuple[str | None, str]:
    topic, equals, rest = text.partition("=")
    if not (equals and is_name(topic)):
        return None, text
    if topic not in plan.input_topics:
        raise SettingsError(
            [f"{option} {text}: {unknown(topic, plan.input_topics, 'input topic')}"]
        )
    return topic, rest
