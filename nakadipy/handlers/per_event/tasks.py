"""The tasks on the event loop that make an async handler's calls."""

import asyncio
from collections.abc import Callable

from nakadipy.handlers.per_event.calls import EventCalls
from nakadipy.handlers.per_event.work import Run


class TaskPool:
    """Runs the runs that it is given, `most` at once, and gives them back.

    Its tasks last and take run after run, because a new task for each would halve the throughput.
    Only the loop's thread may use it.
    """

    def __init__(self, calls: EventCalls, most: int, give_back: Callable[[Run], None]) -> None:
        self._most = most
        self._calls = calls
        self._give_back = give_back
        self._runs: asyncio.Queue[Run] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._busy = 0

    def start(self, runs: list[Run]) -> None:
        for run in runs:
            self._runs.put_nowait(run)
        for _ in range(min(self._most, self._busy + self._runs.qsize()) - len(self._tasks)):
            task = asyncio.create_task(self._work(), name="nakadipy-event-handler")
            self._tasks.add(task)
            task.add_done_callback(self._forget)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _work(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        while not task.cancelling():  # a call takes the cancellation for its own failure
            run = await self._runs.get()
            self._busy += 1
            await self._calls.make_async(run)
            self._busy -= 1
            self._give_back(run)
            del run  # an idle task must not keep a batch

    def _forget(self, task: asyncio.Task[None]) -> None:
        """A task has been cancelled. The runs that it might have taken go back unstarted."""
        self._tasks.remove(task)
        while not self._runs.empty():
            self._give_back(self._runs.get_nowait())
