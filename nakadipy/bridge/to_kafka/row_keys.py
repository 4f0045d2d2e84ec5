"""Which key the events of a compacted event type get where each key keeps only one row.

That is so in a table and in a compacted topic, and there it must be the compaction key. But the
topic may already hold records under the partition key, by which it may also be joined. Changing
the key would leave each of those rows beside its successor for good. So such a topic keeps its key
for as long as the two keys are seen to match one to one, and is refused once they do not.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.conversion import event_of
from nakadipy.bridge.to_kafka.keys import COMPACTION_KEY, KeyRule, NoKeyError, path_text
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError, TopicError
from nakadipy.kafka.messages import Message, TopicPartition
from nakadipy.kafka.readers import LogReader

_CLIENT_ID = "nakadipy-bridge-keys"
_SAMPLE_OFFSETS = 1000
"""How much is read at each end of each partition."""
_SILENCE_SECS = 5.0
_MOST_WATCHED_KEYS = 100_000


@dataclass(frozen=True)
class RowTopic:
    """A topic whose records are rows, and the event type that fills it."""

    name: str
    partitions: int
    event_type: str
    partition_key: KeyRule
    subscription_id: str
    feeds_table: bool

    @property
    def how_to_rebuild(self) -> str:
        reset = ", and then `nakadipy streams reset`" if self.feeds_table else ""
        return (
            f"stop all instances, delete the topic, and run `nakadipy bridge replay --to begin` "
            f"for subscription {self.subscription_id}{reset}"
        )

    @property
    def how_to_keep(self) -> str:
        return f"give key={[path_text(path) for path in self.partition_key.paths]}"

    def refusal(self, fault: str) -> TopicError:
        rows = f"the table of {self.event_type}" if self.feeds_table else "the compacted topic"
        return TopicError(
            f"topic {self.name!r} is keyed by the partition key of {self.event_type}, {fault}, so "
            f"{rows} has wrong rows. To key it by the compaction key, {self.how_to_rebuild}. If "
            f"one row for each partition key is what you want, {self.how_to_keep}"
        )


@dataclass(frozen=True, kw_only=True)
class _WatchedKey(KeyRule):
    """The partition key, for as long as it tells rows apart as the compaction key does."""

    topic: RowTopic
    _row_of: dict[bytes | None, bytes | None] = field(default_factory=dict)
    _key_of: dict[bytes | None, bytes | None] = field(default_factory=dict)

    @property
    def needs_whole_event(self) -> bool:
        return True

    def key_of(self, event: Any) -> bytes | None:
        key = self.topic.partition_key.key_of(event)
        with suppress(NoKeyError):
            self.watch(key, COMPACTION_KEY.key_of(event))
        return key

    def watch(self, key: bytes | None, row: bytes | None) -> None:
        if len(self._row_of) >= _MOST_WATCHED_KEYS:
            self._row_of.clear()
            self._key_of.clear()
        if self._row_of.setdefault(key, row) != row or self._key_of.setdefault(row, key) != key:
            raise self.topic.refusal("which does not match its compaction key one to one")


def row_key_rule(bridge: BridgeContext, admin: Admin, topic: RowTopic) -> KeyRule:
    """The compaction key, unless the topic holds records under the partition key.

    Raises:
        TopicError: The topic's rows are wrong already.
    """
    watched, advice = _WatchedKey(topic=topic), f"to say that this is meant, {topic.how_to_keep}"
    try:
        sample = list(_keys_in(bridge.clients, admin, topic))
    except KafkaUnavailableError:
        raise
    except KafkaError as error:  # a bridge need not be allowed to read what it writes
        bridge.log.warning(
            f"{topic.name} is keyed by the partition key, since its records could not be checked",
            error=str(error),
            advice=f"{advice}, or for a new topic key='metadata.partition_compaction_key'",
        )
        return watched
    # Only an event whose two keys differ shows which of them its record was given.
    telling = [(found, key, row) for found, key, row in sample if key != row]
    if not any(found == key for found, key, _ in telling):
        return COMPACTION_KEY
    if any(found == row for found, _, row in telling):
        raise topic.refusal("and in part by its compaction key")
    for _, key, row in sample:
        watched.watch(key, row)
    bridge.log.warning(
        f"{topic.name} stays keyed by the partition key, and may lack rows of {topic.event_type}",
        advice=f"to key it by the compaction key, {topic.how_to_rebuild}; {advice}",
    )
    return watched


def _keys_in(
    clients: Clients, admin: Admin, topic: RowTopic
) -> Iterator[tuple[bytes | None, bytes | None, bytes | None]]:
    """The key, the partition key and the compaction key of the oldest and the newest records."""
    partitions = [(topic.name, number) for number in range(topic.partitions)]
    starts, ends = admin.starts(partitions), admin.ends(partitions)
    newest = {tp: end - _SAMPLE_OFFSETS for tp, end in ends.items()}
    with closing(LogReader(clients, _CLIENT_ID)) as reader:
        # An empty topic is read too, so that a bridge that may not read always chooses alike.
        for offsets in (starts, {tp: at for tp, at in newest.items() if at > starts[tp]}):
            for message in _read(reader, offsets):
                with suppress(NoKeyError):
                    if (event := event_of(message, topic.event_type)) is not None:
                        keys = topic.partition_key.key_of(event), COMPACTION_KEY.key_of(event)
                        yield message.key, *keys


def _read(reader: LogReader, offsets: Mapping[TopicPartition, int]) -> Iterator[Message]:
    reader.assign(offsets)
    left, heard_at = dict.fromkeys(offsets, _SAMPLE_OFFSETS), time.monotonic()
    while left:
        if items := reader.read(_SAMPLE_OFFSETS, 0.1):
            heard_at = time.monotonic()
        elif reader.vanished or time.monotonic() - heard_at > _SILENCE_SECS:
            raise KafkaUnavailableError(f"cannot read the keys of {min(left)[0]!r} yet")
        for item in items:
            if (tp := (item.topic, item.partition)) not in left:
                continue
            left[tp] -= 1
            if isinstance(item, Message):
                yield item
            if not (left[tp] and isinstance(item, Message)):
                del left[tp]
                reader.unassign([tp])
