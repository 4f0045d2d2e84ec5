"""The embedded broker, with what a handler's test needs on top.

The client and its settings are imported inside the methods that need them, so that a test which
uses only the broker starts quickly.
"""

import functools
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from nakadipy.errors import SettingsError
from nakadipy.local import LocalNakadi
from nakadipy.local.sandbox import sandbox_of

if TYPE_CHECKING:
    from nakadipy.client import NakadiClient
    from nakadipy.connector import HttpConnector
    from nakadipy.monitoring.metrics import Metrics
    from nakadipy.settings import Settings


class NakadiFixture(LocalNakadi):
    """An embedded Nakadi for testing a handler: `publish` events, then `drain` them into it.

    pytest provides a started one as the fixture `nakadi`. Elsewhere, use it in a `with` block. It
    has all the methods and faults of `LocalNakadi`.

    While it is open, it stands in for the real Nakadi in the whole process. A handler's
    `Publisher("shipments")` thus publishes here, with no token, whatever `.env` says and whenever
    it was created. A missing event type is created for it, and `events` shows what it has sent.

    Args:
        *args: The host and port, as for `LocalNakadi`.
        **options: The keyword arguments of `LocalNakadi`.

    Raises:
        SettingsError: `LocalNakadi` refuses the arguments.

    Example:
        from nakadipy import AfterBatchAction
        from nakadipy.testing import NakadiFixture

        seen = []

        def remember(events, info):
            seen.extend(events)
            return AfterBatchAction.CONTINUE

        with NakadiFixture() as nakadi:
            nakadi.publish("orders", [{"id": 1}, {"id": 2}])
            nakadi.drain(remember)
        assert seen == [{"id": 1}, {"id": 2}]
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._subscriptions: dict[frozenset[str], tuple[frozenset[str], str]] = {}
        """By the names that `drain` was given: the event types that it read, and the id."""
        self._connectors: list[HttpConnector] = []
        self._sandbox = sandbox_of(self, spares_own_servers=True)

    def start(self) -> None:
        """Start answering requests, including those that are meant for the real Nakadi."""
        super().start()
        self._sandbox.open()

    def publish(
        self, event_type: str, events: Iterable[Any], *, partition: str | None = None
    ) -> None:
        """Publish events as one batch, first creating the event type if it does not exist.

        An event type that is created here has one partition, and takes any JSON object. An event
        gets whatever it lacks of Nakadi's metadata if it has a `metadata.eid`, if its event type
        needs metadata, or later if `drain` is given a handler that asks for metadata.

        Args:
            event_type: The name of the event type.
            events: The events, as dicts, as bytes of JSON, or as typed objects such as dataclasses.
            partition: The id of the partition that gets them all. By default the event type's
                partition strategy decides for each event.

        Raises:
            TypeError: `events` is a single event.
            ValueError: An event cannot be written as a JSON object.
            SettingsError: Nakadi does not allow the event type's name.
            NakadiError: The partition does not exist, or an event is invalid for the event type.
        """
        from nakadipy.connector.publishing.envelopes import seal
        from nakadipy.model import require_several
        from nakadipy.testing.metadata import with_metadata

        require_several(events)
        if event_type not in self._event_type_names():
            self.create_event_type(event_type)
        self._broker.provided.discard(event_type)
        needs_metadata = self._broker.event_type(event_type).definition["category"] != "undefined"
        texts = [seal(e, needs_metadata=needs_metadata, compacted=True).text for e in events]
        body = b"[%b]" % b",".join(texts)
        batch = self._broker.prepare(event_type, body, uuid.uuid4().hex, partition)
        if self._is_placeholder(event_type):
            for log, item in batch:
                item.stored = with_metadata(item.stored, event_type, log.partition)
        self._broker.publish(event_type, batch, None)

    def settings(self, **values: Any) -> "Settings":
        """Return settings that point to this broker, whatever `NAKADION_*` and `.env` say.

        To keep tests quick, a handler gets one try, the flush timeout is 1 second, and the commit
        timeout is 5 seconds. All other settings have their usual defaults.

        Args:
            **values: Settings to change, such as `batch_limit=100`.

        Raises:
            SettingsError: A name is not a setting, or a value is invalid.
        """
        from nakadipy.settings import Settings

        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        quick = {"batch_flush_timeout_secs": 1, "commit_timeout_secs": 5, "handler_max_attempts": 1}
        given: dict[str, Any] = defaults | quick | {"nakadi_host": self.url} | values
        given["_env_file"] = None
        return Settings(**given)

    def connector(self, **values: Any) -> "HttpConnector":
        """Return a new connector to this broker, for code that publishes or administers.

        It uses no proxy, and sends a token only if `values` sets `access_token_fixed` or
        `access_token_path`. It is closed with the broker.

        Args:
            **values: Settings to change, as for `settings`.

        Raises:
            SettingsError: A name is not a setting, or a value is invalid.
        """
        from nakadipy.connector import HttpConnector

        settings = self.settings(**values)
        has_token = settings.access_token_fixed or settings.access_token_path
        connector = HttpConnector(
            settings, None if has_token else lambda: None, proxies={"no_proxy": "*"}
        )
        self._connectors.append(connector)
        return connector

    def drain(
        self, handler: Any = None, *event_types: str, timeout: float = 30, **options: Any
    ) -> "Metrics":
        """Run a real client with a handler, until all events are committed or the handler stops it.

        A later call for the same event types resumes where this one left off. Batches hold one
        event, unless you set `batch_limit`.

        Args:
            handler: Any handler that `NakadiClient` takes. Leave it out to give `handler_factory`.
            *event_types: The event types to read. By default, all that exist, except those that
                were created because the code under test published to them.
            timeout: How many seconds the events may take, and then again the client's stop.
            **options: Settings, as for `settings`, or the client's `handler_factory`, `event_class`
                and `dead_letter_sink`.

        Returns:
            The client's metrics after it has stopped.

        Raises:
            HandlerError: The handler failed, or it held events back and never committed them.
            TimeoutError: Events were still uncommitted, or the handler still running, in the end.
            SettingsError: There is no event type to read, or an option is invalid.
            NakadiError: The client ended with any other error.
        """
        with self._draining(handler, event_types, timeout, options) as (client, finish):
            client.start()
            return finish()

    async def drain_async(
        self, handler: Any = None, *event_types: str, timeout: float = 30, **options: Any
    ) -> "Metrics":
        """Do what `drain` does, but run an async handler on the caller's event loop.

        The handler can thus use connections that an async test has opened. The arguments, the
        result and the errors are those of `drain`.
        """
        import asyncio

        with self._draining(handler, event_types, timeout, options) as (client, finish):
            await client.__aenter__()  # not `async with`, whose end would wait past the timeout
            try:
                return await asyncio.to_thread(finish)
            finally:
                client.stop()

    def close(self) -> None:
        """Close the connectors that `connector` has made, and then the broker."""
        for connector in self._connectors:
            connector.close()
        self._sandbox.close()
        super().close()

    @contextmanager
    def _draining(
        self, handler: Any, event_types: Iterable[str], timeout: float, options: dict[str, Any]
    ) -> Iterator[tuple["NakadiClient", Callable[[], "Metrics"]]]:
        """Yield a client, and the function that sees it through once it has been started."""
        from nakadipy.testing.draining import client_for, finish, split_options

        arguments, values = split_options(options)
        subscription_id = values.get("subscription_id") or self._subscription(event_types)
        connector = self.connector(**values | {"subscription_id": subscription_id})
        lag = functools.partial(self._events_left, subscription_id)
        add_metadata = functools.partial(self._add_metadata, subscription_id)
        try:
            client = client_for(handler, connector, arguments, add_metadata)
            yield client, functools.partial(finish, client, handler, lag, timeout)
        finally:
            connector.close()
            with self._broker.changed:  # a stream left open would hold up the next run
                self._broker.subscription(subscription_id).end_streams()

    def _events_left(self, subscription_id: str) -> int:
        """Return the lag without tombstones, which no handler gets and so none can commit."""
        with self._broker.changed:
            subscription = self._broker.subscription(subscription_id)
            return subscription.lag() - subscription.uncommitted_tombstones()

    def _add_metadata(self, subscription_id: str) -> None:
        """Add metadata to the stored events, so that one which comes again has the same eid."""
        from nakadipy.testing.metadata import with_metadata

        with self._broker.changed:
            subscription = self._broker.subscription(subscription_id)
            for name, partition in subscription.partitions:
                if self._is_placeholder(name):
                    subscription.log((name, partition)).rewrite(
                        functools.partial(
                            with_metadata, event_type=name, partition=partition, is_asked_for=True
                        )
                    )

    def _is_placeholder(self, event_type: str) -> bool:
        """Whether `create_event_type` has made it, so that its real category is not known."""
        definition = self._broker.event_type(event_type).definition
        return (definition["category"], definition["owning_application"]) == (
            "undefined",
            "nakadipy",
        )

    def _event_type_names(self) -> list[str]:
        return [event_type.name for event_type in self._broker.event_types()]

    def _subscription(self, event_types: Iterable[str]) -> str:
        """Return the id of the subscription that `drain` uses for these event types, or for all."""
        asked = frozenset(event_types)
        if not (names := asked or frozenset(self._event_type_names()) - self._broker.provided):
            raise SettingsError(["there is nothing to drain; publish some events first"])
        covered, earlier = self._subscriptions.get(asked, (None, None))
        if names != covered:  # a subscription cannot take in new event types, so replace it
            later = self.subscribe(*names)
            self._subscriptions[asked] = names, later
            if earlier is not None:
                self.reset_cursors(later, self.cursors(earlier))
        return self._subscriptions[asked][1]
