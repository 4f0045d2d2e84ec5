"""What reads a subscription through the session loop: a client, or a bridge."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from uuid import UUID

from nakadipy.connector import HttpConnector, NakadiConnector
from nakadipy.dead_letters import DeadLetterSink
from nakadipy.dead_letters.choosing import try_sink
from nakadipy.errors import SettingsError
from nakadipy.model import SubscriptionId
from nakadipy.monitoring.health import Health, State
from nakadipy.monitoring.metrics import Metrics
from nakadipy.service.calls import Call
from nakadipy.service.context import Activity
from nakadipy.service.event_loop import EventLoop, LoopClosed
from nakadipy.service.lifecycle import Service, failure_fields
from nakadipy.settings import SettingsGroup
from nakadipy.settings.base import merged_values
from nakadipy.settings.client import ClientSettings
from nakadipy.subscription.context import ClientContext, running_for
from nakadipy.subscription.hindrances import hindrance_of
from nakadipy.subscription.lag import LagPoller
from nakadipy.subscription.loop import SessionLoop

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

_EXPLAINED_BY_HELD_PARTITIONS = (
    State.CONSUMING,
    State.WAITING_FOR_SLOT,
    State.WAITING_FOR_PARTITIONS,
)


class Subscriber(Service):
    """A service that runs a session loop, and reports on its streams.

    Args:
        connection: Closes the connector, if the service has made that itself.
    """

    settings: ClientSettings
    _context: ClientContext

    def __init__(
        self,
        context: ClientContext,
        loop: SessionLoop,
        sink: DeadLetterSink | None,
        connection: ExitStack,
        event_loop: EventLoop,
        registry: "CollectorRegistry | None",
        name: str | None,
    ) -> None:
        super().__init__(context, "nakadipy-worker", registry, name)
        self._loop = loop
        self._sink = sink
        self._connection = connection
        self._event_loop = event_loop
        self._lag = LagPoller(context)

    @property
    def subscription_id(self) -> SubscriptionId | None:
        """The subscription that it reads, or None while that has yet to be found or created."""
        given = self.settings.subscription_id
        return SubscriptionId(str(given)) if given else self._context.subscription_id

    def metrics(self) -> Metrics:
        """A snapshot of its counters.

        The first call starts the polling of Nakadi's statistics, so only later ones have a `lag`.
        """
        if self.is_running:
            self._lag.want()
        # The totals first, so that an event committed meanwhile cannot be counted as held too.
        totals = self._context.counters.snapshot()
        sessions = self._context.sessions.current
        return replace(
            totals,
            lag=self._lag.latest(),
            uncommitted_events=sum(session.ledger.uncommitted for session in sessions),
            streams=len(sessions),
            paused=self._context.is_paused,
            held_events=sum(session.ledger.held for session in sessions),
            uncommitted_age_secs=max((each.uncommitted_age() for each in sessions), default=0),
        )

    def health(self) -> Health:
        """Whether it is live and ready, what it is doing, and the id of its main stream."""
        session = next(iter(self._context.sessions.current), None)
        health = replace(super().health(), stream_id=session.stream_id if session else None)
        # It outlasts the streams, each of which looks well until it is cut.
        stuck_at = self._context.checks.cuts.explanation()
        if stuck_at and health.state in (State.CONNECTING, State.CONSUMING):
            return replace(health, consuming=False, state=State.STUCK, detail=stuck_at)
        held = self._loop.held_partitions
        if (explanation := held.explanation) and health.state in _EXPLAINED_BY_HELD_PARTITIONS:
            # A stream that has partitions of its own is consuming, even before its first line.
            is_silent = session is not None and session.silent_since is not None
            if health.state is State.CONSUMING and is_silent and held.leaves_us_none:
                health = replace(health, consuming=False, state=State.WAITING_FOR_PARTITIONS)
            return replace(health, detail=explanation)
        return health

    def _failure(self) -> BaseException | None:
        failure = super()._failure()
        return LoopClosed() if failure is None and self._event_loop.has_died else failure

    def _hindrance(self) -> Activity | None:
        return hindrance_of(self._context.sessions.current, self.settings)

    def _inspect(self) -> None:
        self._loop.inspector.inspect()

    def _warn_of_slow_call(self, call: Call, seconds: float) -> None:
        if call.batch is None:
            super()._warn_of_slow_call(call, seconds)
        else:
            self._loop.inspector.warn_of_slow_handler(call, seconds)

    def _prepare(self) -> None:
        super()._prepare()
        if self._exports_metrics:
            self._lag.want(math.inf)

    def _serve(self) -> None:
        running_for.set(self._context)
        # The connector is closed first, which ends the requests that other threads wait for.
        with closing(self._event_loop), closing(self._loop), closing(self._lag), self._connection:
            try_sink(self._sink, self._context.log)
            self._run_loop()

    def _run_loop(self) -> None:
        self._loop.run()

    def _report_end(self, error: BaseException | None) -> None:
        log = self._context.log
        if error is None:
            committed = self._context.counters.snapshot().committed_events
            log.info(f"{self._noun} stopped", committed_events=committed)
        else:
            log.error(f"{self._noun} failed", **failure_fields(error))


def setting_values(
    settings: SettingsGroup | Sequence[SettingsGroup] | None,
    connector: NakadiConnector | None = None,
    subscription_id: str | UUID | None = None,
) -> dict[str, Any]:
    """The settings that were given in code: the connector's, then the groups', then the id."""
    groups = [settings] if isinstance(settings, SettingsGroup) else list(settings or ())
    if not all(isinstance(group, SettingsGroup) for group in groups):
        raise SettingsError(["settings must be Settings(...), or a list of settings groups"])
    if isinstance(connector, HttpConnector):
        groups.insert(0, connector.settings)
    values = merged_values(groups)
    if subscription_id is not None:
        values |= {"subscription_id": subscription_id, "event_types": ()}
    return values
