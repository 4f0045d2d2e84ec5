"""Keeps an application's status up to date with its tasks."""

import time

from nakadipy.kafka.readers import GroupReader
from nakadipy.monitoring.health import AppState, State
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.tasks import Tasks

_REFRESH_SECS = 0.5


class Reporter:
    """Sets the state and health after each turn, and the gauges twice a second."""

    def __init__(self, tasks: Tasks, status: Status) -> None:
        self._tasks = tasks
        self._status = status
        self._refresh_at = 0.0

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

    def _refresh_gauges(self, reader: GroupReader) -> None:
        status, tasks = self._status, self._tasks
        status.active_tasks = tuple(task.id for _, task in sorted(tasks.running.items()))
        standbys = () if tasks.assigned is None else tasks.states.keys() - tasks.assigned
        status.standby_tasks = tuple(
            f"{number}_{partition}" for number, partition in sorted(standbys)
        )
        status.restore_remaining = 0 if tasks.are_all_running else tasks.restore_remaining
        ends = {tp: reader.known_end(tp) for tp in tasks.inputs}
        status.lag = {
            tp: max(0, end - (tasks.inputs[tp].position or 0))
            for tp, end in ends.items()
            if end is not None
        }
