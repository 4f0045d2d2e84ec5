"""The threads on which a publisher waits for Nakadi on behalf of coroutines."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from nakadipy.service.context import ServiceContext
from nakadipy.service.deadlines import POLL_SECS, RequestScope

# More would add little but contention for the GIL, which the loop needs too.
_MAX_THREADS = 16
_UNWINDING_SECS = 4 * POLL_SECS


class PublishingThreads:
    """Runs blocking calls for coroutines, a bounded number at a time, and passes cancellation on.

    The loop's default executor would not do. It has few threads, and an outage of Nakadi would take
    them all from the loop's name look-ups and the application's own work.
    """

    def __init__(self) -> None:
        # By process id, since a forked child has none of its parent's threads.
        self._pools: dict[int, ThreadPoolExecutor] = {}

    async def run(self, call: Callable[[], int]) -> int:
        """Make the call in the caller's context, and return its result."""
        context = ServiceContext()

        def scoped() -> int:
            with RequestScope(context):
                return call()

        work = self._pool().submit(contextvars.copy_context().run, scoped)
        try:
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            context.stop.request()
            if not work.cancel():
                # So that nothing is sent after the caller has gone on, perhaps to try again.
                unwinding = asyncio.gather(asyncio.wrap_future(work), return_exceptions=True)
                await asyncio.wait([unwinding], timeout=_UNWINDING_SECS)
            raise

    def release(self) -> None:
        """Let the threads end once their calls have. A later call starts new ones."""
        if pool := self._pools.pop(os.getpid(), None):
            pool.shutdown(wait=False)

    def _pool(self) -> ThreadPoolExecutor:
        return self._pools.get(os.getpid()) or self._pools.setdefault(
            os.getpid(), ThreadPoolExecutor(_MAX_THREADS, "publish-async")
        )
