"""The compacted topic in which the bridges of a subscription store each partition's cursor."""

import threading
import time
from collections.abc import Callable

from nakadipy.bridge.to_kafka import protocol
from nakadipy.bridge.to_kafka.protocol import StoredCursor
from nakadipy.kafka.admin import Admin, TopicInfo
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError, TopicError
from nakadipy.kafka.messages import Message
from nakadipy.kafka.readers import LogReader
from nakadipy.kafka.writer import Writer
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.support import clock

_CLIENT_ID = "nakadipy-bridge-cursors"
_READ_SECS = 1.0
# Only closed segments are compacted, and each stream reads all that is left.
_SMALL_SEGMENTS = {"segment.bytes": str(4 * 1024 * 1024)}
_HOSTED_SEGMENTS = {"segment.bytes": str(50 * 1024 * 1024)}  # the least that some providers allow
_USERS_CHOICE = ("replication.factor", "min.insync.replicas", "segment.bytes", "segment.ms")


class CursorLog:
    """Reads and writes the cursor topic, from any thread. It connects when it is first read."""

    def __init__(self, clients: Clients, subscription_id: str) -> None:
        self.topic = protocol.cursor_topic(subscription_id)
        self._clients = clients
        self._lock = threading.Lock()
        self._values: dict[bytes | None, bytes | None] = {}
        self._position = 0
        self._admin: Admin | None = None
        self._reader: LogReader | None = None

    def prepare(self, admin: Admin) -> None:
        """Create the topic if it is missing, and refuse one that would lose cursors."""
        admin.warn_of_single_replicas({self.topic: self._ensure(admin)})
        if admin.configs([self.topic])[self.topic]["cleanup.policy"] != "compact":
            raise TopicError(
                f"topic {self.topic!r} would lose cursors; give it cleanup.policy=compact"
            )

    def read(self, key: PartitionKey) -> StoredCursor:
        """The partition's stored cursor, once every transaction that is open now has ended.

        Raises `KafkaUnavailableError` if that takes more than a second.
        """
        admin = self._admin = self._admin or Admin(self._clients, _CLIENT_ID)
        try:
            (end,) = admin.ends([(self.topic, 0)]).values()
        except KafkaUnavailableError:
            self._admin = None  # it would go on asking a leader that is gone
            raise
        deadline = time.monotonic() + _READ_SECS
        with self._lock:
            self._read_until(end, lambda: time.monotonic() >= deadline)
            return self.last_read(key)

    def last_read(self, key: PartitionKey) -> StoredCursor:
        return protocol.decoded(self._values.get(protocol.record_key(key)))

    def write(self, writer: Writer, key: PartitionKey, stored: StoredCursor) -> None:
        now_ms = clock.now_ms()
        writer.send(self.topic, 0, protocol.record_key(key), protocol.encoded(stored), now_ms, ())

    def close(self) -> None:
        with self._lock:
            if self._reader is not None:
                self._reader.close()
            self._admin = self._reader = None

    def _ensure(self, admin: Admin) -> TopicInfo:
        given = self._clients.settings.kafka_topic
        config = {name: given[name] for name in _USERS_CHOICE if name in given}
        config["cleanup.policy"] = "compact"
        try:
            return admin.ensure(self.topic, 1, _SMALL_SEGMENTS | config)
        except KafkaUnavailableError:
            raise
        except KafkaError:
            return admin.ensure(self.topic, 1, _HOSTED_SEGMENTS | config)

    def _read_until(self, end: int, is_late: Callable[[], bool]) -> None:
        while self._position < end:
            if self._reader is None:
                self._reader = LogReader(self._clients, _CLIENT_ID)
                self._reader.assign_from_start((self.topic, 0))
            items = self._reader.read(2000, 0.05)
            for item in items:
                if isinstance(item, Message):
                    self._values[item.key] = item.value
                    self._position = item.offset + 1
                else:
                    self._position = item.offset
            if self._reader.vanished:
                raise TopicError(f"topic {self.topic!r} was deleted while it was in use")
            if not items and self._position < end and is_late():
                raise KafkaUnavailableError(f"cannot read {self.topic!r} up to its end yet")
