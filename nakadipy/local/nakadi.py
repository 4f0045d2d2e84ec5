"""The embedded broker as users see it."""

import json
import threading
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from nakadipy.errors import SettingsError
from nakadipy.local.broker import Broker
from nakadipy.local.event_types.event_type import is_valid_name
from nakadipy.local.event_types.retention import DEFAULT_MAX_BYTES
from nakadipy.local.faults import Faults
from nakadipy.local.http.server import Server
from nakadipy.local.subscriptions.dead_letter_mode import REDRIVE
from nakadipy.support.sandbox import running_brokers


class LocalNakadi:
    """A Nakadi that runs inside your process and keeps everything in memory.

    It serves Nakadi's HTTP API at `url`, from `start` to `close` or within a `with` block. The
    other methods set up and inspect a test directly: they send no request, so they need no token
    and meet no injected fault.

    Args:
        host: The address to listen on.
        port: The port to listen on, which is taken at once. 0 picks a free one.
        max_bytes: How much memory all events together may take, 256 MiB by default. Beyond it the
            oldest events are forgotten, whether or not they were committed.

    Attributes:
        url: Where the API is served, for the `nakadi_host` setting.
        faults: The `Faults` that make this broker misbehave.

    Raises:
        SettingsError: `max_bytes` is not a positive whole number, or the address cannot be listened
            on.

    Example:
        from nakadipy import HttpConnector, Settings
        from nakadipy.local import LocalNakadi

        with LocalNakadi() as nakadi:
            nakadi.create_event_type("orders")
            nakadi.publish("orders", [{"id": 1}])
            subscription_id = nakadi.subscribe("orders")
            settings = Settings(nakadi_host=nakadi.url, subscription_id=subscription_id)
            with HttpConnector(settings) as connector, connector.batches() as stream:
                assert next(iter(stream)).events() == [{"id": 1}]
    """

    def __init__(
        self, host: str = "127.0.0.1", port: int = 0, *, max_bytes: int = DEFAULT_MAX_BYTES
    ) -> None:
        if type(max_bytes) is not int or max_bytes < 1:
            raise SettingsError([f"max_bytes must be 1 or more, not {max_bytes!r}"])
        self._broker = Broker(max_bytes)
        self.faults = Faults(self._broker)
        try:
            self._server = Server(host, port, self._broker)
        except (OSError, OverflowError) as error:
            reason = error.strerror if isinstance(error, OSError) else "a port must be 0-65535"
            raise SettingsError(
                [f"cannot listen on {host} port {port}: {reason}. Choose another"]
            ) from None
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._server.server_address[1]}"
        self._thread = threading.Thread(
            target=self._server.serve, name="nakadipy-broker", daemon=True
        )

    def start(self) -> None:
        """Start answering requests, on a background thread. A broker can be started only once."""
        self._thread.start()
        running_brokers.add(self.url)

    def close(self) -> None:
        """End all streams, close all connections and free the port. A second call does nothing."""
        if self._thread.is_alive():
            running_brokers.discard(self.url)
            self._server.stop()
            self._thread.join()
        self._server.server_close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_event_type(self, name: str, *, partitions: int = 1) -> None:
        """Create an event type that takes any JSON object, and delivers it unchanged.

        Its category is `undefined`, so no metadata is needed or added, and each event goes to a
        random partition. For any other kind of event type, use the HTTP API.

        Args:
            name: The event type's name, such as `shop.order-paid`.
            partitions: How many partitions it gets, with the ids "0", "1" and so on. More than 100
                are cut to 100.

        Raises:
            SettingsError: Nakadi does not allow the name.
            NakadiError: The event type exists already, or `partitions` is below 1.
        """
        if not is_valid_name(name):
            raise SettingsError(
                [f"{name!r} cannot name an event type; start with a letter, as in shop.order-paid"]
            )
        self._broker.create_event_type(
            {
                "name": name,
                "owning_application": "nakadipy",
                "category": "undefined",
                "schema": {"type": "json_schema", "schema": "{}"},
                "default_statistic": {
                    "messages_per_minute": 1,
                    "message_size": 1,
                    "read_parallelism": partitions,
                    "write_parallelism": partitions,
                },
            }
        )

    def publish(
        self,
        event_type: str,
        events: Iterable[Mapping[str, Any] | bytes],
        *,
        partition: str | None = None,
    ) -> None:
        """Publish events as one batch, so that either all of them are stored or none is.

        They are validated, partitioned and enriched as a batch that came over HTTP would be.

        Args:
            event_type: The name of an existing event type.
            events: Each event as a dict, or as the bytes of a JSON object.
            partition: The id of the partition that gets them all. By default the event type's
                partition strategy decides for each event.

        Raises:
            NakadiError: The event type or the partition does not exist, or an event is invalid.
        """
        batch = self._broker.prepare(event_type, _body_of(events), uuid.uuid4().hex, partition)
        self._broker.publish(event_type, batch, None)

    def redrive(self, subscription_id: str, events: Iterable[Mapping[str, Any] | bytes]) -> None:
        """Send events to one subscription, as a redrive of Nakadi's own dead letters does.

        They come on the subscription's streams under the event type `nakadi.dead.letter.redrive`,
        which is created if need be. From then on the subscription has a cursor for that event
        type, although neither its `event_types` nor its stats list it.

        Args:
            subscription_id: The id of the subscription.
            events: Each event as a dict, or as the bytes of a JSON object.

        Raises:
            NakadiError: The subscription does not exist, or an event is invalid.
        """
        with self._broker.changed:
            self._broker.subscription(subscription_id)
            if all(event_type.name != REDRIVE for event_type in self._broker.event_types()):
                self.create_event_type(REDRIVE)
        batch = self._broker.prepare(REDRIVE, _body_of(events), uuid.uuid4().hex)
        self._broker.publish(REDRIVE, batch, subscription_id)

    def events(self, event_type: str) -> list[dict[str, Any]]:
        """Return an event type's stored events, in the order in which they were published.

        They include any metadata that the broker added. Those that retention took are missing.

        Args:
            event_type: The name of the event type.

        Raises:
            NakadiError: The event type does not exist, or has an unreadable Avro event.
        """
        return [json.loads(event) for event in self._broker.events(event_type)]

    def subscribe(self, *event_types: str) -> str:
        """Create a subscription that reads from the beginning, and return its id.

        Each call creates a new one, in a consumer group of its own.

        Args:
            *event_types: The names of the event types to read.

        Raises:
            NakadiError: No event type is named, one does not exist, or they have more than 100
                partitions in all.
        """
        subscription, _ = self._broker.create_subscription(
            {
                "owning_application": "nakadipy",
                "event_types": list(event_types),
                "consumer_group": uuid.uuid4().hex,
                "read_from": "begin",
            }
        )
        return subscription.id

    def cursors(self, subscription_id: str) -> dict[tuple[str, str], str]:
        """Return the offset to which each of a subscription's partitions is committed.

        Args:
            subscription_id: The id of the subscription.

        Returns:
            The offsets by `(event type, partition)`. The dict is empty until the subscription's
            first stream or reset.

        Raises:
            NakadiError: The subscription does not exist.
        """
        with self._broker.changed:
            cursors = self._broker.subscription(subscription_id).cursors()
        return {(item["event_type"], item["partition"]): item["offset"] for item in cursors}

    def lag(self, subscription_id: str) -> int:
        """Return how many stored events a subscription has not committed yet.

        Args:
            subscription_id: The id of the subscription.

        Raises:
            NakadiError: The subscription does not exist.
        """
        with self._broker.changed:
            return self._broker.subscription(subscription_id).lag()

    def reset_cursors(
        self, subscription_id: str, offsets: Literal["begin"] | Mapping[tuple[str, str], str]
    ) -> None:
        """Move a subscription's cursors, so that events are read again or skipped.

        As in Nakadi, this first closes the subscription's streams and waits until they are gone. A
        stream is gone once it has committed what it was sent, or at its commit timeout. So do not
        call this from a handler, whose own batch it would wait for.

        Args:
            subscription_id: The id of the subscription.
            offsets: "begin" for all partitions, or offsets by `(event type, partition)` as
                `cursors` returns them. Reading resumes after the offset, and the offset "BEGIN"
                stands for the start of a partition. Partitions that are left out do not move.

        Raises:
            SettingsError: `offsets` has neither of those forms.
            NakadiError: The subscription does not exist, a partition is not one of its own, an
                offset is outside the stored events, or another reset is under way.
        """
        if isinstance(offsets, str) and offsets.lower() == "begin":
            offsets = dict.fromkeys(self._broker.subscription(subscription_id).partitions, "BEGIN")
        if not isinstance(offsets, Mapping) or not all(map(_is_offset_item, offsets.items())):
            raise SettingsError(
                ['offsets must be "begin", or strings like {("orders", "0"): "BEGIN"}']
            )
        self._broker.reset_cursors(subscription_id, offsets)

    def accept_tokens(self, *tokens: str) -> None:
        """Require a bearer token from now on, and answer 401 to a request without a valid one.

        `/health` needs no token. A stream that is open stays open, but its commits are checked.

        Args:
            *tokens: The valid tokens, which replace those of an earlier call. With none, every
                request is let in again.

        Raises:
            SettingsError: A token is not one word of printable ASCII.
        """
        self._broker.access.accept(tokens)


def _body_of(events: Iterable[Mapping[str, Any] | bytes]) -> bytes:
    texts = (item if isinstance(item, bytes) else json.dumps(item).encode() for item in events)
    return b"[" + b",".join(texts) + b"]"


def _is_offset_item(item: tuple[object, object]) -> bool:
    match item:
        case ((str(), str()), str()):
            return True
    return False
