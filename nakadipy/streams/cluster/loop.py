"""The processing thread: it reads, restores, processes and commits, in turns."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from nakadipy.kafka.errors import (
    KafkaUnavailableError,
    ProducerStalledError,
    TopicError,
    TransactionLostError,
)
from nakadipy.kafka.messages import Message, TopicPartition
from nakadipy.kafka.readers import GroupReader
from nakadipy.monitoring.health import AppState, State
from nakadipy.service.logs import get_logger
from nakadipy.service.stop import Stopped
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.assignment import OtherTopologyError
from nakadipy.streams.cluster.commit_pace import CommitPace
from nakadipy.streams.cluster.committer import Committer
from nakadipy.streams.cluster.global_stores import GlobalStores
from nakadipy.streams.cluster.housekeeping import Housekeeping
from nakadipy.streams.cluster.record_collector import KafkaRecordCollector
from nakadipy.streams.cluster.reporter import Reporter
from nakadipy.streams.cluster.slow_start import SlowStart
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.tasks import Tasks
from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.runtime.retrying import WaitEnded
from nakadipy.streams.runtime.task import Task

_READ_RECORDS = 2000
_READ_AT_ONCE = 500  # 700 of confluent_kafka's messages would set off Python's garbage collector
_WAIT_SECS = 0.05
_TURN_SECS = 0.1
_SHARE_SECS = 0.005
_MOST_QUEUED_BYTES = 8 * 1024 * 1024
_BYTES_PER_MESSAGE = 300


class Loop:
    """An instance as a member of its consumer group.

    A turn is short, so that the group hears from the member often and a stop is noticed soon. If
    Kafka is unavailable, the turn is tried again. If the transaction is lost, the loop drops its
    tasks and joins the group again. Any other error ends it.

    A step's wait for a retry makes a turn long. `while_step_waits` then does the turn's duties.

    Args:
        open_reader: Makes a member of the group that has not joined yet.
        on_consume: The interceptors, if there are any.
        pace: It gives the commit interval.
    """

    def __init__(
        self,
        *,
        open_reader: Callable[[], GroupReader],
        on_consume: Callable[[Message], Message] | None,
        tasks: Tasks,
        global_stores: GlobalStores,
        collector: KafkaRecordCollector,
        committer: Committer,
        housekeeping: Housekeeping,
        reporter: Reporter,
        admin: InstanceAdmin,
        status: Status,
        pace: CommitPace,
    ) -> None:
        self.reader = open_reader()
        self._open_reader = open_reader
        self._on_consume = on_consume
        self._tasks = tasks
        self._global_stores = global_stores
        self._collector = collector
        self._committer = committer
        self._housekeeping = housekeeping
        self._reporter = reporter
        self._admin = admin
        self._status = status
        self._commit_interval_secs = pace.interval_secs
        self._paused: set[TopicPartition] = set()
        self._has_backlog = False
        """Whether the last turn left records that a task could have processed."""
        self._is_restoring = False
        """Whether the last turn read any records for a store."""
        self._turns = 0
        self._slow_start = SlowStart()
        self._may_read = False
        """Whether a waiting step may read. A rebalance must not unwind a global store's step."""
        self._is_rebalancing = False
        self._is_step_waiting = False
        """Whether the present read is made in the middle of a record, where nothing can commit."""
        self._is_abandoned = False
        """Whether a stop has ended a step's wait, after which nothing may be committed."""

    def run(self) -> None:
        """Join the group, and take turns until a stop. That may raise `Stopped`."""
        self._admin.retry(self._tasks.require_like_members)
        self._join_group()
        while not self._status.stop.requested:
            self._admin.retry(lambda: self._status.track(self._turn_or_rejoin))

    def commit_last(self) -> None:
        """Commit what was processed before the stop."""
        try:
            if not self._is_abandoned:
                self._committer.commit(self.reader)
        except WaitEnded:
            pass
        except Stopped as stopped:
            raise _given_up(stopped) from None

    def while_step_waits(self, reason: str) -> None:
        """Show that a step waits for a retry, and keep this member in its group meanwhile.

        Raises:
            WaitEnded: A stop or a rebalance has come, or reading has failed, which is the cause.
        """
        self._slow_start.has_waited = True
        self._status.doing(State.RETRYING, reason)
        if self._status.stop.requested:
            self._is_abandoned = True
            get_logger().warning("stopped while a step was waiting", reason=reason)
            raise WaitEnded(reason)
        if self._is_rebalancing:  # the whole group would wait
            raise WaitEnded(reason)
        if not self._may_read:
            return
        running, self._is_step_waiting = self._tasks.running, True
        try:
            self._read(1, 0)
            self._regulate_inputs()
            self._reporter.report_wait(self.reader)
        except Exception as error:  # as it is, it could pass for an error of the step
            raise WaitEnded(reason) from error
        finally:
            self._is_step_waiting = False
        if self._tasks.running is not running:
            raise WaitEnded(reason)

    def leave_group(self) -> None:
        self._release()
        self.reader.close()

    def _turn_or_rejoin(self) -> None:
        if self._status.stop.requested:  # during the wait before this attempt
            return
        try:
            self._turn()
        except ProducerStalledError as error:
            # A failover does this to all instances. If all left, Kafka would delay the new group.
            self._go_back(str(error))
            self._admin.renew()  # only now has the new producer shown that the failover is done
            self._join_group()
        except TransactionLostError as error:
            # A new member reads the committed offsets afresh, and learns what it still owns.
            self._go_back(str(error))
            self.leave_group()
            self.reader = self._open_reader()
            if isinstance(error, OtherTopologyError):
                self._admin.retry(self._tasks.require_like_members)
            self._join_group()
        except WaitEnded:
            raise
        except Stopped as stopped:
            # A commit that was cut short cannot be taken up again.
            if self._committer.has_uncommitted_work:
                raise _given_up(stopped) from None
            raise

    def _turn(self) -> None:
        self._claim_unassigned()
        # Reading one record keeps the membership alive while work is left from the last turn.
        # Overlapping calls need the keys of many partitions, so reading then runs ahead.
        most = 1 if self._has_backlog and not self._overlaps_calls else _READ_RECORDS
        is_busy = self._has_backlog or self._is_restoring
        count = self._read(most, 0 if is_busy else _WAIT_SECS)
        self._is_restoring = self._global_stores.step()
        self._is_restoring |= self._tasks.advance(self.reader, self._housekeeping.standbys)
        self._tasks.age_standbys(self._housekeeping.standby_progress)
        self._may_read = True
        try:
            self._process_and_commit(is_behind=count == most)
        except WaitEnded as ended:
            self._drop_interrupted_work(ended)
        finally:
            self._may_read = False
        self._reporter.report(self.reader, is_restoring=self._is_restoring)
        self._tasks.drop_unused_copies()

    def _process_and_commit(self, *, is_behind: bool) -> None:
        self._process()
        self._regulate_inputs()
        self._collector.writer.serve_reports()
        is_behind |= self._has_backlog and self._overlaps_calls  # each commit drains the calls
        interval_secs = self._commit_interval_secs(is_behind=is_behind)
        if self._committer.is_due(0 if self._slow_start.is_on else interval_secs):
            self._committer.commit(self.reader)
            self._slow_start.note_commit()

    def _drop_interrupted_work(self, ended: WaitEnded) -> None:
        """Returns only after a rebalance, which has dropped the tasks already."""
        if self._is_abandoned:
            raise ended
        if isinstance(cause := ended.__cause__, KafkaUnavailableError):
            # The turn cannot just be tried again, because a record is half done.
            raise TransactionLostError(str(cause)) from None
        if cause is not None:
            raise cause

    def _read(self, most: int, wait_secs: float) -> int:
        """Read into the queues of the tasks' inputs, and return how many records and ends came."""
        count = last = self._read_once(min(most, _READ_AT_ONCE), wait_secs)
        while last == _READ_AT_ONCE and count < most:
            count += (last := self._read_once(_READ_AT_ONCE, 0))
        return count

    def _read_once(self, most: int, wait_secs: float) -> int:
        runs, intercept = self.reader.read_runs(most, wait_secs), self._on_consume
        for run in runs:
            first = run[0]
            source = self._tasks.inputs.get((first.topic, first.partition))
            if not isinstance(run, list):
                if source is not None:
                    source.reached_end(first.offset)
            elif source is None:  # going on would skip them
                raise TransactionLostError(f"{first.topic} was read before its task could start")
            else:
                source.queue.extend(run if intercept is None else map(intercept, run))
                source.caught_up = False
        if self.reader.vanished:
            self._check_sources()
        return sum(map(len, runs))

    def _process(self) -> None:
        """Let the tasks work through their queues, until the turn's time is up."""
        tasks = list(self._tasks.running.values())
        deadline = time.monotonic() + min(_TURN_SECS, self._commit_interval_secs())
        self._turns += 1
        self._has_backlog = False
        ticked_secs = 0.0
        clock = self._slow_start.clock if self._slow_start.is_on else time.monotonic
        if self._overlaps_calls:
            self._has_backlog = self._share_turn(tasks, deadline, clock)
        for number in range(len(tasks)):
            task = tasks[(number + self._turns) % len(tasks)]  # each turn, another goes first
            before = task.processed
            self._has_backlog = self._has_backlog or task.process_until(deadline, clock)
            self._status.counts["processed"] += task.processed - before
            # A watermark can close windows in hundreds of tasks at once. The rest get a later turn.
            if ticked_secs < _TURN_SECS:
                began = time.monotonic()
                task.tick()
                ticked_secs += time.monotonic() - began

    @property
    def _overlaps_calls(self) -> bool:
        return any(task.overlaps_calls for task in self._tasks.running.values())

    def _share_turn(self, tasks: list[Task], deadline: float, clock: Callable[[], float]) -> bool:
        """Go round the tasks quickly, so that all have calls under way. True if work is left."""
        busy = deque(tasks)
        busy.rotate(-self._turns)
        while busy:
            task = busy.popleft()
            before = task.processed
            has_more = task.process_until(min(deadline, time.monotonic() + _SHARE_SECS), clock)
            self._status.counts["processed"] += task.processed - before
            if has_more:
                if clock() >= deadline:
                    return True
                busy.append(task)
        return False

    def _regulate_inputs(self) -> None:
        """Pause a partition whose queue is full, as it gets while its task waits for another."""
        for tp, source in self._tasks.inputs.items():
            queue = source.queue
            if queue and source.open_until != LAST_TIME:  # so that one wait serves a whole backlog
                source.log_end = self.reader.known_end(tp) or 0
            size = len(queue) * (len(queue[-1].value or b"") + _BYTES_PER_MESSAGE) if queue else 0
            if size > _MOST_QUEUED_BYTES and tp not in self._paused:
                self._paused.add(tp)
                self.reader.pause([tp])
            elif size < _MOST_QUEUED_BYTES // 2 and tp in self._paused:
                self._paused.remove(tp)
                self.reader.resume([tp])

    def _check_sources(self) -> None:
        """Ask Kafka about the topics that the reader has missed, and end if one is really gone."""
        names = {topic for topic, _ in self.reader.vanished}
        self.reader.vanished.clear()
        with suppress(KafkaUnavailableError):
            if gone := names - self._admin.current.expected_topics(names).keys():
                raise TopicError(f"topic {min(gone)!r} was deleted while it was being read")

    def _claim_unassigned(self) -> None:
        """Have the partitions dealt out again, if the last rebalance has left some out."""
        if self._tasks.assigned is not None and (topics := self._housekeeping.unassigned):
            get_logger().warning(
                "the group has left partitions unassigned; joining it again", topics=topics
            )
            self._housekeeping.note_rebalance()
            self._join_group()

    def _join_group(self) -> None:
        if topics := self._tasks.source_topics:
            self.reader.join(topics, self._on_assigned, self._on_revoked, self._on_lost)
        else:  # the topology has only global stores
            self._tasks.assign([])

    def _on_assigned(self, partitions: list[TopicPartition]) -> None:
        self._status.counts["rebalances"] += 1
        self._housekeeping.note_rebalance()
        self._tasks.assign(partitions)

    def _on_revoked(self) -> None:
        if self._tasks.assigned is None:
            return
        self._status.move_to(AppState.REBALANCING)
        if self._is_step_waiting:
            self._go_back("a rebalance has come while a step was waiting")
            return
        self._is_rebalancing = True
        try:
            with suppress(KafkaUnavailableError):
                self._tasks.heed_versions()
            self._committer.commit(self.reader)
        except (TransactionLostError, WaitEnded) as error:
            self._go_back(str(error))
        finally:
            self._is_rebalancing = False
            self._release()

    def _on_lost(self) -> None:
        if self._tasks.assigned is not None:
            self._go_back("the group has gone on without this instance")

    def _go_back(self, reason: str) -> None:
        """Drop the tasks and the producer, with all that they have done since the last commit."""
        self._status.move_to(AppState.REBALANCING)
        self._status.counts["lost_commits"] += 1
        get_logger().warning("going back to the last commit", reason=reason)
        running = self._tasks.running.values()
        self._slow_start.note_loss(has_deferred_work=any(task.defers_work for task in running))
        self._release()
        self._collector.start_over()

    def _release(self) -> None:
        self._paused.clear()
        self._status.active_tasks, self._status.lag, self._status.clocks = (), {}, {}
        self._tasks.release()


def _given_up(stopped: Stopped) -> TransactionLostError:
    return TransactionLostError(f"the last commit was given up: {stopped}")
