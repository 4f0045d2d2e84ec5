"""Keeps the global stores, which follow all partitions of their topics."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import msgspec

from nakadipy.kafka.errors import KafkaError
from nakadipy.kafka.messages import Message, TopicPartition
from nakadipy.kafka.readers import LogReader
from nakadipy.monitoring.health import State
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.plan import Subtopology
from nakadipy.streams.runtime.task import RuntimeContext, Task
from nakadipy.streams.runtime.watermarks.surveys import GlobalTableSurveys
from nakadipy.streams.state import provenance
from nakadipy.streams.state.task_state import TaskState
from nakadipy.support import clock

_SLICE_RECORDS = 2000
_WAIT_SECS = 0.1


class _SourcePosition(msgspec.Struct):
    """How far a store has read: the topic's id, each partition's next offset, and when."""

    topic_id: str
    offsets: list[int]
    saved_ms: int = 0


class GlobalStores:
    """The global stores of one instance, which take no part in the group or its transactions.

    Each store keeps its offsets in its own backend, and saves them in one write with its entries.
    """

    def __init__(
        self,
        open_reader: Callable[[], LogReader],
        topics: Topics,
        folder: StateFolder,
        runtime: RuntimeContext,
        admin: InstanceAdmin,
        status: Status,
    ) -> None:
        self.states: list[TaskState] = []
        self._open_reader = open_reader
        self._topics = topics
        self._folder = folder
        self._runtime = runtime
        self._admin = admin
        self._status = status
        self._offsets: dict[TopicPartition, int] = {}
        """The next offsets of the reader, which all the stores share."""
        self._tasks: dict[str, list[tuple[Task, dict[TopicPartition, int]]]] = {}
        """For each topic, the task of each store that it feeds, and that store's next offsets."""
        self._loading: dict[str, GlobalTableSurveys] = {}
        self._reader: LogReader | None = None
        self._opened = ExitStack()

    def load(self) -> None:
        """Open the stores, and read up to the ends that their topics have now, or until a stop."""
        for subtopology in self._topics.plan.global_stores:
            self._open(subtopology)
        if not self._tasks:
            return
        self._reader = self._open_reader()
        self._opened.callback(self._reader.close)
        self._reader.assign(self._offsets)
        ends = self._admin.retry(lambda: self._admin.current.ends(self._offsets))
        status = self._status
        while not status.stop.requested:
            behind = sum(max(0, end - self._offsets[tp]) for tp, end in ends.items())
            if not behind:
                return
            status.restore_remaining = behind
            show = status.doing if self.step(_WAIT_SECS) else status.waiting
            show(State.RESTORING, f"{behind:,} offsets of global stores to go")

    def step(self, wait_secs: float = 0) -> bool:
        """Apply one slice of the topics, and return whether there was anything to read."""
        if self._reader is None:
            return False
        items = self._reader.read(_SLICE_RECORDS, wait_secs)
        if self._reader.vanished:
            raise StateError(
                f"{min(self._reader.vanished)[0]!r} was deleted or truncated beneath its global "
                "store; a restart loads it afresh"
            )
        for item in items:
            tp = item.topic, item.partition
            self._offsets[tp] = item.offset + 1 if isinstance(item, Message) else item.offset
            for task, own in self._tasks[item.topic]:
                # Two stores of one topic may stand at different offsets.
                if isinstance(item, Message) and item.offset >= own[tp]:
                    next(iter(task.inputs.values())).queue.append(item)
                own[tp] = max(own[tp], self._offsets[tp])
        for topic, readers in self._tasks.items():
            for task, own in readers:
                topic_id = self._topics.found[topic].id
                self._apply(task, _SourcePosition(topic_id, list(own.values()), clock.now_ms()))
        self._tell_surveys()
        return bool(items)

    def close(self) -> None:
        self._opened.close()

    def _tell_surveys(self) -> None:
        """Tell the tasks how far the tables are loaded that endpoints fill."""
        if (surveys := self._runtime.surveys) is None:
            return
        for topic in {source for it in self._topics.plan.global_stores for source in it.sources}:
            if topic in surveys.latest:
                partitions = self._topics.partitions_of([self._topics.in_kafka(topic)])
                loading = self._loading.setdefault(topic, GlobalTableSurveys(surveys, topic))
                loading.reach([self._offsets[tp] for tp in partitions])

    def _apply(self, task: Task, position: _SourcePosition) -> None:
        """Process a task's queue, and save its store together with the position."""
        task.process_until(math.inf, time.monotonic)
        task.tick()
        if task.needs_commit:
            (name,) = task.state.specs
            task.state.set_note(name, "source", msgspec.json.encode(position).decode())
            task.flush()

    def _may_miss_deletions(self, topic: str, saved_ms: int) -> bool:
        """Whether compaction may have dropped tombstones since the store was saved."""
        with suppress(KafkaError):  # not every reader of a topic may see its settings
            config = self._admin.retry(lambda: self._admin.current.configs([topic]))[topic]
            is_compacted, age_ms = "compact" in config["cleanup.policy"], clock.now_ms() - saved_ms
            return is_compacted and age_ms > int(config["delete.retention.ms"])
        return True

    def _open(self, subtopology: Subtopology) -> None:
        (source,) = subtopology.sources
        topic = self._topics.in_kafka(source)
        self._folder.for_tasks.make_room((spec, 0) for spec in subtopology.stores)
        state = TaskState(subtopology.stores, 0, self._folder.for_tasks, is_global=True)
        self._opened.callback(state.close)
        own = self._starting_offsets(state, topic)
        state.set_note(subtopology.stores[0].name, provenance.NOTE, _provenance_of(state))
        task = Task(subtopology, 0, state, self._runtime)
        task.inputs[source].caught_up = True
        self._runtime.global_stores.update(state.stores)
        self._opened.callback(task.close)
        task.start()
        self.states.append(state)
        self._tasks.setdefault(topic, []).append((task, own))
        self._offsets |= {tp: min(at, self._offsets.get(tp, at)) for tp, at in own.items()}

    def _starting_offsets(self, state: TaskState, topic: str) -> dict[TopicPartition, int]:
        """Where a store resumes. One that its topic cannot bring up to date is emptied."""
        (name,) = state.specs
        admin, partitions = self._admin, self._topics.partitions_of([topic])
        starts = admin.retry(lambda: admin.current.starts(partitions))
        ends = admin.retry(lambda: admin.current.ends(partitions))
        offsets = {tp: starts[tp] for tp in partitions}  # in order, as they are saved in a list
        if text := state.note(name, "source"):
            position = msgspec.json.decode(text, type=_SourcePosition)
            saved = dict(zip(partitions, position.offsets, strict=False))
            is_held = all(starts[tp] <= at <= ends[tp] for tp, at in saved.items())
            is_behind = any(at < ends[tp] - 1 for tp, at in saved.items())
            is_stale = is_behind and self._may_miss_deletions(topic, position.saved_ms)
            # Even an added field calls for loading anew: the topic may have had it all along.
            is_stale |= state.note(name, provenance.NOTE) not in (None, _provenance_of(state))
            if position.topic_id == self._topics.found[topic].id and is_held and not is_stale:
                return offsets | saved
            state.wipe(name)
        return offsets


def _provenance_of(state: TaskState) -> str:
    (spec,) = state.specs.values()
    return str(provenance.Provenance.of(spec.key_serde, spec.value_serde).as_number())
