"""Writes records, and commits them together with the offsets that they came from."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError as Code
from confluent_kafka import KafkaException, Producer

from nakadipy.kafka.clients import SOCKET_TIMEOUT_MS, Clients, is_final, unmasked
from nakadipy.kafka.errors import KafkaError, ProducerStalledError, TransactionLostError
from nakadipy.kafka.messages import Headers, Message, TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader
from nakadipy.service.abandonable import AbandonableCall
from nakadipy.service.retries import Backoff, FailedAttempt, retry

T = TypeVar("T")

BY_KEY = -1
Row = tuple[int, bytes | None, bytes | None, int, list[tuple[str, str | bytes | None]]]
"""A partition or `BY_KEY`, key, value, timestamp and headers."""

_STEP_SECS = 1.0
_STANDSTILL_SECS = 3.0
_ABORT_SECS = 2.0
_STALLED_ABORT_SECS = 0.3  # it is unlikely to succeed, and the next writer's start aborts too
# Each try has already waited in librdkafka, and a longer pause would only delay the commit.
_BACKOFF = Backoff(first=0.005, cap=0.05)
_AFTERMATH = (Code._STATE, Code._FATAL, Code._PURGE_QUEUE, Code._PURGE_INFLIGHT)


class RecordTooLargeError(ValueError):
    """One record is too large for its topic or for the producer.

    It is not a `KafkaError`, because only that record is at fault, and a policy may skip it.

    Attributes:
        spoils_transaction: Whether the broker refused it, which fails the open transaction too.
    """

    def __init__(self, message: str, *, spoils_transaction: bool = False) -> None:
        super().__init__(message)
        self.spoils_transaction = spoils_transaction


class Writer:
    """A producer, for one thread. After a `TransactionLostError`, close it and make another.

    Args:
        transactional_id: With None, a commit waits for the records and then sends the offsets.
        on_wait: Gets the reason about every second while a call takes long, and may raise to end
            the wait.
        on_acknowledge: Gets each record with the broker's answer, which is None or an error.
        defaults: Producer properties that the user's settings outrank.

    Attributes:
        has_written: Whether anything has been sent since the last commit.
        has_unawaited_output: Whether `send` has queued records that nobody has waited for yet.
            While it has, a caller may spare that call and use `producer` and `report` as it does.
    """

    def __init__(
        self,
        clients: Clients,
        client_id: str,
        transactional_id: str | None,
        on_wait: Callable[[str], None],
        on_acknowledge: Callable[[Message, str | None], None] | None = None,
        defaults: Mapping[str, str] | None = None,
    ) -> None:
        own, defaults = {"client.id": client_id}, dict(defaults or {})
        timeout = clients.settings.transaction_timeout_ms(
            defaults.pop("transaction.timeout.ms", None)
        )
        if transactional_id is not None:
            own |= {"transactional.id": transactional_id, "transaction.timeout.ms": timeout}
        # librdkafka keeps it below a transaction's timeout, and refuses one that is set above.
        if transactional_id is None or (timeout.isdecimal() and int(timeout) > SOCKET_TIMEOUT_MS):
            defaults["socket.timeout.ms"] = str(SOCKET_TIMEOUT_MS)
        self.has_written = False
        self.has_unawaited_output = False
        self._clients = clients
        self._is_transactional = transactional_id is not None
        self._on_wait = on_wait
        self._on_acknowledge = on_acknowledge
        self._failure: tuple[str, Any] | None = None
        self._abort_secs = _ABORT_SECS
        self._ends: dict[TopicPartition, int] = {}
        self.producer: Any = clients.create(Producer, "producer", own, defaults)
        self._timeout_ms = timeout
        # A transaction fails by itself if one of its records does, so it needs no reports.
        self.report = self._on_delivery if on_acknowledge or not self._is_transactional else None

    def start(self) -> None:
        """Fence any earlier writer with this transactional id, and settle its transaction."""
        if self._is_transactional:
            self._until_answered(
                "begin transactions", lambda: self.producer.init_transactions(_STEP_SECS)
            )

    def send(
        self,
        topic: str,
        partition: int | None,
        key: bytes | None,
        value: bytes | None,
        timestamp_ms: int,
        headers: Headers,
    ) -> None:
        """Queue a record. Without a partition, it goes where its key belongs."""
        number = BY_KEY if partition is None else partition
        # To librdkafka, the time 0 means now, which would close every window downstream.
        time_ms, listed = timestamp_ms or 1, list(headers) if headers else None
        if self.has_unawaited_output:
            try:
                self.producer.produce(topic, value, key, number, self.report, None, time_ms, listed)
                return
            except (BufferError, KafkaException):
                pass  # nothing was queued, and `_produce` will meet the same error and handle it
        self._produce(topic, value, key, number, self.report, None, time_ms, listed)
        self.has_unawaited_output = True

    def send_rows(self, topic: str, rows: Iterable[Row]) -> None:
        """Queue many records for one topic, at less cost for each than `send`."""
        if not self.has_written:
            self._begin()
        produce, report = self.producer.produce, self.report
        for number, key, value, time_ms, headers in rows:
            try:
                produce(topic, value, key, number, report, None, time_ms or 1, headers)
            except (BufferError, KafkaException):
                self._produce(topic, value, key, number, report, None, time_ms or 1, headers)

    def send_alone(self, topic: str, row: Row) -> None:
        """Send a record and wait for the answer, to learn whether this very one is too large."""
        self._await_acknowledgements()
        usual, self.report = self.report, self._on_delivery
        try:
            self.send_rows(topic, [row])
        finally:
            self.report = usual
        self._await_acknowledgements(may_be_too_large=True)

    def send_all(
        self,
        tp: TopicPartition,
        entries: Mapping[bytes, bytes | None],
        timestamp_ms: int,
        headers: Headers = (),
    ) -> None:
        """Queue changelog entries for one partition. `commit` returns the offset after them."""
        topic, partition = tp
        # A step deletes what it has emitted. If only the deletion arrived, a crash would lose that.
        if self.has_unawaited_output and not self._is_transactional and None in entries.values():
            self._await_acknowledgements()
            self.has_unawaited_output = False
        # Only the last entry's offset is needed. Without a transaction, every failure is too.
        usual_report = None if self._is_transactional else self._note_end
        last, listed = len(entries), list(headers) or None
        if entries and not self.has_written:
            self._begin()
        produce = self.producer.produce
        for number, (key, value) in enumerate(entries.items(), 1):
            report = self._note_end if number == last else usual_report
            try:
                produce(topic, value, key, partition, report, None, timestamp_ms, listed)
            except (BufferError, KafkaException):
                self._produce(topic, value, key, partition, report, None, timestamp_ms, listed)

    def serve_reports(self) -> None:
        """Take in the broker's answers so far, without waiting."""
        self._serve(self.producer.poll, 0)

    def commit(
        self,
        offsets: Mapping[TopicPartition, Committed] | None = None,
        reader: GroupReader | None = None,
    ) -> dict[TopicPartition, int]:
        """Commit what was sent, together with these offsets of the reader's group.

        Returns:
            The next offset of each partition that `send_all` has written to.

        Raises:
            TransactionLostError: The commit failed, or its outcome is unknown.
        """
        if self._is_transactional and not self.has_written:
            self._begin()
        began = time.monotonic()
        self._await_acknowledgements()
        if self._is_transactional:
            if offsets and reader:
                self._send_offsets(offsets, reader, began)
            self._until_answered("commit", lambda: self.producer.commit_transaction(_STEP_SECS))
        elif offsets and reader:
            reader.commit(offsets, self._on_wait)
        self.has_written = self.has_unawaited_output = False
        ends, self._ends = self._ends, {}
        return ends

    def close(self) -> None:
        """Give up what is not committed, and free the producer."""
        with suppress(KafkaException):
            self.producer.purge(in_queue=True, in_flight=True, blocking=False)
            if self._is_transactional and self.has_written:  # or readers wait for its timeout
                _served(self.producer.abort_transaction, self._abort_secs)
        with suppress(KafkaException):
            _served(self.producer.flush, 0)
        self.producer = self.report = None  # its threads end when it is freed

    def _produce(self, topic: str, *message: Any) -> None:
        """Queue a record by the slow path, which waits for room and explains a refusal."""
        if not self.has_written:
            self._begin()
        while True:
            try:
                self.producer.produce(topic, *message)
                return
            except BufferError:
                if not self._serve(self.producer.poll, _STEP_SECS):
                    self._on_wait("Kafka takes no records, and the producer's queue is full")
            except KafkaException as raised:
                error = raised.args[0]
                if error.code() == Code.MSG_SIZE_TOO_LARGE:
                    raise RecordTooLargeError(
                        f"a record for topic {topic!r} is too large; raise "
                        "NAKADION_KAFKA_MESSAGE_MAX_BYTES and the topic's max.message.bytes"
                    ) from None
                raise self._lost(f"write to {topic!r}", self._cause_of(error)) from None

    def _cause_of(self, error: Any) -> Any:
        """The error that began a failure.

        The records after the failed one are told only of a wrong state, or that they were purged.
        """
        if error.code() in _AFTERMATH:
            try:
                _served(self.producer.poll, 0)
                if self._is_transactional:  # the commit cannot succeed, and says why
                    _served(self.producer.commit_transaction, 0.1)
            except KafkaException as raised:
                return raised.args[0]
        return error

    def _begin(self) -> None:
        if self._is_transactional:
            try:
                self.producer.begin_transaction()
            except KafkaException as raised:
                raise self._lost("begin a transaction", raised.args[0]) from None
        self.has_written = True

    def _await_acknowledgements(self, *, may_be_too_large: bool = False) -> None:
        self._flush()
        if self._failure is None:
            return
        topic, error = self._failure
        if may_be_too_large and error.code() == Code.MSG_SIZE_TOO_LARGE:
            self._failure = None
            raise RecordTooLargeError(
                "it is larger than its topic's max.message.bytes",
                spoils_transaction=self._is_transactional,
            )
        cause = self._cause_of(error)
        raise self._lost(f"write to {topic!r}" if cause is error else "write", cause)

    def _flush(self) -> None:
        """Wait for the answer to every record, unless a transaction stands still for too long.

        librdkafka can stay with a frozen coordinator until the transaction times out, where a new
        producer finds its successor at once.
        """
        timeout, throttling = self._clients.acknowledgement_timeout, self._clients.throttling
        before, began = 0, time.monotonic()
        moved_at = began
        while waiting := self._serve(self.producer.flush, _STEP_SECS):
            now, reason = time.monotonic(), f"Kafka has not acknowledged {waiting:,} records"
            if waiting != before or throttling.is_recent:
                before, moved_at = waiting, now
            is_stalled = now - began >= timeout.secs and now - moved_at >= _STANDSTILL_SECS
            if is_stalled and self._is_transactional:
                timeout.note(now - began)
                raise self._stalled(reason)
            self._on_wait(reason)
        timeout.note(time.monotonic() - began)

    def _serve(self, call: Callable[[float], int], wait_secs: float) -> int:
        """Call `poll` or `flush`. Both raise the producer's fatal error, such as a fencing."""
        try:
            return _served(call, wait_secs)
        except KafkaException as raised:
            raise self._lost("write", raised.args[0]) from None

    def _send_offsets(
        self, offsets: Mapping[TopicPartition, Committed], reader: GroupReader, commit_began: float
    ) -> None:
        """Add the offsets to the transaction, on a thread that can be left behind.

        librdkafka may never return from this call if the group's coordinator goes at the wrong
        moment, and it waits a socket's timeout for a coordinator that has long been replaced. A
        call that is left behind is harmless, because no commit follows it.

        The time counts from the commit's beginning, because acknowledgements that came unusually
        late are a sign that a broker has gone. The offsets then get only one step of their own.

        While the group has no coordinator, it is given up only at the transaction's timeout. The
        reader could not leave, and the group would then wait a whole session for it.
        """
        partitions, membership = reader.as_partitions(offsets), reader.membership()
        topic, _ = next(iter(offsets))
        timeout = self._clients.offsets_timeout
        deadline = max(commit_began + timeout.secs, time.monotonic() + _STEP_SECS)
        expiry = time.monotonic() + int(self._timeout_ms) / 1000

        def send() -> None:
            self.producer.send_offsets_to_transaction(partitions, membership, _STEP_SECS)

        def check_deadline() -> None:
            now = time.monotonic()
            if now >= expiry or (now >= deadline and reader.reaches_coordinator(topic)):
                raise self._stalled("Kafka did not take the offsets")

        def wait() -> None:
            self._on_wait("Kafka has not taken the transaction's offsets")
            check_deadline()

        def attempt() -> None:
            check_deadline()
            AbandonableCall(send).result(wait)

        try:
            self._until_answered("commit", attempt)
        finally:
            timeout.note(time.monotonic() - commit_began)

    def _until_answered(self, action: str, call: Callable[[], None]) -> None:
        """Repeat a transactional call for as long as librdkafka says that it may be repeated.

        A call that timed out may yet have succeeded, so its transaction must not be aborted.
        `call` must not be a bound method of the producer: a retry leaves reference cycles behind,
        which would keep the producer and its threads alive after `close`.
        """

        def report(failed: FailedAttempt) -> None:
            self._on_wait(f"cannot {action}: {self._clients.describe(failed.error.args[0])}")

        try:
            retry(
                lambda: _served(call),
                on=_is_retriable,
                backoff=_BACKOFF,
                sleep=time.sleep,
                before_wait=report,
            )
        except KafkaException as raised:
            raise self._lost(action, raised.args[0]) from None

    def _stalled(self, reason: str) -> ProducerStalledError:
        self._abort_secs = _STALLED_ABORT_SECS
        return ProducerStalledError(f"cannot commit: {reason} in time")

    def _lost(self, action: str, error: Any) -> KafkaError:
        """Our error for a failed write: final, or one that a new writer can recover from."""
        kind = KafkaError if is_final(error) else TransactionLostError
        reason = self._clients.describe(error)
        if error.code() == Code.MSG_SIZE_TOO_LARGE:  # librdkafka never splits a batch
            reason += (
                "; raise the topic's max.message.bytes above the largest record, and above "
                "NAKADION_KAFKA_PRODUCER_BATCH_SIZE"
            )
        return kind(f"cannot {action}: {reason}")

    def _note_end(self, error: Any, raw: Any) -> None:
        if error is not None and self._failure is None:
            self._failure = raw.topic(), error
        if error is None and (offset := raw.offset()) is not None:  # a retried one may have none
            self._ends[raw.topic(), raw.partition()] = offset + 1

    def _on_delivery(self, error: Any, raw: Any) -> None:
        if error is not None and self._failure is None:
            self._failure = raw.topic(), error
        if self._on_acknowledge is not None:
            known = (-1 if number is None else number for number in (raw.partition(), raw.offset()))
            message = Message(raw.key(), raw.value(), raw.timestamp()[1], (), raw.topic(), *known)
            self._on_acknowledge(message, None if error is None else self._clients.describe(error))


def _served(call: Callable[..., T], *arguments: object) -> T:
    """Make a call that runs the producer's callbacks, which can wipe out its fatal error."""
    try:
        return unmasked(call, *arguments)
    except SystemError:
        pass
    except (ImportError, TypeError) as error:
        # While an error is set, confluent_kafka cannot look up the class of a throttle's report.
        if "ThrottleEvent" not in str(error):
            raise
    raise KafkaException(Code(Code._FATAL, "the producer has failed"))


def _is_retriable(error: BaseException) -> bool:
    return isinstance(error, KafkaException) and error.args[0].retriable()
