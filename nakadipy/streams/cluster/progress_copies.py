"""Keeps a copy of a task's progress where moving its offsets does not wipe it.

A task's progress is the metadata of its offsets, and Kafka's tools drop that when they move an
offset. Without it, windows would close again and migrations would be applied again. So a task that
has either ends each transaction with two more kinds of record in its changelogs:

- The *copy* goes to its first changelog, and has the progress in a header.
- A *seal* then goes to each of its changelogs. If a changelog does not end with a seal, a version
  that keeps no copy has written since, and the copy is outdated.

Both are tombstones for keys that no store has, so a restore by any version passes over them. They
are deleted with the state that they describe.
"""

from collections.abc import Collection, Iterable, Sequence
from weakref import WeakSet

from nakadipy.kafka.admin import Admin
from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.kafka.messages import Message, TopicPartition
from nakadipy.kafka.readers import LogReader
from nakadipy.kafka.writer import Writer
from nakadipy.streams.cluster.tails import read_tails
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.commit import Checkpoint
from nakadipy.streams.runtime.progress import combined
from nakadipy.streams.runtime.task import Task
from nakadipy.streams.state.provenance import is_empty
from nakadipy.support import clock

# A window store reads the last 16 bytes of a key as a time and a rank.
_COPY_KEY = b"\xffnakadipy-progress" + bytes(16)
_SEAL_KEY = b"\xffnakadipy-seal" + bytes(16)
PROGRESS_KEYS = frozenset({_COPY_KEY, _SEAL_KEY})
"""The keys of those records in a changelog that are no entries of its store."""

_HEADER = "nakadipy-progress"
_FIRST_LOOK_OFFSETS = 16


class ProgressCopier:
    """Adds the copies and the seals to each transaction of an instance."""

    def __init__(self, topics: Topics, *, is_atomic: bool) -> None:
        self._topics = topics
        self._is_atomic = is_atomic
        self._copied: WeakSet[Task] = WeakSet()

    def send(self, writer: Writer, checkpoints: Iterable[Checkpoint]) -> None:
        """Call it after all else of the transaction has been sent."""
        if not self._is_atomic:  # a copy could outlive a result that it takes for emitted
            self._outdate_copies(writer, checkpoints)
            return
        # If nothing was written, nothing shows that a clock has moved, and the last copy will do.
        # Otherwise `advance_on_idle` would fill the changelogs of an idle application.
        has_written, now_ms = writer.has_written, clock.now_ms()
        for task, _, progress in checkpoints:
            logs = self._changelogs_of(task)
            if logs and (has_written or task not in self._copied):
                self._copied.add(task)
                writer.send_all(logs[0], {_COPY_KEY: None}, now_ms, ((_HEADER, progress.encode()),))
                for tp in logs:
                    writer.send_all(tp, {_SEAL_KEY: None}, now_ms)

    def _outdate_copies(self, writer: Writer, checkpoints: Iterable[Checkpoint]) -> None:
        """Breaks the seals of the tasks with migrations, once, even if they write nothing else.

        After its offsets were moved, such a program has to drop its migrations. An idle task whose
        copy was still valid would refuse that as a rollback, and then no program could start.
        """
        migrated = self._topics.plan.migrations.keys()
        for task, _, _ in checkpoints:
            if task not in self._copied and not migrated.isdisjoint(task.state.specs):
                self._copied.add(task)
                for tp in self._changelogs_of(task):
                    writer.send_all(tp, {_COPY_KEY: None}, clock.now_ms())

    def _changelogs_of(self, task: Task) -> list[TopicPartition]:
        """The task's changelogs, or none if it can do without its progress.

        One that has never had an entry is left empty. Once Kafka had deleted its seals for their
        age, a restore would take those for lost entries.
        """
        topics, state = self._topics, task.state
        if not task.has_clocks and topics.plan.migrations.keys().isdisjoint(state.specs):
            return []
        return [
            (topics.in_kafka(spec.changelog_topic), state.partition)
            for spec in state.logged
            if state.restored_until(spec.name) or not is_empty(state.stores[spec.name])
        ]


def last_records(
    reader: LogReader, admin: Admin, changelogs: Collection[TopicPartition]
) -> dict[TopicPartition, list[Message]]:
    """The last two committed records of each partition, or as many as it has.

    Raises:
        KafkaUnavailableError: An open transaction may hide later ones.
    """
    starts, ends = admin.starts(changelogs), admin.ends(changelogs)
    found: dict[TopicPartition, list[Message]] = {tp: [] for tp in changelogs}
    offsets = _FIRST_LOOK_OFFSETS
    while ends:  # it goes back further where it has met only markers and aborted records
        spans = {tp: range(max(starts[tp], end - offsets), end) for tp, end in ends.items()}
        for tp, tail in read_tails(reader, spans).items():
            if not tail.is_settled:
                raise KafkaUnavailableError(f"a transaction on changelog {tp[0]!r} is still open")
            found[tp] = (tail.records + found[tp])[-2:]
        ends = {
            tp: span.start
            for tp, span in spans.items()
            if len(found[tp]) < 2 and span.start > starts[tp]
        }
        offsets *= 8
    return found


def copied_progress(tails: Iterable[Sequence[Message]]) -> str | None:
    """A task's last progress, given the `last_records` of its changelogs, if they vouch for it."""
    written = [records for records in tails if records]
    if any(records[-1].key != _SEAL_KEY for records in written):
        return None
    # There are several if a new version has joined two tasks into one.
    copies = [records[0] for records in written if records[0].key == _COPY_KEY]
    copies.sort(key=lambda copy: copy.timestamp_ms, reverse=True)
    # Bytes that are not UTF-8 are kept, so that reading the progress refuses them.
    headers = (dict(copy.headers).get(_HEADER) or b"" for copy in copies)
    return combined(header.decode(errors="surrogateescape") for header in headers)
