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


class LocalNakadi:
    """Serves Nakadi's API at `url` from `start()` to `close()`, or within a `with` block.

    The other methods are short cuts for setting up a test, and `faults` makes things go wrong.
    Port 0 picks a free one. Once the events take more than `max_bytes`, the oldest are forgotten.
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
        except OSError as error:
            raise SettingsError(
                [f"cannot listen on {host} port {port}: {error.strerror}. Choose another"]
            ) from None
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._server.server_address[1]}"
        self._thread = threading.Thread(
            target=self._server.serve, name="nakadipy-broker", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._server.stop()
            self._thread.join()
        self._server.server_close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_event_type(self, name: str, *, partitions: int = 1) -> None:
        """One that takes any JSON object, and delivers it unchanged."""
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
        texts = (item if isinstance(item, bytes) else json.dumps(item).encode() for item in events)
        body = b"[" + b",".join(texts) + b"]"
        batch = self._broker.prepare(event_type, body, uuid.uuid4().hex, partition)
        self._broker.append((log, item.stored) for log, item in batch)

    def events(self, event_type: str) -> list[dict[str, Any]]:
        """What is stored, with its enrichment, in the order in which it was published."""
        return [json.loads(event) for event in self._broker.events(event_type)]

    def subscribe(self, *event_types: str) -> str:
        """The id of a new subscription that reads from the beginning."""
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
        """The committed offsets by event type and partition; none before a stream or a reset."""
        cursors = self._broker.cursors(subscription_id)
        return {(item["event_type"], item["partition"]): item["offset"] for item in cursors}

    def lag(self, subscription_id: str) -> int:
        """How many events are not committed yet."""
        with self._broker.changed:
            return self._broker.subscription(subscription_id).lag()

    def reset_cursors(
        self, subscription_id: str, offsets: Literal["begin"] | Mapping[tuple[str, str], str]
    ) -> None:
        """Close the streams, wait until they are gone, and move the cursors.

        A stream is gone once it has committed what it was sent, or at its commit timeout.
        """
        if isinstance(offsets, str) and offsets.lower() == "begin":
            offsets = dict.fromkeys(self._broker.subscription(subscription_id).partitions, "BEGIN")
        if not isinstance(offsets, Mapping) or not all(map(_is_offset_item, offsets.items())):
            raise SettingsError(
                ['offsets must be "begin", or strings like {("orders", "0"): "BEGIN"}']
            )
        self._broker.reset_cursors(subscription_id, offsets)

    def accept_tokens(self, *tokens: str) -> None:
        """From now on, answer 401 to a request with none of these. With none given, let all in."""
        self._broker.access.accept(tokens)


def _is_offset_item(item: tuple[object, object]) -> bool:
    match item:
        case ((str(), str()), str()):
            return True
    return False
