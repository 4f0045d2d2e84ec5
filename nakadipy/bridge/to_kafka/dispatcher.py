"""Takes the session loop's batches, and deals them to the lanes of their stream."""

import threading
from collections.abc import Hashable

from nakadipy.bridge.to_kafka.claims import Claims
from nakadipy.bridge.to_kafka.context import Shared
from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.fence import Fence
from nakadipy.bridge.to_kafka.partition_writer import Lane, Signal
from nakadipy.bridge.to_kafka.record_batches import Parcel, pack
from nakadipy.bridge.to_kafka.routes import Routes, Target
from nakadipy.dead_letters.policy import ComesAgain
from nakadipy.errors import UnparsableBatchError
from nakadipy.service.waiting import Stopped
from nakadipy.subscription.endings import Reason
from nakadipy.subscription.job import Job
from nakadipy.subscription.session import Session

_LOOK_SECS = 0.1


class _Lanes:
    """One stream's. Exactly once takes one for each partition, because that is what is fenced."""

    def __init__(self, shared: Shared, session: Session) -> None:
        self._shared = shared
        self._session = session
        self._log = CursorLog(shared.clients, session.subscription_id)
        self._claims = Claims(shared, session, self._log)
        self._lanes: dict[Hashable, Lane] = {}
        self._held_bytes = 0
        self._room = threading.Condition()
        self._unhurried: set[Lane] = set()
        self._unhurried_share = 0.0

    def put(self, parcel: Parcel, target: Target) -> None:
        """Returns once there is room for another."""
        settings, lane = self._shared.settings, self._lane_of(parcel, target)
        with self._room:
            self._held_bytes += parcel.size
        lane.inbox.put(parcel)
        self._unhurried.add(lane)
        self._unhurried_share += max(
            len(parcel.values) / settings.window, parcel.size / settings.worker_buffer_bytes
        )
        if self._unhurried_share >= 0.5:  # so that the other half can arrive during the commit
            for waiting in self._unhurried:
                waiting.inbox.put(Signal.HURRY)
            self._unhurried, self._unhurried_share = set(), 0
        with self._room:
            while self._held_bytes > settings.worker_buffer_bytes and self._wants_batches:
                self._room.wait(_LOOK_SECS)

    def finish(self) -> None:
        for lane in self._lanes.values():
            lane.inbox.put(Signal.FINISH)
        for lane in self._lanes.values():
            lane.thread.join()
        self._log.close()

    @property
    def _wants_batches(self) -> bool:
        return self._session.starts_batches and not self._shared.context.stop.requested

    def _lane_of(self, parcel: Parcel, target: Target) -> Lane:
        key, is_exact = parcel.receipt.account.key, self._shared.settings.is_exactly_once
        if (name := key if is_exact else target.topic) not in self._lanes:
            fence = Fence(self._session, key, self._log, self._claims) if is_exact else None
            self._lanes[name] = Lane(self._shared, self._session, target, fence, self._free)
        return self._lanes[name]

    def _free(self, size: int) -> None:
        with self._room:
            self._held_bytes -= size
            self._room.notify()


class BridgeDispatcher:
    decode_line = None

    def __init__(self, shared: Shared, routes: Routes) -> None:
        self._shared = shared
        self._routes = routes
        self._lanes: _Lanes | None = None

    def start(self) -> None:
        """The lanes keep their own time."""

    def dispatch(self, job: Job) -> None:
        if not (session := job.session).starts_batches:
            return
        route = self._routes.by_event_type[job.batch.cursor.event_type]
        try:
            parcel = pack(self._shared, route, job)
        except (ComesAgain, Stopped) as error:
            session.discard(Reason.BATCH_FAILED, str(error) or None)
            return
        self._lanes = self._lanes or _Lanes(self._shared, session)
        self._lanes.put(parcel, route.target)

    def unparsable(self, error: UnparsableBatchError, session: Session) -> None:
        try:
            self._shared.set_aside.settle(error, session, None, None, error.raw)
        except (ComesAgain, Stopped) as unsettled:
            session.discard(Reason.BATCH_FAILED, str(unsettled) or None)

    def inspect(self, session: Session) -> None:
        """A lane says for itself what it is waiting for."""

    def stream_ended(self, session: Session) -> None:
        self.close()

    def close(self) -> None:
        lanes, self._lanes = self._lanes, None
        if lanes is not None:
            lanes.finish()
