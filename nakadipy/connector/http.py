"""Nakadi's subscription API."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, Self, TypeVar
from urllib.parse import quote

import msgspec
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from nakadipy.connector.batches import BatchStream
from nakadipy.connector.protocols import ByteStream, FindsSubscription
from nakadipy.connector.retries import Backoff, Patience
from nakadipy.connector.transport import Reply, Transport
from nakadipy.errors import (
    ClientError,
    CursorUnprocessableError,
    InvalidResponseError,
    NoEventTypeError,
    SettingsError,
)
from nakadipy.model import (
    DEFAULT_COMMIT_TIMEOUT_SECS,
    DEFAULT_FLUSH_TIMEOUT_SECS,
    CommitResult,
    Cursor,
    EventType,
    PartitionId,
    PublishResult,
    StreamId,
    StreamInfo,
    StreamParameters,
    SubscriptionId,
)
from nakadipy.settings import ConnectorSettings, StreamSettings
from nakadipy.tokens import TokenProvider, TokenSource

T = TypeVar("T")

_TRIES_WHEN_USED_ALONE = 6
_LONGEST_WRITE_SECS = 35


class _CommitItem(msgspec.Struct):
    cursor: Cursor
    result: Literal["committed", "outdated"]


class _CommitReply(msgspec.Struct):
    items: list[_CommitItem]


class _Cursors(msgspec.Struct):
    items: list[Cursor]


class _Subscription(msgspec.Struct):
    id: SubscriptionId


class HttpConnector:
    """Talks to Nakadi, from any number of threads.

    `verify`, `cert` and `proxies` mean what they mean to requests, as do its variables.
    """

    def __init__(
        self,
        settings: ConnectorSettings | None = None,
        token_provider: TokenProvider | None = None,
        *,
        verify: bool | str | None = None,
        cert: str | tuple[str, str] | None = None,
        proxies: Mapping[str, str] | None = None,
    ) -> None:
        self.settings = settings or ConnectorSettings()
        tokens = TokenSource(self.settings, token_provider)
        self._transport = Transport(
            self.settings.nakadi_host, tokens, verify=verify, cert=cert, proxies=proxies
        )
        self._closed = threading.Event()

    @classmethod
    def from_env(cls, token_provider: TokenProvider | None = None) -> Self:
        return cls(None, token_provider)

    def batches(
        self,
        subscription_id: str | None = None,
        *,
        partitions: Sequence[tuple[str, str]] | None = None,
    ) -> BatchStream:
        """Open one stream, of the settings' subscription unless another is named.

        `partitions` are pairs of event type and partition. Passing faults are retried a few times.
        """
        parameters = self.settings.stream_parameters()
        if partitions is not None:
            chosen = tuple((EventType(name), PartitionId(part)) for name, part in partitions)
            parameters = dataclasses.replace(parameters, partitions=chosen)
        subscription = self._subscription(subscription_id)
        stream = self._retry(lambda: self.read(subscription, parameters))
        commit = functools.partial(self.checkpoint, stream.stream_id, subscription)
        return BatchStream(
            stream, self.settings.line_limit, lambda cursors: self._retry(lambda: commit(cursors))
        )

    def read(self, subscription_id: SubscriptionId, parameters: StreamParameters) -> ByteStream:
        values = {name: value for name, value in dataclasses.asdict(parameters).items() if value}
        if parameters.partitions:  # only the POST form can name them
            values["partitions"] = [
                {"event_type": name, "partition": part} for name, part in parameters.partitions
            ]
        reply = self._transport.send(
            "POST" if parameters.partitions else "GET",
            _path(subscription_id, "events"),
            action="open a stream",
            timeout=self.settings.request_timeout_secs,
            query=None if parameters.partitions else values,
            body=values if parameters.partitions else None,
        )
        stream_id = reply.headers.get("X-Nakadi-StreamId", "").strip()
        if not stream_id or not stream_id.isprintable():
            reply.close()
            raise reply.error(InvalidResponseError, "the reply has no X-Nakadi-StreamId header")
        return _HttpByteStream(StreamId(stream_id), reply, *self._silence_limits(parameters))

    def checkpoint(
        self, stream_id: StreamId, subscription_id: SubscriptionId, cursors: Sequence[Cursor]
    ) -> list[CommitResult]:
        reply = self._transport.send(
            "POST",
            _path(subscription_id, "cursors"),
            action="commit",
            # Short, so that several tries fit into the commit timeout.
            timeout=min(self.settings.request_timeout_secs / 2, self.settings.commit_timeout / 3),
            body={"items": list(cursors)},
            headers={"X-Nakadi-StreamId": stream_id},
            kinds={422: CursorUnprocessableError},
        )
        if reply.status == 204:
            reply.read(0)  # hands the connection back for the next commit
            return [CommitResult(cursor) for cursor in cursors]
        items = reply.decode(_CommitReply).items
        return [CommitResult(item.cursor, item.result == "outdated") for item in items]

    def stream_info(
        self, subscription_id: str | None = None, *, time_lag: bool = False
    ) -> StreamInfo:
        """Owner and lag of each partition. Passing faults are retried a few times."""
        ask = functools.partial(
            self._transport.send,
            "GET",
            _path(self._subscription(subscription_id), "stats"),
            action="read the subscription's statistics",
            timeout=self.settings.request_timeout_secs,
            query={"show_time_lag": "true"} if time_lag else None,
        )
        return self._retry(lambda: ask().decode(StreamInfo))

    def get_cursors(self, subscription_id: str | None = None) -> list[Cursor]:
        """Where each partition is committed to. Empty before the subscription's first stream."""
        ask = functools.partial(
            self._transport.send,
            "GET",
            _path(self._subscription(subscription_id), "cursors"),
            action="read the subscription's cursors",
            timeout=self.settings.request_timeout_secs,
        )
        return self._retry(lambda: ask().decode(_Cursors)).items

    def delete_subscription(self, subscription_id: str) -> None:
        ask = functools.partial(
            self._transport.send,
            "DELETE",
            f"/subscriptions/{quote(subscription_id, safe='')}",
            action="delete the subscription",
            timeout=self.settings.request_timeout_secs,
        )
        self._retry(lambda: ask().read(0))

    def publish_once(self, event_type: str, events: Sequence[bytes]) -> list[PublishResult]:
        """One request with these JSON objects, as they are."""
        reply = self._transport.send(
            "POST",
            f"/event-types/{quote(event_type, safe='')}/events",
            action=f"publish to {event_type}",
            timeout=self.settings.request_timeout_secs + _LONGEST_WRITE_SECS * bool(events),
            body=list(map(msgspec.Raw, events)),
            kinds={404: NoEventTypeError},
            expected={422},
        )
        if reply.status not in (207, 422):
            reply.read(0)
            return [PublishResult("submitted")] * len(events)
        results = reply.decode(list[PublishResult])
        if len(results) != len(events):
            raise reply.error(InvalidResponseError, "the reply does not list every event")
        return results

    def find_or_create_subscription(
        self,
        owning_application: str,
        event_types: Sequence[str],
        *,
        consumer_group: str | None = None,
        read_from: str | None = None,
    ) -> SubscriptionId:
        """`read_from` matters only if the subscription is new."""
        wanted = {
            "owning_application": owning_application,
            "event_types": list(event_types),
            "consumer_group": consumer_group,
            "read_from": read_from,
        }
        reply = self._transport.send(
            "POST",
            "/subscriptions",
            action="find or create the subscription",
            timeout=self.settings.request_timeout_secs,
            body={name: value for name, value in wanted.items() if value is not None},
            kinds={404: InvalidResponseError},
        )
        return reply.decode(_Subscription).id

    def close(self) -> None:
        """Free the connections, and end the waits of other threads."""
        self._closed.set()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _subscription(self, given: str | None) -> SubscriptionId:
        if given is not None:
            return SubscriptionId(str(given))
        return self._retry(lambda: resolve_subscription(self, self.settings))

    def _silence_limits(self, parameters: StreamParameters) -> tuple[float, float]:
        """How long a stream may say nothing before its first byte, and after it."""
        if self.settings.max_silence_secs:
            return self.settings.max_silence_secs, self.settings.max_silence_secs
        silence = 2 * (parameters.batch_flush_timeout or DEFAULT_FLUSH_TIMEOUT_SECS) + 3
        # A stream that waits for another to hand over a partition gets no keep-alives.
        hand_over = 2 * (parameters.commit_timeout or DEFAULT_COMMIT_TIMEOUT_SECS)
        return silence + hand_over, silence

    def _retry(self, request: Callable[[], T]) -> T:
        retrying = Retrying(
            retry=retry_if_exception(
                Patience(self.settings.auth_retry_secs, time.monotonic).allows_retry
            ),
            wait=Backoff(first=0.2, cap=self.settings.max_backoff_secs),
            stop=stop_after_attempt(_TRIES_WHEN_USED_ALONE),
            sleep=self._sleep,
            reraise=True,
        )
        return retrying(request)

    def _sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise ClientError("the connector was closed")


class _HttpByteStream:
    def __init__(
        self, stream_id: StreamId, reply: Reply, first_silence: float, later_silence: float
    ) -> None:
        self.stream_id = stream_id
        self._reply = reply
        self._later_silence = later_silence
        reply.set_timeout(first_silence)

    def __iter__(self) -> Iterator[bytes]:
        pieces = self._reply.pieces()
        for first in pieces:
            self._reply.set_timeout(self._later_silence)
            yield first
            yield from pieces

    def interrupt(self) -> None:
        self._reply.interrupt()

    def close(self) -> None:
        self._reply.close()


def resolve_subscription(connector: object, settings: StreamSettings) -> SubscriptionId:
    """The subscription that the settings name or describe."""
    if settings.subscription_id is not None:
        return SubscriptionId(str(settings.subscription_id))
    if not (settings.owning_application and settings.event_types):
        raise SettingsError(
            [
                "no subscription: set NAKADION_SUBSCRIPTION_ID, or both "
                "NAKADION_OWNING_APPLICATION and NAKADION_EVENT_TYPES"
            ]
        )
    if not isinstance(connector, FindsSubscription):
        raise SettingsError(
            [f"{type(connector).__name__} cannot find a subscription; give a subscription id"]
        )
    return connector.find_or_create_subscription(
        settings.owning_application,
        settings.event_types,
        consumer_group=settings.consumer_group,
        read_from=settings.read_from,
    )


def _path(subscription_id: str, resource: str) -> str:
    return f"/subscriptions/{quote(subscription_id, safe='')}/{resource}"
