"""The concurrent worker: the loop's thread only reads, and other threads call the handler."""

import functools
import math
import threading
import time
from collections.abc import Callable, Hashable

from nakadipy.errors import UnparsableBatchError
from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.head_of_line import HeadOfLineBlocking
from nakadipy.handlers.hook_lock import HookLock
from nakadipy.handlers.per_event.pool import EventPool
from nakadipy.handlers.queues import BatchQueues
from nakadipy.handlers.routes import Routing, StartedRoutes, unrouted
from nakadipy.handlers.runner import Runner
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.context import PAUSE_POLL_SECS, running_for
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.state import Ending
from nakadipy.subscription.stored_cursors import owned_partitions

# For what changes without a notification: a stop, a deadline, a stream that is given up.
_POLL_SECS = 0.05
_WIND_DOWN_SECS = 0.5
# Refilling each place as it comes free would cost quick handlers a change of thread per batch.
_REFILL_SECS = 0.004
_HOOKS_OF_A_BUFFER = ("on_tick", "on_stream_end", "on_stop")


class ConcurrentWorker:
    """A dispatcher that runs the batches of different partitions at the same time.

    A handler that was given as an instance is shared by all threads. Otherwise each thread makes
    its own. When a stream ends, its session is put into the queues behind its last batches, and a
    thread that reaches it there calls `on_stream_end` and releases it.

    All of a client's streams feed the same queues, so a partition keeps its thread when it moves
    from one stream to another.

    The batches of event handlers go to an `EventPool` instead. If there are no others, the first
    thread, which has started the handlers, becomes one of the pool's.
    """

    decode_line = None  # decoded events would take several times the room in the queues

    def __init__(self, runner: Runner, routing: Routing) -> None:
        self._runner = runner
        self._routing = routing
        self._context = context = runner.context
        settings = context.settings
        self.may_buffer = False
        room = settings.max_workers * settings.worker_buffer_size
        self._queues = BatchQueues(settings.max_workers, room, settings.worker_buffer_bytes)
        self._head_of_line = HeadOfLineBlocking(context)
        self._shared: HookLock | None = None
        self._first: list[StartedRoutes] = []  # the shared handlers, and the first thread's own
        self._pool: EventPool | None = None
        self._takes_batches, self._has_only_keys = True, False
        self._lock = threading.Lock()
        self._progress = threading.Condition(self._lock)
        self._drained = threading.Condition(self._lock)
        self._arrivals: list[threading.Condition] = []
        self._threads: list[threading.Thread] = []
        self._first_handler_started = threading.Event()
        self._closed = False
        context.counters.queued_batches = self._count_waiting

    @property
    def threads(self) -> int:
        return 1 if self._has_only_keys else self._context.settings.max_workers

    def thread_of(self, key: PartitionKey) -> Hashable:
        if not self._takes_batches:
            return key
        with self._lock:
            return self._queues.thread_map.thread_of(key)

    def start(self) -> None:
        if self._routing.source.factory is None:
            shared = self._routing.start(own=lambda name: False)
            self._first.append(shared)
            self._shared = HookLock(self._runner, shared)
        # One thread at once, so that a handler that cannot start says so before any event comes.
        with self._lock:
            self._add_thread()
        self._first_handler_started.wait()

    def dispatch(self, job: Job) -> None:
        queues, session, key = self._queues, job.session, job.receipt.progress.key
        handler = None if self._pool is None else self._event_handler(key[0])
        checked_against: StreamSession | None = session
        while True:
            with self._lock:
                previous = queues.newest_session.get(key)
                if previous is checked_against or not _overlap(previous, session):
                    if not session.state.starts_batches:
                        return
                    if handler is None:
                        self._put(job)
                        return
                    queues.claim(key, session)
                    break
            if not self._confirm_owner(session, key):
                return
            checked_against = previous
        assert self._pool is not None
        if job.error is None:
            self._pool.dispatch(job, handler)
        else:
            self._runner.run(job, handler)

    def _event_handler(self, event_type: str) -> StartedHandler | None:
        """The event type's handler, unless that takes batches."""
        for routes in self._first:
            if (handler := routes.find(event_type)) is not None:
                return handler if handler.per_event else None
        raise unrouted([event_type], self._first[0].names)

    def _count_waiting(self) -> int:
        return self._queues.batches + (0 if self._pool is None else self._pool.batches)

    def _confirm_owner(self, session: StreamSession, key: PartitionKey) -> bool:
        """Two of the client's streams have delivered the partition, and Nakadi says whose it is.

        The other may have been dropped unnoticed, with old batches left in its connection. Those
        must not follow the new owner's.
        """
        if session.state.starts_batches:
            if key in (owned_partitions(self._context, session) or ()):
                return True
            detail = "Nakadi does not confirm that the stream still has its partition"
            session.discard(EndReason.CLOSED_BY_SERVER, detail)
        return False

    def _put(self, job: Job) -> None:
        queues, session, stop = self._queues, job.session, self._context.stop
        number = queues.put(job)
        if number == len(self._threads):
            self._add_thread()
        self._arrivals[number].notify()
        if not queues.is_full_for(session):
            return
        self._drained.wait(_REFILL_SECS)
        while queues.is_full_for(session) and not (stop.requested or session.ending):
            if not self._progress.wait(_POLL_SECS):
                queues.drop_obsolete()

    def unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        self._runner.run_unparsable(error, session)

    def inspect(self, session: StreamSession) -> None:
        # With keys, one partition can keep all threads busy, unless its events wait for retries.
        if not self._has_only_keys or self._context.troubles:
            self._head_of_line.check(session, queues_full=self._queues.is_full)

    def stream_ended(self, session: StreamSession) -> None:
        """Queued batches go on while the stream takes their commits, which frees its slot."""
        is_one_of_several = session.plan.is_extra or len(self._context.sessions.current) > 1
        with self._lock:
            threads = len(self._threads) if self._takes_batches else 0
            for _ in range(self._queues.mark_end(session, threads, only_its_own=is_one_of_several)):
                session.retain()
            self._wake_all()
        if self._shared is not None and self._shared.hears_of_stream_ends:
            # The hook would also drop what the handler held of the next stream, so that must wait.
            self._await_threads(session, lambda: False)
            self._shared.end_stream(session)
        partitions = session.ledger.partitions.values()
        if self._pool is not None and any(progress.unfinished for progress in partitions):
            self._pool.stream_ended(session)
        assert session.ending is not None
        # Unless Nakadi waits for the commits, it may have let go of the stream already, and a
        # slow call must not delay the next one.
        wait_secs = math.inf if session.ending.awaits_commits else _WIND_DOWN_SECS
        until, stop = time.monotonic() + wait_secs, self._context.stop
        self._await_threads(
            session,
            lambda: stop.requested or not session.state.takes_commits or time.monotonic() > until,
        )

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        with self._lock:
            self._closed = True
            self._wake_all()
        for thread in self._threads:
            thread.join()
        if self._shared is not None:
            self._shared.stop()

    def _await_threads(self, session: StreamSession, give_up: Callable[[], bool]) -> None:
        with self._lock:
            while session.is_retained and not give_up():
                self._progress.wait(_POLL_SECS)
                if session.state.takes_commits and session.has_expired():
                    session.end(Ending(EndReason.COMMIT_TIMEOUT))

    def _wake_all(self) -> None:
        for arrival in self._arrivals:
            arrival.notify()

    def _add_thread(self) -> None:
        number = len(self._threads)
        serve = self._context.failing_on_error()(self._serve)
        thread = threading.Thread(
            target=serve, args=(number,), name=f"nakadipy-handler-{number}", daemon=False
        )
        self._arrivals.append(threading.Condition(self._lock))
        thread.start()
        self._threads.append(thread)

    def _serve(self, number: int) -> None:
        running_for.set(self._context)
        own = None
        with self._context.failing_on_error():
            own = HookLock(self._runner, self._start_own(number))
            if number == 0:
                self._plan_for(own.routes)
        self._first_handler_started.set()
        if self._takes_batches or self._pool is None:
            self._run_batches(number, own)
        else:
            self._pool.serve(self._first[-1])
        if own is not None:
            own.stop()

    def _start_own(self, number: int) -> StartedRoutes:
        if number == 0:
            return self._routing.start(shared=False)
        return self._start_like_first(lambda handler: not handler.per_event)

    def _start_like_first(self, is_needed: Callable[[StartedHandler], bool]) -> StartedRoutes:
        """Start for a further thread what it needs of the handlers that the first one has made."""
        first = self._first[-1].handlers
        return self._routing.start(
            shared=False, own=lambda name: name in first and is_needed(first[name])
        )

    def _plan_for(self, own: StartedRoutes) -> None:
        """What the handlers are like is known only once the first thread has made them."""
        self._first.append(own)
        self.may_buffer = any(
            routes.defines(hook) for routes in self._first for hook in _HOOKS_OF_A_BUFFER
        )
        handlers = [handler for routes in self._first for handler in routes.handlers.values()]
        if any(handler.per_event for handler in handlers):
            takes_batches = not all(handler.per_event for handler in handlers)
            start_own = functools.partial(
                self._start_like_first, lambda handler: handler.per_event and not handler.is_async
            )
            self._pool = EventPool(
                self._runner,
                start_own,
                has_a_thread=not takes_batches,
                is_all_async=all(it.is_async for it in handlers if it.per_event),
            )
            self._takes_batches = takes_batches
            self._has_only_keys = all(handler.parts.key is not None for handler in handlers)

    def _run_batches(self, number: int, own: HookLock | None) -> None:
        """`own` is None if the thread's handlers could not start, which has failed the client."""
        shared = self._shared
        ticking = [each for each in (shared, own) if each and each.tick_at < math.inf]
        while (item := self._next_item(number, ticking)) is not None:
            if isinstance(item, StreamSession):
                self._leave(item, own)
            elif shared is not None and shared.routes.find(item.batch.cursor.event_type):
                shared.run(item)
            elif own is not None:
                own.run(item)

    def _leave(self, session: StreamSession, own: HookLock | None) -> None:
        if own is not None:
            own.end_stream(session)
        session.release()
        with self._lock:
            self._progress.notify_all()

    def _next_item(self, number: int, ticking: list[HookLock]) -> Job | StreamSession | None:
        """Wait for the queue's next item, with ticks. None once it is empty and closed."""
        while True:
            for hook_lock in ticking:
                if hook_lock.tick_at <= time.monotonic():
                    hook_lock.tick_if_due()
            with self._lock:
                queue = self._queues.queues[number]
                is_paused = self._context.is_paused and bool(queue) and self._must_wait(queue[0])
                if queue and not is_paused:
                    if self._queues.is_full:
                        self._progress.notify_all()
                    if self._queues.batches == 1:
                        self._drained.notify_all()
                    return self._queues.take(number)
                if self._closed and not queue:
                    return None
                wait = min((each.tick_at for each in ticking), default=math.inf) - time.monotonic()
                wait = min(wait, PAUSE_POLL_SECS) if is_paused else wait
                self._arrivals[number].wait(None if wait == math.inf else wait)

    def _must_wait(self, item: Job | StreamSession) -> bool:
        """Whether a pause holds the item back. It holds only batches that would start."""
        return isinstance(item, Job) and self._context.holds_back(item.session) and not self._closed


def _overlap(one: StreamSession | None, other: StreamSession) -> bool:
    """Whether two different streams have been open at the same time."""
    if one is None or one is other or not (one.plan.is_extra or other.plan.is_extra):
        return False
    return one.left_at >= other.opened_at
