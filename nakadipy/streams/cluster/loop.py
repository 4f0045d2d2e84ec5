"""The processing thread: read, restore, process and commit, in turns."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress

import structlog

from nakadipy.kafka.errors import KafkaUnavailableError, TopicError, TransactionLostError
from nakadipy.kafka.messages import End, Message, TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader
from nakadipy.monitoring.health import AppState, State
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.streams.cluster.global_stores import GlobalStores
from nakadipy.streams.cluster.housekeeping import Housekeeping
from nakadipy.streams.cluster.mismatch import check_before_joining
from nakadipy.streams.cluster.record_collector import KafkaRecordCollector
from nakadipy.streams.cluster.status import Stopped
from nakadipy.streams.cluster.tasks import Tasks
from nakadipy.streams.runtime.commit import Checkpoint, commit_tasks
from nakadipy.streams.runtime.task import RuntimeContext
from nakadipy.support import clock

_READ_RECORDS = 2000
_WAIT_SECS = 0.05
_TURN_SECS = 0.1
_SURVEY_SECS = 0.5
_MOST_QUEUED_BYTES = 8 * 1024 * 1024
_BYTES_PER_MESSAGE = 300
_MOST_UNSAVED_ENTRIES = 200_000


class Loop:
    """Making one checks the clients' settings. `run` returns after a stop, or raises."""

    def __init__(self, link: InstanceContext, cleanup: ExitStack) -> None:
        self._link = link
        self._status = link.status
        self._cleanup = cleanup
        cleanup.callback(link.close)
        self._collector = KafkaRecordCollector(link)
        cleanup.callback(lambda: self._collector.writer.close())
        self._runtime = RuntimeContext(
            link.topics.plan, self._collector, clock.now_ms, dropped=link.status.dropped
        )
        self.tasks = Tasks(link, self._runtime)
        cleanup.callback(self.tasks.close)
        self.global_stores: GlobalStores | None = None
        self._reader = GroupReader(link.clients, link.client_id, link.application_id)
        cleanup.callback(self._leave_group)
        self._paused: set[TopicPartition] = set()
        self._has_backlog = self._is_behind = self._is_restoring = False
        self._committed_at = self._survey_at = 0.0
        self._turns = 0

    def run(self) -> None:
        link = self._link
        with suppress(Stopped):
            link.patiently(lambda: link.topics.prepare(link.admin))
            self._runtime.changelog_ids = link.topics.changelog_ids
            self._housekeeping = Housekeeping(link)
            self._cleanup.callback(self._housekeeping.close)
            self._collector.start()  # first: it ends the transaction that a crash left open
            link.patiently(lambda: check_before_joining(link, self._reader, self.tasks.topics))
            self.global_stores = GlobalStores(link, self._runtime, self._cleanup)
            self.global_stores.load()
            self._join_group()
            while not self._status.stop.is_set():
                self._turn_or_recover()
        if self._has_uncommitted_work:
            try:
                self._commit()
            except Stopped as stopped:
                raise TransactionLostError(f"the last commit was given up: {stopped}") from None

    def _turn_or_recover(self) -> None:
        try:
            self._turn()
        except KafkaUnavailableError as error:
            self._link.wait_after(error)
        except TransactionLostError as error:
            # A new member reads the committed offsets afresh, and learns what it still owns.
            self._give_up(str(error))
            self._leave_group()
            self._reader = GroupReader(
                self._link.clients, self._link.client_id, self._link.application_id
            )
            self._join_group()
        except Stopped as stopped:
            if self._has_uncommitted_work:  # a commit was cut short, and cannot be taken up again
                raise TransactionLostError(f"the last commit was given up: {stopped}") from None
            raise

    def _turn(self) -> None:
        assert self.global_stores is not None
        # One record keeps the membership alive while there is work left from the last turn.
        is_busy = self._has_backlog or self._is_restoring
        most = 1 if self._has_backlog else _READ_RECORDS
        self._deliver(items := self._reader.read(most, 0 if is_busy else _WAIT_SECS))
        self._is_behind = len(items) == most
        self._is_restoring = self.global_stores.step()
        self._is_restoring |= self.tasks.advance(self._reader, self._housekeeping.standbys)
        self._process()
        self._regulate_inputs()
        self._collector.writer.serve_reports()
        if self._has_uncommitted_work and self._is_commit_due:
            self._commit()
        self._report()

    def _deliver(self, items: Iterable[Message | End]) -> None:
        inputs, intercept = self.tasks.inputs, self._link.extensions.on_consume
        topic = partition = source = None
        for item in items:
            if item.partition != partition or item.topic != topic:
                topic, partition = item.topic, item.partition
                source = inputs.get((topic, partition))
            if source is None:
                if type(item) is Message:  # going on would skip it
                    raise TransactionLostError(f"{item.topic} was read before its task could start")
            elif isinstance(item, Message):
                source.queue.append(item if intercept is None else intercept(item))
                source.caught_up = False
            else:
                source.reached_end(item.offset)
        if self._reader.vanished:
            self._check_sources()

    def _process(self) -> None:
        tasks = list(self.tasks.running.values())
        deadline = time.monotonic() + min(_TURN_SECS, self._link.settings.commit_interval_secs())
        self._turns += 1
        self._has_backlog = False
        for number in range(len(tasks)):
            task = tasks[(number + self._turns) % len(tasks)]  # each in turn goes first
            before = task.processed
            self._has_backlog = self._has_backlog or task.process_until(deadline, time.monotonic)
            self._status.counts["processed"] += task.processed - before
            task.tick()

    def _regulate_inputs(self) -> None:
        """An input piles up only while its task waits for another one."""
        for tp, source in self.tasks.inputs.items():
            queue = source.queue
            size = len(queue) * (len(queue[-1].value or b"") + _BYTES_PER_MESSAGE) if queue else 0
            if size > _MOST_QUEUED_BYTES and tp not in self._paused:
                self._paused.add(tp)
                self._reader.pause([tp])
            elif size < _MOST_QUEUED_BYTES // 2 and tp in self._paused:
                self._paused.remove(tp)
                self._reader.resume([tp])

    @property
    def _has_uncommitted_work(self) -> bool:
        return self._collector.writer.has_written or any(
            t.needs_commit for t in self.tasks.running.values()
        )

    @property
    def _is_commit_due(self) -> bool:
        unsaved = sum(task.state.unsaved_entries for task in self.tasks.running.values())
        interval = self._link.settings.commit_interval_secs(is_behind=self._is_behind)
        return time.monotonic() >= self._committed_at + interval or unsaved > _MOST_UNSAVED_ENTRIES

    def _commit(self) -> None:
        began = time.monotonic()
        due = [task for task in self.tasks.running.values() if task.needs_commit]
        commit_tasks(due, self._commit_log)
        self._status.counts["commits"] += 1
        self._status.commit_time.record(time.monotonic() - began)
        self._committed_at = time.monotonic()

    def _commit_log(self, checkpoints: Sequence[Checkpoint]) -> dict[TopicPartition, int]:
        """Offsets go into every transaction, because only they let the group fence a zombie."""
        topics = self._link.topics
        offsets = {
            (topics.in_kafka(topic), task.state.partition): Committed(offset, progress)
            for task, positions, progress in checkpoints
            for topic, offset in positions.items()
        }
        ends = self._collector.writer.commit(offsets, self._reader)
        self._housekeeping.note_commit({tp: it.offset for tp, it in offsets.items()})
        names = {in_kafka: name for name, in_kafka in topics.internal.items()}
        return {(names[topic], partition): end for (topic, partition), end in ends.items()}

    def _join_group(self) -> None:
        if self.tasks.topics:
            self._reader.join(self.tasks.topics, self._on_assigned, self._on_revoked, self._on_lost)
        else:
            self.tasks.assign([])

    def _leave_group(self) -> None:
        self._release()
        self._reader.close()

    def _on_assigned(self, partitions: list[TopicPartition]) -> None:
        self._status.counts["rebalances"] += 1
        self._housekeeping.note_rebalance()
        self.tasks.assign(partitions)

    def _on_revoked(self) -> None:
        if self.tasks.assigned is None:
            return
        self._status.move_to(AppState.REBALANCING)
        try:
            if self._has_uncommitted_work:
                self._commit()
        except TransactionLostError as error:
            self._give_up(str(error))
        finally:
            self._release()

    def _on_lost(self) -> None:
        if self.tasks.assigned is not None:
            self._give_up("the group has gone on without this instance")

    def _give_up(self, reason: str) -> None:
        self._status.move_to(AppState.REBALANCING)
        self._status.counts["lost_commits"] += 1
        structlog.get_logger("nakadipy").warning("going back to the last commit", reason=reason)
        self._release()
        self._collector.start_over()

    def _release(self) -> None:
        self._paused.clear()
        self._status.active_tasks, self._status.lag = (), {}
        self.tasks.release()

    def _check_sources(self) -> None:
        names = {topic for topic, _ in self._reader.vanished}
        self._reader.vanished.clear()
        with suppress(KafkaUnavailableError):
            if gone := names - self._link.admin.topics(names).keys():
                raise TopicError(f"topic {min(gone)!r} was deleted while it was being read")

    def _report(self) -> None:
        status, tasks = self._status, self.tasks
        is_running = tasks.are_all_running
        if time.monotonic() >= self._survey_at or is_running != (status.state is AppState.RUNNING):
            self._survey_at = time.monotonic() + _SURVEY_SECS
            self._survey()
        if is_running:
            status.doing(State.CONSUMING)
            status.move_to(AppState.RUNNING)
        elif status.stop.is_set():
            return  # `waiting` would raise, and cost the running tasks their last commit
        elif tasks.assigned is None:
            status.waiting(State.WAITING_FOR_PARTITIONS, "the group is dealing out the partitions")
        else:
            progress = status.doing if self._is_restoring else status.waiting
            progress(State.RESTORING, f"{tasks.restorer.remaining:,} changelog offsets to go")

    def _survey(self) -> None:
        status, tasks = self._status, self.tasks
        status.active_tasks = tuple(task.id for _, task in sorted(tasks.running.items()))
        standbys = () if tasks.assigned is None else tasks.states.keys() - tasks.assigned
        status.standby_tasks = tuple(
            f"{number}_{partition}" for number, partition in sorted(standbys)
        )
        status.restore_remaining = 0 if tasks.are_all_running else tasks.restorer.remaining
        ends = {tp: self._reader.known_end(tp) for tp in tasks.inputs}
        status.lag = {
            tp: max(0, end - (tasks.inputs[tp].position or 0))
            for tp, end in ends.items()
            if end is not None
        }
        if tasks.are_all_running:
            restorable = [
                spec.name
                for spec in self._link.topics.plan.stores.values()
                if spec.changelog is not None
            ]
            in_use = [(name, key[1]) for key, state in tasks.states.items() for name in state.specs]
            self._link.folder.drop_unused(restorable, in_use)
