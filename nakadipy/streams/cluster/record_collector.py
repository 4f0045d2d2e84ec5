"""Sends what tasks write to Kafka."""

from collections.abc import Callable, Mapping

from nakadipy.kafka.errors import KafkaError, TransactionLostError
from nakadipy.kafka.extensions import Extensions
from nakadipy.kafka.messages import Headers, Message
from nakadipy.kafka.retries import QUICK_BACKOFF
from nakadipy.kafka.writer import BY_KEY, RecordTooLargeError, Writer
from nakadipy.monitoring.health import State
from nakadipy.service.retries import FailedAttempt, retry
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.code import Code
from nakadipy.streams.runtime.record_collector import Outgoing, partition_of

_SHOWN_BYTES = 200


class KafkaRecordCollector:
    """The `RecordCollector` of all tasks of an instance, and the owner of its producer.

    Tasks give it the plan's names for topics, which it turns into Kafka's.

    Args:
        open_writer: Makes a producer, given the function that hears of its waits.

    Attributes:
        writer: The present producer. Do not keep it, because it is replaced after a failure.
    """

    def __init__(
        self,
        open_writer: Callable[[Callable[[str], None]], Writer],
        extensions: Extensions,
        topics: Topics,
        admin: InstanceAdmin,
        status: Status,
    ) -> None:
        self._open_writer = open_writer
        self._extensions = extensions
        self._topics = topics
        self._admin = admin
        self._status = status
        self._names: dict[str, str] = {}
        self._is_plain = not (extensions.partition or extensions.on_produce)
        self.writer = open_writer(self._on_wait)

    def start(self) -> None:
        """Begin to write, which settles any transaction that an earlier producer left open."""

        def replace_writer(failed: FailedAttempt) -> None:
            self._status.waiting(State.CONNECTING, str(failed.error))
            self._replace_writer()

        retry(
            lambda: self.writer.start(),
            on=(TransactionLostError,),
            backoff=QUICK_BACKOFF,
            sleep=self._status.stop.wait,
            before_wait=replace_writer,
        )

    def start_over(self) -> None:
        """Give up all that is not committed, and begin again with a new producer."""
        self._replace_writer()
        self.start()

    def computed_topic(self, name: str) -> str:
        return self._topics.computed.resolve(name)

    def partition_count(self, topic: str) -> int:
        return self._topics.found[self._name_of(topic)].partitions

    def partition_for(self, topic: str, key: bytes) -> int:
        name = self._names.get(topic) or self._name_of(topic)
        partitions = self._topics.found[name].partitions
        if self._is_plain:
            return partition_of(key, partitions)
        return choose_partition(self._extensions, name, key, partitions)

    def write_send(self, code: Code, topic: str, record: Outgoing) -> None:
        """Goes straight to the producer, which is replaced only once the tasks have been dropped.

        This spells out the quick path of `Writer.send`. A `produce` that raises has queued nothing.
        """
        in_full = record.sent(code, self, code.name_of("topic", topic))
        if not self._is_plain or (name := self._topics.in_kafka(topic)) not in self._topics.found:
            code.add(in_full)
            return
        writer = code.name_of("writer", self.writer)
        partition, key, value, time_ms, headers = record
        if partition is not None:
            partition = f"{BY_KEY} if {partition} is None else {partition}"
        code.add(f"""
            if {writer}.has_unawaited_output:
                try:
                    {writer}.producer.produce(
                        {code.name_of("topic", name)}, {value}, {key}, {partition or BY_KEY},
                        {writer}.report, None, {time_ms} or 1, [*{headers}] if {headers} else None,
                    )
                except Exception:
                    {in_full}
            else:
                {in_full}
        """)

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
            if intercept := self._extensions.on_produce:
                known = -1 if partition is None else partition
                seen = intercept(Message(key, value, timestamp_ms, headers, name, known, -1))
                key, value = seen.key, seen.value
                timestamp_ms, headers = seen.timestamp_ms, seen.headers
            if partition is None and key is not None:
                partition = self.partition_for(topic, key)
        self.writer.send(name, partition, key, value, timestamp_ms, headers)

    def send_changes(
        self, topic: str, partition: int, changes: Mapping[bytes, bytes | None], timestamp_ms: int
    ) -> None:
        try:
            self.writer.send_all((self._name_of(topic), partition), changes, timestamp_ms)
        except RecordTooLargeError as error:  # no one record is at fault, or could be skipped
            key, value = max(changes.items(), key=lambda it: len(it[0]) + len(it[1] or b""))
            raise KafkaError(
                f"cannot write a store's changelog: the entry with the key {key[:_SHOWN_BYTES]!r} "
                f"in partition {partition} has {len(value or b''):,} bytes, and {error}"
            ) from None

    def close(self) -> None:
        self.writer.close()

    def _name_of(self, topic: str) -> str:
        """Kafka's name for a topic. One whose name a step has computed is created at first use."""
        name = self._topics.in_kafka(topic)
        if name not in self._topics.found:
            self._admin.retry(lambda: self._topics.prepare_output(self._admin.current, name))
        self._names[topic] = name
        return name

    def _replace_writer(self) -> None:
        self.writer.close()
        self.writer = self._open_writer(self._on_wait)

    def _on_wait(self, reason: str) -> None:
        outage = self._status.outage
        self._status.waiting(State.COMMIT_FAILING, f"{reason}; {outage}" if outage else reason)


def choose_partition(extensions: Extensions, topic: str, key: bytes, partitions: int) -> int:
    """The partition of a key: by the user's partitioner, or else as Java's producer chooses."""
    choose = extensions.partition
    return choose(topic, key, partitions) if choose else partition_of(key, partitions)
