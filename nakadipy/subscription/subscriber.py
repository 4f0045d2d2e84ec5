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
from nakadipy.monitoring.health import Health
from nakadipy.monitoring.metrics import Metrics
from nakadipy.service.event_loop import EventLoop, LoopClosed
from nakadipy.service.lifecycle import Service, failure_fields
from nakadipy.settings import SettingsGroup
from nakadipy.settings.base import merged_values
from nakadipy.settings.client import ClientSettings
from nakadipy.subscription.context import ClientContext, running_for
from nakadipy.subscription.hindrances import health_of
from nakadipy.subscription.lag import LagPoller
from nakadipy.subscription.loop import SessionLoop

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class Subscriber(Service):
    """`connection` closes the connector, if that is its own."""

    settings: ClientSettings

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
        super().__init__("nakadipy-worker", registry, name)
        self._context = context
        self._loop = loop
        self._sink = sink
        self._connection = connection
        self._event_loop = event_loop
        self._lag = LagPoller(context, lambda: loop.session)

    @property
    def subscription_id(self) -> SubscriptionId | None:
        """None while a subscription that is to be found or created is not known yet."""
        given = self.settings.subscription_id
        return SubscriptionId(str(given)) if given else self._loop.opener.subscription_id

    def metrics(self) -> Metrics:
        """A snapshot. The first call starts the polling that gives later ones their `lag`."""
        if self.is_running:
            self._lag.want()
        # The totals first, so that an event committed meanwhile cannot be counted as held too.
        totals = replace(self._context.counters.snapshot(), lag=self._lag.latest())
        if (session := self._loop.session) is None:
            return totals
        ledger = session.ledger
        return replace(
            totals,
            uncommitted_events=ledger.uncommitted,
            held_events=ledger.held,
            uncommitted_age_secs=session.uncommitted_age(),
        )

    def health(self) -> Health:
        failure = self._error or self._context.failure
        if failure is None and self._event_loop.has_died:
            failure = LoopClosed()
        return health_of(
            self._context, self._loop.session, ended=self._ended.done(), failure=failure
        )

    def _prepare(self) -> None:
        super()._prepare()
        if self._is_shown:
            self._lag.want(math.inf)

    def _interrupt(self) -> None:
        self._context.stop.request()

    def _serve(self) -> None:
        running_for.set(self._context)
        # The connector is closed first, which ends the requests that other threads wait for.
        with closing(self._event_loop), closing(self._loop), closing(self._lag), self._connection:
            try_sink(self._sink, self._context.log)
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
    groups = [settings] if isinstance(settings, SettingsGroup) else list(settings or ())
    if not all(isinstance(group, SettingsGroup) for group in groups):
        raise SettingsError(["settings must be Settings(...), or a list of settings groups"])
    if isinstance(connector, HttpConnector):
        groups.insert(0, connector.settings)
    values = merged_values(groups)
    if subscription_id is not None:
        values |= {"subscription_id": subscription_id, "event_types": ()}
    return values
