"""What becomes of a record that cannot be read, that makes a step raise, or that is dropped."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import msgspec

from nakadipy.errors import Retry
from nakadipy.kafka.errors import KafkaError
from nakadipy.kafka.messages import Headers, Message
from nakadipy.service.logs import get_logger
from nakadipy.streams.checks import checked_name
from nakadipy.streams.errors import (
    DeserializationError,
    LateRecordError,
    ProcessingError,
    SerdeError,
    StreamsError,
    TopologyError,
)
from nakadipy.streams.records import Record, Undecoded
from nakadipy.streams.runtime.record_collector import RecordCollector
from nakadipy.streams.runtime.retrying import Retries, WhileWaiting
from nakadipy.streams.signatures import taking
from nakadipy.support.clock import now_ms, span_text, time_text
from nakadipy.support.text import printable
from nakadipy.support.unrun import require_run

_DEAD_LETTER_FORMAT = b"1"
_MAX_SUMMARY_CHARS = 500
_MOST_LETTER_BYTES = 900_000
"""Kafka takes about a million by default. The rest is left for the other headers."""
_DAY_MS = 24 * 60 * 60 * 1000


@dataclass(frozen=True)
class DeadLetterTopic:
    """An error policy that skips a failed record, and writes its input record to a topic.

    The dead letter has the input's key, value and headers as they came. It gains the headers
    `nakadipy-format`, `-error`, `-node`, `-topic`, `-partition` and `-offset`.

    Attributes:
        topic: The name of the topic.
        with_record: Whether to add the header `nakadipy-record`, with the key and value that the
            failing step was given, as JSON. These can hold data from a store or a joined table, so
            switch it off if that is secret.

    Raises:
        TopologyError: `topic` is not a legal name for a topic.
    """

    topic: str
    with_record: bool = True

    def __post_init__(self) -> None:
        checked_name(self.topic, "a topic")


@dataclass(frozen=True)
class Failure:
    """What went wrong with a record. An error policy that is a function is given one."""

    error: Exception
    """The exception that the step, the serde or the timestamp function raised.

    For a late record it is a `LateRecordError`.
    """
    node: str
    """The name of the node at which it was raised, as `Topology.describe` shows it."""
    record: Record | None
    """What the node was given. None if the input could not be read, or a punctuator failed."""
    message: Message | None
    """The input record that was being processed, as bytes. None if there was none."""


Verdict: TypeAlias = Literal["fail", "skip"] | DeadLetterTopic
Policy: TypeAlias = Verdict | Callable[[Failure], Verdict | None]
ErrorClasses: TypeAlias = type[Exception] | Iterable[type[Exception]]


def error_classes(given: ErrorClasses) -> tuple[type[Exception], ...]:
    """Checks the value of `retry_on`."""
    classes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(it, type) and issubclass(it, Exception) for it in classes):
        raise TopologyError(
            f"retry_on is {given!r}; give it classes of exceptions, such as [ConnectionError]"
        )
    return classes


@dataclass(frozen=True)
class Policies:
    """The error policies of a topology, checked."""

    on_deserialization_error: Policy = "fail"
    on_processing_error: Policy = "fail"
    on_late_record: Policy = "skip"
    retry_on: tuple[type[Exception], ...] = ()

    def __post_init__(self) -> None:
        for name, policy in self._by_name.items():
            if callable(policy):
                taking(policy, name, "failure")
            else:
                _checked(policy)

    @property
    def _by_name(self) -> dict[str, Policy]:
        return {name: policy for name, policy in vars(self).items() if name.startswith("on_")}

    @property
    def dead_letter_topics(self) -> list[str]:
        """The dead-letter topics that are known without calling a policy function."""
        return [
            policy.topic for policy in self._by_name.values() if isinstance(policy, DeadLetterTopic)
        ]

    @property
    def are_computed(self) -> bool:
        """Whether a policy is a function, which can name any topic for a dead letter."""
        return any(map(callable, self._by_name.values()))


class FailureHandler:
    """Applies the error policies for one task, and counts and logs the records that it drops.

    `counts` has the dropped records by reason, and is shared by the tasks of a process. The task
    keeps `message` set to the input record that it is processing. It also fills `repeatable`, with
    the way into each step that can be given a record again after an outage.
    """

    def __init__(
        self,
        policies: Policies,
        collector: RecordCollector,
        counts: Counter[str],
        task_id: str,
        while_waiting: WhileWaiting | None = None,
    ) -> None:
        self.message: Message | None = None
        self.labels: dict[str, str] = {}
        """What errors call the nodes, in place of their names."""
        self.retries = Retries(policies.retry_on, while_waiting)
        self.repeatable: dict[str, Callable[[Record], None]] = {}
        self._policies = policies
        self._collector = collector
        self._counts = counts
        self._task_id = task_id
        self._logged: Counter[tuple[str, str]] = Counter()

    def guard(self, node: str, process: Callable[[Record], None]) -> Callable[[Record], None]:
        """Wraps a part of a step so that its errors go to the policy."""

        def guarded(record: Record) -> None:
            try:
                process(record)
            except Exception as error:
                self.in_step(error, node, record)

        return guarded

    def in_step(self, error: Exception, node: str, record: Record | None) -> None:
        """Applies `on_processing_error` to a step's error. It returns if the record is skipped.

        An outage does not reach the policy. The step is retried instead, and this returns once it
        has dealt with the record.

        The runtime's own errors are raised again, except for a `SerdeError`. They are no fault of
        the record, or are the verdict on a later step's error on its way up.
        """
        if isinstance(error, StreamsError | KafkaError) and not isinstance(error, SerdeError):
            raise error
        if self.retries.covers(error):
            self._repeat(error, node, record)
            return
        failure = self._failure(error, node, record)
        self._settle(failure, "on_processing_error", ProcessingError)

    def unreadable(self, error: Exception, node: str, message: Message) -> None:
        """Applies `on_deserialization_error`. It returns if the record is skipped."""
        failure = Failure(error, node, None, message)
        self._settle(failure, "on_deserialization_error", DeserializationError)

    def late(self, error: LateRecordError, node: str, record: Record) -> None:
        """Counts a late record, and applies `on_late_record`. It returns unless that is to fail."""
        policy = self._policies.on_late_record
        if policy != "skip":
            failure, summary = self._failure(error, node, record), summary_of(error)
            verdict = self._verdict(policy, failure, "on_late_record", or_else="skip")
            if verdict == "fail":
                raise ProcessingError(
                    f"{self.label(node)} got a late record on {_location(self.message)}: "
                    f"{summary}. To go on past such records, set on_late_record"
                ) from error
            if isinstance(verdict, DeadLetterTopic):
                self._send_letter(verdict, failure, summary)
        self.dropped(node, "late", late=error)

    def label(self, node: str) -> str:
        """Returns what an error calls a node."""
        return self.labels.get(node, node)

    def count(self, reason: str) -> None:
        """Counts a drop that is not to be logged."""
        self._counts[reason] += 1

    def dropped(
        self,
        node: str,
        reason: str,
        message: Message | None = None,
        late: LateRecordError | None = None,
        **more: str,
    ) -> None:
        """Counts a dropped record, and logs it unless many like it have been logged."""
        self._counts[reason] += 1
        self._logged[node, reason] += 1
        # The first ten, and then each time the count doubles: a flood must not drown the log.
        count = self._logged[node, reason]
        if count <= 10 or count.bit_count() == 1:
            get_logger().warning(
                "a record was dropped",
                reason=reason,
                node=node,
                step=self.label(node),
                task=self._task_id,
                input=_location(message or self.message),
                so_far=count,
                **more,
                **({} if late is None else _facts_of(late)),
            )

    def _failure(self, error: Exception, node: str, record: Record | None) -> Failure:
        if record is not None and type(value := record.value) is Undecoded:
            try:
                record = msgspec.structs.replace(record, value=value.load(value.data))
            except SerdeError:  # it has a number that is too large for Python
                record = None
        return Failure(error, node, record, self.message)

    def _repeat(self, error: Exception, node: str, record: Record | None) -> None:
        process, describe = self.repeatable.get(node), failure_text(self.label(node), self.message)
        if process is None or record is None:
            raise ProcessingError(
                f"{describe(error)}. This kind of step cannot be retried, so nothing was "
                "committed. Make the call in a stream's map_values before it"
            ) from error
        try:
            self.retries.repeat(lambda: process(record), error, describe)
        except Exception as last:
            self.in_step(last, node, record)

    def _settle(self, failure: Failure, setting: str, kind: type[StreamsError]) -> None:
        if isinstance(failure.error, MemoryError):  # no fault of the record, so no policy skips it
            raise kind(
                f"{self.label(failure.node)} ran out of memory on {_location(failure.message)}. "
                "Give the process more memory"
            ) from failure.error
        summary = summary_of(failure.error)
        cause = (
            failure.error.__context__ if isinstance(failure.error, SerdeError) else failure.error
        )
        if isinstance(cause, Retry):  # it says that the record is good, so no policy skips it
            raise kind(
                f"{self.label(failure.node)} failed on {_location(failure.message)}: "
                f"{summary_of(cause)}. A serde or a timestamp function cannot be retried, so "
                "nothing was committed. Make the call in a stream's map_values"
            ) from cause
        verdict = self._verdict(getattr(self._policies, setting), failure, setting)
        if verdict == "fail":
            raise kind(
                f"{self.label(failure.node)} failed on {_location(failure.message)}: {summary}. "
                f"To go on past such records, set {setting}"
            ) from failure.error
        if isinstance(verdict, DeadLetterTopic):
            self._send_letter(verdict, failure, summary)
        reason = "skipped" if verdict == "skip" else "dead_lettered"
        self.dropped(failure.node, reason, failure.message, error=summary)

    def _verdict(
        self, policy: Policy, failure: Failure, setting: str, or_else: Verdict | None = None
    ) -> Verdict:
        try:
            verdict = policy(failure) if callable(policy) else policy
            require_run(TopologyError, "its function", policy, verdict)
            return _checked(or_else if verdict is None else verdict)
        except Exception as error:  # unwrapped, it would count as an error of the step before
            raise TopologyError(f"{setting} failed: {summary_of(error)}") from error

    def _send_letter(self, to: DeadLetterTopic, failure: Failure, summary: str) -> None:
        message, record = failure.message, failure.record
        facts = {
            "format": _DEAD_LETTER_FORMAT,
            "node": failure.node.encode(),
            "error": summary.encode(),
        }
        if record and to.with_record:  # it may stem from state, which no replay brings back
            taken = len(message.key or b"") + len(message.value or b"") if message else 0
            facts["record"] = _as_json(record, _MOST_LETTER_BYTES - taken)
        if message is None:
            timestamp_ms = record.timestamp_ms if record else 0
            message = Message(None, None, timestamp_ms, (), "", 0, 0)
        else:
            origin = {
                "topic": message.topic,
                "partition": message.partition,
                "offset": message.offset,
            }
            facts |= {name: str(value).encode() for name, value in origin.items()}
        added: Headers = tuple((f"nakadipy-{name}", value) for name, value in facts.items())
        timestamp_ms = max(0, message.timestamp_ms)
        try:
            topic = self._collector.computed_topic(to.topic)
        except ValueError as error:  # as it is, it would count as an error of the step before
            raise TopologyError(f"a dead letter cannot be written: {error}") from None
        self._collector.send(
            topic, None, message.key, message.value, timestamp_ms, message.headers + added
        )


def failure_text(label: str, message: Message | None) -> Callable[[BaseException], str]:
    """Returns a function that describes an error of a node, by its label, on this input."""
    return lambda error: f"{label} failed on {_location(message)}: {summary_of(error)}"


def _checked(verdict: object) -> Verdict:
    if verdict not in ("fail", "skip") and not isinstance(verdict, DeadLetterTopic):
        raise TopologyError(
            f"{verdict!r} is no policy; use 'fail', 'skip' or DeadLetterTopic(name)"
        )
    return verdict


def _facts_of(late: LateRecordError) -> dict[str, str]:
    facts = {
        "key": printable(repr(late.key), _MAX_SUMMARY_CHARS),
        "time": time_text(late.timestamp_ms),
        "clock": time_text(late.clock_ms),
        "enough_grace": span_text(late.enough_grace_ms),
    }
    if late.clock_ms > now_ms() + _DAY_MS:
        facts["advice"] = "a timestamp has put the clock into the future; set max_ahead"
    return facts


def _as_json(record: Record, most_bytes: int) -> bytes:
    parts = {"key": record.key, "value": record.value}
    try:
        data = msgspec.json.encode(parts, enc_hook=repr)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError):
        return msgspec.json.encode(dict.fromkeys(parts, "(it has no JSON form)"))
    if len(data) > most_bytes:
        return msgspec.json.encode(dict.fromkeys(parts, "(it is too large for a header)"))
    return data


def _location(message: Message | None) -> str:
    if message is None:
        return "no input record"
    return f"topic {message.topic}, partition {message.partition}, offset {message.offset}"


def summary_of(error: BaseException) -> str:
    """An error's class and text, on one line of limited length."""
    if isinstance(error, StreamsError):
        return printable(str(error), 2 * _MAX_SUMMARY_CHARS)
    text = " ".join(line.strip() for line in traceback.format_exception_only(error))
    return printable(text, _MAX_SUMMARY_CHARS)
