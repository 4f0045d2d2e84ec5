"""Keeps an application's status up to date with its tasks."""

import time

from nakadipy.kafka.readers import GroupReader
from nakadipy.monitoring.health import AppState, State
from nakadipy.service.logs import get_logger
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.tasks import Tasks
from nakadipy.support.clock import LogThrottle

_REFRESH_SECS = 0.5
_QUIET_SECS = 10.0
_REPEAT_SECS = 60.0
_STUCK_SECS = 300.0


class Reporter:
    """Sets the state and health after each turn, and the gauges twice a second."""

    def __init__(self, tasks: Tasks, status: Status) -> None:
        self._tasks = tasks
        self._status = status
        self._refresh_at = 0.0
        self._waiting_since: dict[object, float] = {}
        self._throttle = LogThrottle(_REPEAT_SECS)

    def report(self, reader: GroupReader, *, is_restoring: bool) -> None:
        """Report on a turn. `is_restoring` says whether it found records to restore.

        Raises:
            Stopped: A stop was requested just as the instance was found to be waiting.
        """
        status, tasks = self._status, self._tasks
        is_running = tasks.are_all_running
        if time.monotonic() >= self._refresh_at or is_running != (status.state is AppState.RUNNING):
            self._refresh_at = time.monotonic() + _REFRESH_SECS
            self._refresh_gauges(reader)
        if is_running:
            status.doing(State.CONSUMING)
            status.move_to(AppState.RUNNING)
        elif status.stop.requested:
            return  # `waiting` would raise, and cost the running tasks their last commit
        elif tasks.assigned is None:
            status.waiting(State.WAITING_FOR_PARTITIONS, "the group is dealing out the partitions")
        else:
            show = status.doing if is_restoring else status.waiting
            show(State.RESTORING, f"{tasks.restore_remaining:,} changelog offsets to go")

    def report_wait(self, reader: GroupReader) -> None:
        """Keep the state and the gauges up to date during a turn in which a step waits."""
        if time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + _REFRESH_SECS
            self._refresh_gauges(reader)
        if self._tasks.are_all_running:
            self._status.move_to(AppState.RUNNING)

    def _refresh_gauges(self, reader: GroupReader) -> None:
        status, tasks = self._status, self._tasks
        status.active_tasks = tuple(task.id for _, task in sorted(tasks.running.items()))
        standbys = () if tasks.assigned is None else tasks.states.keys() - tasks.assigned
        status.standby_tasks = tuple(
            f"{number}_{partition}" for number, partition in sorted(standbys)
        )
        status.restore_remaining = 0 if tasks.are_all_running else tasks.restore_remaining
        status.clocks = {
            place: reading
            for task in tasks.running.values()
            for place, reading in task.clocks().items()
        }
        self._report_waits()
        ends = {tp: reader.known_end(tp) for tp in tasks.inputs}
        status.lag = {
            tp: max(0, end - (tasks.inputs[tp].position or 0))
            for tp, end in ends.items()
            if end is not None
        }

    def _report_waits(self) -> None:
        """Say so when clocks or lookups have stood still for a while, and whom they wait for."""
        clocks = {
            (place, reading.time_ms): reading.held_by
            for place, reading in self._status.clocks.items()
            if reading.held_by is not None
        }
        tables = {
            (task.id, source.position): task.awaited_table
            for task in self._tasks.running.values()
            for source in task.inputs.values()
            if task.awaited_table is not None and source.queue
        }
        now, since = time.monotonic(), self._waiting_since
        self._waiting_since = since = {wait: since.get(wait, now) for wait in (*clocks, *tables)}
        for_clocks, for_tables = (
            ", ".join(
                sorted({who for wait, who in waits.items() if now - since[wait] > _QUIET_SECS})
            )
            for waits in (clocks, tables)
        )
        if for_clocks and self._throttle.due("clocks"):
            is_stuck = now - min(since[wait] for wait in clocks) > _STUCK_SECS
            log = get_logger().warning if is_stuck else get_logger().info
            log("clocks wait for what is behind", held_by=for_clocks)
        detail = (
            f"records wait until their table is loaded from {for_tables}" if for_tables else None
        )
        self._status.show_trouble("tables", State.RESTORING, detail)
        if detail and self._throttle.due("tables"):
            get_logger().info(detail)
