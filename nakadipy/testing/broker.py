"""The embedded broker, with what a handler's test needs on top."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nakadipy.errors import SettingsError
from nakadipy.local import LocalNakadi

if TYPE_CHECKING:
    from nakadipy.connector import HttpConnector
    from nakadipy.monitoring.metrics import Metrics
    from nakadipy.settings import Settings


class NakadiFixture(LocalNakadi):
    """The client is imported only when it is needed, which keeps the start quick."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._subscriptions: dict[frozenset[str], tuple[frozenset[str], str]] = {}
        self._connectors: list[HttpConnector] = []

    def publish(
        self, event_type: str, events: Iterable[Any], *, partition: str | None = None
    ) -> None:
        """Creates a missing event type, and fills in the metadata that an existing one needs."""
        from nakadipy.connector.publishing.envelopes import seal
        from nakadipy.model import require_several

        require_several(events)
        if event_type not in self._event_type_names():
            self.create_event_type(event_type)
        needs_metadata = self._broker.event_type(event_type).definition["category"] != "undefined"
        texts = [seal(e, needs_metadata=needs_metadata, compacted=True).text for e in events]
        super().publish(event_type, texts, partition=partition)

    def settings(self, **values: Any) -> "Settings":
        """For this broker, and untouched by the developer's own variables and `.env`."""
        from nakadipy.settings import Settings

        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        brisk = {"batch_flush_timeout_secs": 1, "commit_timeout_secs": 5, "handler_max_attempts": 1}
        given: dict[str, Any] = defaults | brisk | {"nakadi_host": self.url} | values
        return Settings(**given)

    def connector(self, **values: Any) -> "HttpConnector":
        """For code that publishes or administers. It is closed with the broker."""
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
        """Run a real client until all is committed or the handler stops it. Raises its errors.

        It reads all event types unless some are named, and resumes where it last left them.
        `options` are settings, or arguments of `NakadiClient`.
        """
        from nakadipy.testing.draining import drain, split_options

        arguments, values = split_options(options)
        subscription_id = values.get("subscription_id") or self._subscription(event_types)
        connector = self.connector(**values | {"subscription_id": subscription_id})
        try:
            return drain(handler, connector, arguments, lambda: self.lag(subscription_id), timeout)
        finally:
            connector.close()
            with self._broker.changed:  # or the next run would wait for the commit timeout
                self._broker.subscription(subscription_id).end_streams()

    def close(self) -> None:
        for connector in self._connectors:
            connector.close()
        super().close()

    def _event_type_names(self) -> list[str]:
        return [event_type.name for event_type in self._broker.event_types()]

    def _subscription(self, event_types: Iterable[str]) -> str:
        asked = frozenset(event_types)
        if not (names := asked or frozenset(self._event_type_names())):
            raise SettingsError(["there is nothing to drain; publish some events first"])
        covered, earlier = self._subscriptions.get(asked, (None, None))
        if names != covered:  # "all" has grown, and a subscription cannot
            self._subscriptions[asked] = names, (later := self.subscribe(*names))
            if earlier is not None:
                self.reset_cursors(later, self.cursors(earlier))
        return self._subscriptions[asked][1]
