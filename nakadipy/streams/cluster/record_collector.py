"""Takes what tasks write to Kafka."""

import socket
from collections.abc import Mapping

from nakadipy.kafka.errors import KafkaError, TransactionLostError
from nakadipy.kafka.messages import Headers, Message
from nakadipy.kafka.writer import RecordTooLargeError, Writer
from nakadipy.monitoring.health import State
from nakadipy.streams.cluster.context import InstanceContext

_PAUSE_SECS = 0.2


class KafkaRecordCollector:
    def __init__(self, link: InstanceContext) -> None:
        self._link = link
        self._names: dict[str, str] = {}
        self._is_plain = not (link.extensions.partition or link.extensions.on_produce)
        self.writer = self._new_writer()

    def start(self) -> None:
        """Settles whatever an earlier producer left open."""
        while True:
            try:
                return self.writer.start()
            except TransactionLostError as error:
                self._link.status.waiting(State.CONNECTING, str(error))
                self._link.status.stop.wait(_PAUSE_SECS)
                self._replace_writer()

    def start_over(self) -> None:
        self._replace_writer()
        self.start()

    def partition_count(self, topic: str) -> int:
        return self._link.topics.found[self._name_of(topic)].partitions

    def partition_for(self, topic: str, key: bytes) -> int:
        return self._link.partition_for(self._name_of(topic), key, self.partition_count(topic))

    def send(
        self,
        topic: str,
        partition: int | None,
        key: bytes | None,
        value: bytes | None,
        timestamp_ms: int,
        headers: Headers,
    ) -> None:
        name = self._names.get(topic) or self._name_of(topic)
        if not self._is_plain:
            if intercept := self._link.extensions.on_produce:
                known = -1 if partition is None else partition
                seen = intercept(Message(key, value, timestamp_ms, headers, name, known, -1))
                key, value, timestamp_ms, headers = (
                    seen.key,
                    seen.value,
                    seen.timestamp_ms,
                    seen.headers,
                )
            if partition is None and key is not None:
                partition = self.partition_for(topic, key)
        self.writer.send(name, partition, key, value, timestamp_ms, headers)

    def send_changes(
        self, topic: str, partition: int, changes: Mapping[bytes, bytes | None], timestamp_ms: int
    ) -> None:
        try:
            self.writer.send_all((self._name_of(topic), partition), changes, timestamp_ms)
        except RecordTooLargeError as error:  # no one record is at fault, or could be skipped
            raise KafkaError(f"cannot write a store's changelog: {error}") from None

    def _name_of(self, topic: str) -> str:
        link = self._link
        if (name := link.topics.in_kafka(topic)) not in link.topics.found:  # a computed one
            link.patiently(lambda: link.topics.prepare_output(link.admin, name))
        self._names[topic] = name
        return name

    def _replace_writer(self) -> None:
        self.writer.close()
        self.writer = self._new_writer()

    def _new_writer(self) -> Writer:
        link = self._link
        # The same after a restart, which then ends the open transaction without waiting for its
        # timeout. With the host's name, so that a copied folder does not make two fence each other.
        name = f"{link.application_id}-{link.instance_id}-{socket.gethostname()}"
        return Writer(
            link.clients,
            link.client_id,
            name if link.settings.is_exactly_once else None,
            self._on_wait,
            link.extensions.on_acknowledge,
        )

    def _on_wait(self, reason: str) -> None:
        status = self._link.status
        cause = f"; {status.trouble}" if status.trouble else ""
        status.waiting(State.COMMIT_FAILING, reason + cause)
