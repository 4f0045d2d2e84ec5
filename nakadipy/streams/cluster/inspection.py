"""Rebuilds a store from what Kafka holds of it, so that it can be looked at from anywhere.

It only reads. It joins no group and opens no state folder, so the application may be running.
"""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaUnavailableError, TopicError
from nakadipy.kafka.messages import Message, TopicPartition
from nakadipy.kafka.readers import LogReader
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.progress_copies import PROGRESS_KEYS
from nakadipy.streams.cluster.registry import RegistryConnection
from nakadipy.streams.cluster.tails import read_tails
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.in_process import InProcessRun
from nakadipy.streams.runtime.plan import Plan, Subtopology
from nakadipy.streams.runtime.progress import Progress, combined, read_progress, resume_time
from nakadipy.streams.runtime.upgrades import provenance_in, recorded_provenance
from nakadipy.streams.serdes.naming import STRING
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.stores import Store
from nakadipy.streams.state.task_state import Folders, TaskState
from nakadipy.support import clock

_SLICE_OFFSETS = 20_000


def copies_of(
    application_id: str, plan: Plan, settings: StreamsAppSettings, name: str, key: str | None = None
) -> Generator[tuple[int, Store], None, None]:
    """Yield each partition of a store as it is committed. A copy lasts until the next is asked for.

    Args:
        key: The only key that is of interest, as text. The copies may then lack the others.

    Raises:
        KafkaError: Kafka cannot be reached, or does not have the store's topic.
        StateError: The store has no changelog, or was not written with the plan's serdes.
    """
    with closing(RegistryConnection.for_reading(settings)) as registry:
        attached = registry.attached_to(plan, application_id)
        yield from _copies_of(application_id, attached, settings, name, key)


def _copies_of(
    application_id: str, plan: Plan, settings: StreamsAppSettings, name: str, key: str | None
) -> Iterator[tuple[int, Store]]:
    spec = plan.stores[name]
    part = next(it for it in plan.parts if any(store.name == name for store in it.stores))
    if part.number >= 0 and spec.changelog is None:
        raise StateError(
            f"store {name!r} has no changelog, so Kafka has nothing of it. Query it in the running "
            "application, as with `StreamsApp.kv_store`"
        )
    clients, client_id = Clients(settings), f"{application_id}-show"
    with closing(Admin(clients, client_id)) as admin:
        try:
            admin.reach()
        except KafkaUnavailableError as error:
            raise clients.unreachable(error) from None
        with closing(LogReader(clients, client_id)) as reader:
            copier = _Copier(Topics(application_id, plan, {}), admin, reader)
            # Never the store's own backend, which may be a database that the application shares.
            spec = replace(spec, backend="rocksdb")
            if part.number < 0:
                yield from copier.load_global(replace(part, stores=(spec,)))
            else:
                yield from copier.restore(part, spec, key)


class _Copier:
    """Fills stores in a temporary folder, so that their size is not bound by the memory."""

    def __init__(self, topics: Topics, admin: Admin, reader: LogReader) -> None:
        self._topics = topics
        self._plan = topics.plan
        self._admin = admin
        self._reader = reader

    def restore(
        self, part: Subtopology, spec: StoreSpec, key: str | None
    ) -> Iterator[tuple[int, Store]]:
        # In a window store, the other keys' entries decide what has expired.
        is_plain = spec.kind == "key-value" and spec.key_serde == STRING
        only = key.encode(errors="surrogateescape") if key is not None and is_plain else None
        partitions = self._partitions_of(spec.changelog_topic)
        progress = self._progress_of(part, spec, len(partitions))
        for tp, resumed in zip(partitions, progress, strict=True):
            with (
                tempfile.TemporaryDirectory(prefix="nakadipy-state-") as folder,
                closing(TaskState([spec], tp[1], Folders(Path(folder), by_default=True))) as state,
            ):
                resume_time(state.time, resumed, has_watermarks=self._plan.has_watermarks)
                for records in self._slices_of(tp):
                    entries = [
                        (it.key or b"", it.value)
                        for it in records
                        if it.key not in PROGRESS_KEYS and only in (None, it.key)
                    ]
                    state.restore(spec.name, entries, 0)
                yield tp[1], state.stores[spec.name]

    def load_global(self, part: Subtopology) -> Iterator[tuple[int, Store]]:
        """A global store has no changelog. It is filled from its topic, as in an instance."""
        (topic,) = part.sources
        partitions = self._partitions_of(topic)
        plan = replace(
            self._plan,
            subtopologies=(),
            global_stores=(part,),
            internal_topics={},
            watermarks=False,
        )
        run = InProcessRun(
            plan,
            lambda _: None,
            clock.now_ms,
            partitions=len(partitions),
            while_waiting=lambda _: None,  # the store's processor waits out an outage here too
        )
        with closing(run):
            for records in (records for tp in partitions for records in self._slices_of(tp)):
                for it in records:
                    run.send(topic, it.partition, it.key, it.value, it.timestamp_ms, it.headers)
                run.commit()
            yield from run.partitions_of(part.stores[0].name)

    def _partitions_of(self, topic: str) -> list[TopicPartition]:
        name = self._topics.in_kafka(topic)
        if not (found := self._admin.topics([name])):
            raise TopicError(
                f"Kafka has no topic {name!r}, so the application has not run with this store. "
                "Check its id and NAKADION_KAFKA_BOOTSTRAP_SERVERS"
            )
        return [(name, number) for number in range(found[name].partitions)]

    def _progress_of(self, part: Subtopology, spec: StoreSpec, tasks: int) -> list[Progress]:
        """Each task's last commit, which says what has expired, and what wrote the store."""
        commits = self._admin.committed(self._topics.application_id)
        inputs = [self._topics.in_kafka(topic) for topic in part.sources]
        found = []
        for number in range(tasks):
            texts = (commits[it, number].metadata for it in inputs if (it, number) in commits)
            found.append(progress := read_progress(combined(texts)))
            if (recorded := recorded_provenance(progress.marks, spec.name)) is None:
                continue
            now = provenance_in(self._plan, spec)
            reason = recorded.conflict_with(now)
            if recorded.version < now.version:
                reason = "a migration is due"
            elif recorded.version > now.version:
                reason = f"it has had migration {recorded.version}, which this topology lacks"
            if reason:
                raise StateError(
                    f"store {spec.name!r} was written by another version of the program: {reason}. "
                    "Name the topology that last ran"
                )
        return found

    def _slices_of(self, tp: TopicPartition) -> Iterator[list[Message]]:
        """The committed records of a partition, which end with a whole transaction."""
        offset = self._admin.starts([tp])[tp]
        # While a long log is read, compaction may drop a record for one that was written meanwhile.
        # A second, short round gets those.
        for _ in range(2):
            end = self._admin.committed_ends([tp])[tp]
            while offset < end:
                span = range(offset, min(offset + _SLICE_OFFSETS, end))
                yield read_tails(self._reader, {tp: span})[tp].records
                offset = span.stop
