"""Asks Nakadi how far behind this client's partitions are, on a thread that nothing waits for."""

import math
import threading
import time
from contextlib import suppress

from nakadipy.connector import HttpConnector
from nakadipy.errors import NakadiError
from nakadipy.model import StreamId, StreamInfo
from nakadipy.monitoring.metrics import Lag
from nakadipy.service.waiting import STRAGGLER_SECS
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession
from nakadipy.support.clock import LogThrottle

_LOOK_SECS = 0.5
_INTEREST_SECS = 600
_INTERVALS_UNTIL_STALE = 4


class LagPoller:
    """Polls the subscription's statistics, but only while someone reads the result.

    Working out the lag in seconds is costly for Nakadi.
    """

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._interval = context.settings.lag_interval_secs
        self._wanted_until = 0.0
        self._latest: tuple[float, dict[PartitionKey, Lag]] = (0, {})
        self._owners: dict[PartitionKey, str] = {}
        self._warning = LogThrottle()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nakadipy-lag", daemon=True)

    def want(self, seconds: float = _INTEREST_SECS) -> None:
        """Keep polling for at least that long."""
        with self._lock:
            self._wanted_until = max(self._wanted_until, time.monotonic() + seconds)
            if self._interval and self._thread.ident is None and not self._closed.is_set():
                self._thread.start()

    def latest(self) -> dict[PartitionKey, Lag]:
        """The last poll's figures, or none at all if those are old."""
        measured_at, lags = self._latest
        is_fresh = time.monotonic() - measured_at < _INTERVALS_UNTIL_STALE * self._interval
        return dict(lags) if is_fresh else {}

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        if self._thread.is_alive():
            self._thread.join(STRAGGLER_SECS)

    def _run(self) -> None:
        session, polled, due_at = None, None, -math.inf
        while not self._closed.wait(min(_LOOK_SECS, self._interval)):
            # Between two streams, the last one's partitions are still this client's.
            session, now = next(iter(self._context.sessions.current), session), time.monotonic()
            if session is None or now > self._wanted_until:
                continue
            # A new stream is asked about once it has a partition, or else at the usual time.
            has_sent_a_line = session.silent_since is None
            is_news = session is not polled and has_sent_a_line
            if is_news or now >= due_at:
                polled = session if has_sent_a_line else None
                self._poll(session)
                due_at = time.monotonic() + self._interval

    def _poll(self, session: StreamSession) -> None:
        try:
            statistics = self._statistics(session)
        except Exception as error:
            if not self._closed.is_set() and self._warning.due():
                session.log.warning("the lag could not be read", error=str(error))
        else:
            ours = {each.stream_id for each in (session, *self._context.sessions.current)}
            self._keep(statistics, ours)

    def _keep(self, statistics: StreamInfo, ours: set[StreamId]) -> None:
        """A partition stays ours until another stream has it: a stuck client's lag matters most."""
        lags: dict[PartitionKey, Lag] = {}
        owners: dict[PartitionKey, str] = {}
        for info in statistics.event_types:
            for part in info.partitions:
                last = self._owners.get(key := (info.event_type, part.partition))
                if (owner := part.stream_id or last) and (owner in ours or owner == last):
                    owners[key] = owner
                    lags[key] = Lag(part.unconsumed_events, part.consumer_lag_seconds)
        self._owners, self._latest = owners, (time.monotonic(), lags)

    def _statistics(self, session: StreamSession) -> StreamInfo:
        connector = self._context.connector
        if isinstance(connector, HttpConnector):
            with suppress(NakadiError):  # the count alone is far cheaper, and may still be had
                return connector.stream_info(session.subscription_id, time_lag=True)
        return connector.stream_info(session.subscription_id)
