"""Keeps the global stores, which follow all partitions of their topics."""

import math
import time
from contextlib import ExitStack, suppress

import msgspec

from nakadipy.kafka.errors import KafkaError
from nakadipy.kafka.messages import Message, TopicPartition
from nakadipy.kafka.readers import LogReader
from nakadipy.monitoring.health import State
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.plan import Subtopology
from nakadipy.streams.runtime.task import RuntimeContext, Task
from nakadipy.streams.state.task_state import TaskState
from nakadipy.support import clock

_SLICE_RECORDS = 2000
_WAIT_SECS = 0.1


class _Notes(msgspec.Struct):
    topic_id: str
    offsets: list[int]
    saved_ms: int = 0


class GlobalStores:
    """Each keeps its offsets in its own backend, and saves them in one write with its entries."""

    def __init__(self, link: InstanceContext, runtime: RuntimeContext, cleanup: ExitStack) -> None:
        self.states: list[TaskState] = []
        self._link = link
        self._offsets: dict[TopicPartition, int] = {}
        self._tasks: dict[str, list[tuple[Task, dict[TopicPartition, int]]]] = {}
        self._reader: LogReader | None = None
        for subtopology in link.topics.plan.global_stores:
            self._open(subtopology, runtime, cleanup)
        if self._tasks:
            self._reader = LogReader(link.clients, f"{link.application_id}-global")
            cleanup.callback(self._reader.close)
            self._reader.assign(self._offsets)

    def load(self) -> None:
        """Up to the topics' ends as of now."""
        ends = self._link.patiently(lambda: self._link.admin.ends(self._offsets))
        status = self._link.status
        while not status.stop.is_set() and (
            behind := sum(max(0, end - self._offsets[tp]) for tp, end in ends.items())
        ):
            status.restore_remaining = behind
            if self.step(_WAIT_SECS):
                status.doing(State.RESTORING, f"{behind:,} offsets of global stores to go")
            else:
                status.waiting(State.RESTORING, f"{behind:,} offsets of global stores to go")

    def step(self, wait_secs: float = 0) -> bool:
        if self._reader is None:
            return False
        items = self._reader.read(_SLICE_RECORDS, wait_secs)
        if self._reader.vanished:
            raise StateError(
                f"{min(self._reader.vanished)[0]!r} was deleted or truncated beneath its global "
                "store; a restart loads it afresh"
            )
        for item in items:
            tp, is_record = (item.topic, item.partition), isinstance(item, Message)
            self._offsets[tp] = item.offset + is_record
            for task, own in self._tasks[item.topic]:
                # Two stores of one topic may stand at different offsets.
                if isinstance(item, Message) and item.offset >= own[tp]:
                    next(iter(task.inputs.values())).queue.append(item)
                own[tp] = max(own[tp], self._offsets[tp])
        for topic, readers in self._tasks.items():
            for task, own in readers:
                topic_id = self._link.topics.found[topic].id
                self._apply(task, _Notes(topic_id, list(own.values()), clock.now_ms()))
        return bool(items)

    def _apply(self, task: Task, notes: _Notes) -> None:
        task.process_until(math.inf, time.monotonic)
        task.tick()
        if task.needs_commit:
            task.state.set_note(
                next(iter(task.state.specs)), "source", msgspec.json.encode(notes).decode()
            )
            task.flush()

    def _may_miss_deletions(self, topic: str, saved_ms: int) -> bool:
        link = self._link
        with suppress(KafkaError):  # not every reader of a topic may see its settings
            config = link.patiently(lambda: link.admin.configs([topic]))[topic]
            age_ms = clock.now_ms() - saved_ms
            return "compact" in config["cleanup.policy"] and age_ms > int(
                config["delete.retention.ms"]
            )
        return True

    def _open(self, subtopology: Subtopology, runtime: RuntimeContext, cleanup: ExitStack) -> None:
        link, (source,), (spec,) = self._link, subtopology.sources, subtopology.stores
        topic = link.topics.in_kafka(source)
        state = TaskState(subtopology.stores, 0, link.folders)
        cleanup.callback(state.close)
        info = link.topics.found[topic]
        partitions = [(topic, partition) for partition in range(info.partitions)]
        starts, ends = link.patiently(
            lambda: (link.admin.starts(partitions), link.admin.ends(partitions))
        )
        own = {tp: starts[tp] for tp in partitions}
        if text := state.note(spec.name, "source"):
            notes = msgspec.json.decode(text, type=_Notes)
            saved = dict(zip(partitions, notes.offsets, strict=False))
            is_held = all(starts[tp] <= at <= ends[tp] for tp, at in saved.items())
            is_behind = any(at < ends[tp] - 1 for tp, at in saved.items())
            is_stale = is_behind and self._may_miss_deletions(topic, notes.saved_ms)
            if notes.topic_id == info.id and is_held and not is_stale:
                own |= saved
            else:
                state.wipe(spec.name)
        task = Task(subtopology, 0, state, runtime)
        task.inputs[source].caught_up = True
        runtime.global_stores.update(state.stores)
        cleanup.callback(task.close)
        task.start()
        self.states.append(state)
        self._tasks.setdefault(topic, []).append((task, own))
        self._offsets |= {tp: min(at, self._offsets.get(tp, at)) for tp, at in own.items()}
