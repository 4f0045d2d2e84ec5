"""Brings this instance's copies of stores up to their changelogs, a slice at a time."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import structlog

from nakadipy.kafka.errors import TopicError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import LogReader, RestoreBatch
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.streams.cluster.topics import expires
from nakadipy.streams.state.layouts import time_in_changelog_key
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.task_state import TaskState
from nakadipy.support import clock

_SLICE_RECORDS = 10_000
_REPORT_SECS = 5


@dataclass
class _Tail:
    state: TaskState
    spec: StoreSpec
    offset: int
    target: int
    is_headless: bool
    """It starts empty, and Kafka has deleted the changelog's beginning."""
    first_time_ms: int | None = None


class Restorer:
    def __init__(self, link: InstanceContext) -> None:
        self._link = link
        self._reader = LogReader(link.clients, f"{link.application_id}-restore")
        self._tails: dict[TopicPartition, _Tail] = {}
        self._reported_at = 0.0

    @property
    def is_cut_off(self) -> bool:
        """A changelog was truncated or deleted meanwhile, so `follow` must be called again."""
        return bool(self._reader.vanished)

    @property
    def remaining(self) -> int:
        return sum(max(0, tail.target - tail.offset) for tail in self._tails.values())

    def follow(self, states: Collection[TaskState]) -> None:
        """These and no others. Each is complete at its changelogs' ends as of now."""
        self.stop()
        admin, topics = self._link.admin, self._link.topics
        wanted = {
            (topics.in_kafka(spec.changelog_topic), state.partition): (state, spec)
            for state in states
            for spec in state.logged
        }
        found = admin.topics(names := {topic for topic, _ in wanted})
        if changed := [name for name in names if found.get(name) != topics.found[name]]:
            raise TopicError(f"changelog {changed[0]!r} was deleted or resized while in use")
        starts, ends = admin.starts(wanted), admin.ends(wanted)
        for tp, (state, spec) in wanted.items():
            offset = self._usable_offset(state, spec, tp, range(starts[tp], ends[tp] + 1))
            is_headless = offset < starts[tp]
            self._tails[tp] = _Tail(state, spec, max(offset, starts[tp]), ends[tp], is_headless)
        self._assign()

    def stop(self) -> None:
        if self._tails or self.is_cut_off:
            self._tails = {}
            self._assign()

    def step(self) -> bool:
        """Whether there was anything to read."""
        if not self._tails:
            return False
        batches = self._reader.read_restore_batches(_SLICE_RECORDS)
        for tp, batch in batches.items():
            if tail := self._tails.get(tp):
                self._apply(tail, batch)
        return bool(batches)

    def take_complete(self) -> list[TaskState]:
        """Those that are no longer followed, because they need nothing more."""
        waiting = {tail.state for tail in self._tails.values() if tail.offset < tail.target}
        done = {tp: tail for tp, tail in self._tails.items() if tail.state not in waiting}
        for tp, tail in done.items():
            del self._tails[tp]
            self._check_whole(tp, tail)
        if done:
            self._reader.unassign(done)
        if waiting and time.monotonic() - self._reported_at >= _REPORT_SECS:
            self._reported_at = time.monotonic()
            structlog.get_logger("nakadipy").info(
                "restoring", tasks=len(waiting), offsets_to_go=self.remaining
            )
        return list(dict.fromkeys(tail.state for tail in done.values()))

    def close(self) -> None:
        self._reader.close()

    def _assign(self) -> None:
        self._reader.assign({tp: tail.offset for tp, tail in self._tails.items()})

    def _apply(self, tail: _Tail, batch: RestoreBatch) -> None:
        if tail.is_headless and tail.first_time_ms is None and batch.entries and expires(tail.spec):
            tail.first_time_ms = time_in_changelog_key(batch.entries[0][0])
        if batch.until > tail.offset:
            tail.offset = batch.until
            tail.state.restore(tail.spec.name, batch.entries, batch.until)
            self._link.status.counts["restored_records"] += len(batch.entries)

    def _usable_offset(
        self, state: TaskState, spec: StoreSpec, tp: TopicPartition, held: range
    ) -> int:
        """A copy that the changelog cannot bring up to date is emptied."""
        topic_id, name = self._link.topics.found[tp[0]].id, spec.name
        if offset := state.restored_until(name):
            config = self._link.topics.configs[tp[0]]
            if reason := _why_unusable(state, name, topic_id, held, config):
                structlog.get_logger("nakadipy").warning(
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
        """Old windows go from a changelog all the time. If the first one left is still kept by the
        store, though, those just before it would have been too."""
        if not tail.is_headless:
            return
        if tail.first_time_ms is None or tail.state.still_keeps(tail.spec.name, tail.first_time_ms):
            self._link.status.counts["incomplete_restores"] += 1
            structlog.get_logger("nakadipy").error(
                "state may be missing: Kafka has deleted changelog records that were still needed",
                store=tail.spec.name,
                changelog=tp[0],
                partition=tp[1],
                advice="raise its retention.ms; `nakadipy streams reset` rebuilds the state",
            )


def _why_unusable(
    state: TaskState, name: str, topic_id: str, held: range, config: Mapping[str, str]
) -> str | None:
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
