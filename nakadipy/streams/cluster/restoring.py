"""Brings this instance's copies of stores up to their changelogs, a slice at a time."""

import gc
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress

from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import LogReader, RestoreBatch
from nakadipy.service.logs import get_logger
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.progress_copies import PROGRESS_KEYS
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics, expires
from nakadipy.streams.state.layouts import time_in_changelog_key
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.task_state import TaskState
from nakadipy.support import clock

_SLICE_RECORDS = 10_000
_LONG_RESTORE_OFFSETS = 100_000
"""A bulk load opens its store twice more, which a shorter restore would not make up for."""
_REPORT_SECS = 5


@dataclass
class _Tail:
    """The part of one changelog partition that the local copy of its store has yet to get."""

    state: TaskState
    spec: StoreSpec
    offset: int
    """The next offset to apply."""
    target: int
    """The changelog's end when the restore began."""
    is_headless: bool
    """Whether the copy starts empty although Kafka has deleted the changelog's beginning."""
    is_bulk: bool
    """Whether the copy is being loaded in bulk. That ends soon after it has reached the target."""
    first_time_ms: int | None = None
    """For a headless window or session store, the time of the first entry that is left."""


class Restorer:
    """Applies changelogs to stores, both for tasks that wait to start and for standbys."""

    def __init__(
        self, reader: LogReader, topics: Topics, admin: InstanceAdmin, status: Status
    ) -> None:
        self._reader = reader
        self._topics = topics
        self._admin = admin
        self._status = status
        self._tails: dict[TopicPartition, _Tail] = {}
        self._reported_at = 0.0

    @property
    def is_cut_off(self) -> bool:
        """Whether a changelog was truncated or deleted, so that `follow` must be called again."""
        return bool(self._reader.vanished)

    @property
    def remaining(self) -> int:
        """How many changelog offsets are still to be applied."""
        return sum(max(0, tail.target - tail.offset) for tail in self._tails.values())

    def follow(self, states: Collection[TaskState]) -> None:
        """Restore the stores of these tasks from now on, instead of any others.

        A task is complete when it reaches the ends that its changelogs have now.
        """
        self.stop()
        admin, topics = self._admin.current, self._topics
        wanted = {
            (topics.in_kafka(spec.changelog_topic), state.partition): (state, spec)
            for state in states
            for spec in state.logged
        }
        topics.require_unchanged(admin, {topic for topic, _ in wanted})
        starts, ends = admin.starts(wanted), admin.ends(wanted)
        for tp, (state, spec) in wanted.items():
            state.bulk_loader.end(spec.name)  # one that a rebalance has cut short
            offset = self._usable_offset(state, spec, tp, range(starts[tp], ends[tp] + 1))
            is_headless = offset < starts[tp]
            offset = max(offset, starts[tp])
            is_long = ends[tp] - offset >= _LONG_RESTORE_OFFSETS
            is_bulk = is_long and state.bulk_loader.can_load(spec.name)
            self._tails[tp] = _Tail(state, spec, offset, ends[tp], is_headless, is_bulk)
        self._assign()

    def stop(self) -> None:
        for tail in self._tails.values():
            # It may be queried before it is followed again.
            tail.state.bulk_loader.start_flush(tail.spec.name)
        if self._tails or self.is_cut_off:
            self._tails = {}
            self._assign()

    def step(self) -> bool:
        """Apply one slice of the changelogs, and return whether there was anything to read."""
        if not self._tails:
            return False
        with _without_garbage_collection():
            return self._apply_slice()

    def _apply_slice(self) -> bool:
        batches = self._reader.read_restore_batches(_SLICE_RECORDS)
        for tp, batch in batches.items():
            if tail := self._tails.get(tp):
                self._apply(tail, batch)
        self._end_loads()
        return bool(batches)

    def _end_loads(self) -> None:
        """End the bulk loads that are complete, without making the others wait for a flush."""
        loads = [tail for tail in self._tails.values() if tail.is_bulk]
        done = [tail for tail in loads if tail.offset >= tail.target]
        for tail in done:
            if len(done) == len(loads) or not tail.state.bulk_loader.is_flushing(tail.spec.name):
                tail.state.bulk_loader.end(tail.spec.name)
                tail.is_bulk = False

    def take_complete(self) -> list[TaskState]:
        """Stop following the tasks that are complete, and return their states."""
        waiting = {it.state for it in self._tails.values() if it.offset < it.target or it.is_bulk}
        done = {tp: tail for tp, tail in self._tails.items() if tail.state not in waiting}
        for tp, tail in done.items():
            del self._tails[tp]
            self._check_whole(tp, tail)
        if done:
            self._reader.unassign(done)
        if waiting and time.monotonic() - self._reported_at >= _REPORT_SECS:
            self._reported_at = time.monotonic()
            get_logger().info("restoring", tasks=len(waiting), offsets_to_go=self.remaining)
        return list(dict.fromkeys(tail.state for tail in done.values()))

    def close(self) -> None:
        self._reader.close()

    def _assign(self) -> None:
        self._reader.assign({tp: tail.offset for tp, tail in self._tails.items()})

    def _apply(self, tail: _Tail, batch: RestoreBatch) -> None:
        keys, values = batch.keys, batch.values
        if not all(values):  # copies of the progress are tombstones
            kept = [
                it[1] is not None or it[0] not in PROGRESS_KEYS
                for it in zip(keys, values, strict=True)
            ]
            keys, values = list(compress(keys, kept)), list(compress(values, kept))
        if tail.is_headless and tail.first_time_ms is None and keys and expires(tail.spec):
            tail.first_time_ms = time_in_changelog_key(keys[0])
        if batch.until <= tail.offset:
            return
        state, name, loader = tail.state, tail.spec.name, tail.state.bulk_loader
        tail.is_bulk = tail.is_bulk and tail.offset < tail.target and loader.can_load(name)
        tail.offset = batch.until
        if tail.is_bulk:
            loader.load(name, keys, values, batch.until)
            if tail.offset >= tail.target:
                loader.start_flush(name)
        else:
            state.restore(name, list(zip(keys, values, strict=True)), batch.until)
        self._status.counts["restored_records"] += len(keys)

    def _usable_offset(
        self, state: TaskState, spec: StoreSpec, tp: TopicPartition, held: range
    ) -> int:
        """The offset from which to restore a copy, given the offsets that Kafka still holds.

        A copy that the changelog cannot bring up to date is emptied.
        """
        topic_id, name = self._topics.found[tp[0]].id, spec.name
        if offset := state.restored_until(name):
            config = self._topics.configs[tp[0]]
            if reason := _why_unusable(state, name, topic_id, held, config):
                get_logger().warning(
                    "a store is restored from scratch",
                    store=name,
                    partition=tp[1],
                    reason=reason,
                )
                state.wipe(name)
                offset = 0
        state.set_note(name, "topic", topic_id)
        return offset

    def _check_whole(self, tp: TopicPartition, tail: _Tail) -> None:
        """Report it if Kafka has deleted changelog records that the store still needed.

        Kafka deletes old windows from a changelog all the time, which is harmless. But if the store
        still keeps the first window that is left, it would have kept those just before it too.
        """
        if not tail.is_headless:
            return
        if tail.first_time_ms is None or tail.state.still_keeps(tail.spec.name, tail.first_time_ms):
            self._status.counts["incomplete_restores"] += 1
            get_logger().error(
                "state may be missing: Kafka has deleted changelog records that were still needed",
                store=tail.spec.name,
                changelog=tp[0],
                partition=tp[1],
                advice="raise its retention.ms; `nakadipy streams reset` rebuilds the state",
            )


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pauses the cycle collector, for a block that frees all the many objects that it makes.

    They would outlive the young generations, and so set off one full collection after another.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _why_unusable(
    state: TaskState, name: str, topic_id: str, held: range, config: Mapping[str, str]
) -> str | None:
    """The reason why a copy must be restored from scratch, if there is one."""
    offset = state.restored_until(name)
    if state.note(name, "topic") != topic_id:
        return "its changelog has been deleted and made again"
    if offset not in held:
        return "its changelog no longer has the offset at which it stands"
    age_ms = clock.now_ms() - int(state.note(name, "saved") or 0)
    is_behind = offset < held[-1] - 1  # by more than its own transaction's marker
    if is_behind and age_ms > int(config["delete.retention.ms"]):
        return "it is so old that Kafka may have dropped deletions that it has not seen"
    return None
