"""Nakadi's subscription API."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import msgspec

from nakadipy.connector.admin.event_types import EventTypes
from nakadipy.connector.admin.subscriptions import Cursors, Subscriptions, creation_body
from nakadipy.connector.auth.oauth import OAuthToken
from nakadipy.connector.auth.tokens import TokenProvider, TokenSource
from nakadipy.connector.http.api import Api, path
from nakadipy.connector.http.transport import Transport
from nakadipy.connector.protocols import ByteStream, FindsSubscription
from nakadipy.connector.stream.batches import BatchStream
from nakadipy.connector.stream.body import HttpByteStream
from nakadipy.errors import (
    CursorUnprocessableError,
    InvalidResponseError,
    NoEventTypeError,
    RequestError,
    SettingsError,
)
from nakadipy.model import (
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
from nakadipy.settings.subscription import DEFAULT_COMMIT_TIMEOUT_SECS, DEFAULT_FLUSH_TIMEOUT_SECS

_LONGEST_WRITE_SECS = 35


class _CommitItem(msgspec.Struct):
    cursor: Cursor
    result: Literal["committed", "outdated"]


class _CommitReply(msgspec.Struct):
    items: list[_CommitItem]


class _Problem(msgspec.Struct):
    detail: str = ""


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
        self._own_oauth: OAuthToken | None = None
        if token_provider is None and self.settings.oauth_token_url:
            token_provider = self._own_oauth = OAuthToken.from_settings(
                self.settings, verify=verify, cert=cert, proxies=proxies
            )
        tokens = TokenSource(self.settings, token_provider)
        self._transport = Transport(
            self.settings.nakadi_host, tokens, verify=verify, cert=cert, proxies=proxies
        )
        self.api = Api(self.settings, self._transport)
        self.event_types = EventTypes(self.api)
        self.subscriptions = Subscriptions(self.api, self._subscription)
        self.cursors = Cursors(self.api, self.subscriptions, self.event_types)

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
        stream = self.api.retry(lambda: self.read(subscription, parameters))
        commit = functools.partial(self.checkpoint, stream.stream_id, subscription)
        return BatchStream(
            stream,
            self.settings.line_limit,
            lambda cursors: self.api.retry(lambda: commit(cursors)),
        )

    def read(self, subscription_id: SubscriptionId, parameters: StreamParameters) -> ByteStream:
        values = {name: value for name, value in dataclasses.asdict(parameters).items() if value}
        if parameters.partitions:  # only the POST form can name them
            values["partitions"] = [
                {"event_type": name, "partition": part} for name, part in parameters.partitions
            ]
        reply = self._transport.send(
            "POST" if parameters.partitions else "GET",
            path("subscriptions", subscription_id, "events"),
            action="open a stream",
            timeout=self.settings.request_timeout_secs,
            query=None if parameters.partitions else values,
            body=values if parameters.partitions else None,
        )
        stream_id = reply.headers.get("X-Nakadi-StreamId", "").strip()
        if not stream_id or not stream_id.isprintable():
            reply.close()
            raise reply.error(InvalidResponseError, "the reply has no X-Nakadi-StreamId header")
        return HttpByteStream(StreamId(stream_id), reply, *self._silence_limits(parameters))

    def checkpoint(
        self, stream_id: StreamId, subscription_id: SubscriptionId, cursors: Sequence[Cursor]
    ) -> list[CommitResult]:
        reply = self._transport.send(
            "POST",
            path("subscriptions", subscription_id, "cursors"),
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
        return self.subscriptions.stats(subscription_id, time_lag=time_lag)

    def get_cursors(self, subscription_id: SubscriptionId) -> Sequence[Cursor]:
        return self.cursors.get(subscription_id)

    def publish_once(
        self, event_type: str, events: Sequence[bytes], *, compress: bool = True
    ) -> list[PublishResult]:
        """One request with these JSON objects, as they are."""
        reply = self._transport.send(
            "POST",
            path("event-types", event_type, "events"),
            action=f"publish to {event_type}",
            timeout=self.settings.request_timeout_secs + _LONGEST_WRITE_SECS * bool(events),
            body=list(map(msgspec.Raw, events)),
            kinds={404: NoEventTypeError},
            expected={422},
            compress=compress,
        )
        if reply.status not in (207, 422):
            # A gateway's sign-in or maintenance page can come with a 200 too.
            if reply.read(0).strip() or reply.status != 200:
                raise reply.error(InvalidResponseError, "the reply is not Nakadi's empty 200")
            return [PublishResult("submitted")] * len(events)
        results: list[PublishResult] | _Problem = reply.decode(list[PublishResult] | _Problem)
        if isinstance(results, _Problem):
            raise reply.error(RequestError, reply.safe(results.detail))
        if len(results) != len(events):
            raise reply.error(InvalidResponseError, "the reply does not list every event")
        return [PublishResult(item.status, item.step, reply.safe(item.detail)) for item in results]

    def find_or_create_subscription(
        self,
        owning_application: str,
        event_types: Sequence[str],
        *,
        consumer_group: str | None = None,
        read_from: str | None = None,
    ) -> SubscriptionId:
        """`read_from` matters only if the subscription is new."""
        reply = self._transport.send(
            "POST",
            "/subscriptions",
            action="find or create the subscription",
            timeout=self.settings.request_timeout_secs,
            body=creation_body(owning_application, event_types, consumer_group, read_from),
            kinds={404: InvalidResponseError},
        )
        return reply.decode(_Subscription).id

    def close(self) -> None:
        """Free the connections, and end the waits of other threads."""
        self.api.close()
        if self._own_oauth is not None:
            self._own_oauth.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _subscription(self, given: str | None) -> SubscriptionId:
        if given is not None:
            return SubscriptionId(str(given))
        return self.api.retry(lambda: resolve_subscription(self, self.settings))

    def _silence_limits(self, parameters: StreamParameters) -> tuple[float, float]:
        """How long a stream may go without a line: before its first byte, and after it."""
        if self.settings.max_silence_secs:
            return self.settings.max_silence_secs, self.settings.max_silence_secs
        silence = 2 * (parameters.batch_flush_timeout or DEFAULT_FLUSH_TIMEOUT_SECS) + 3
        # A stream that waits for another to hand over a partition gets no keep-alives.
        hand_over = 2 * (parameters.commit_timeout or DEFAULT_COMMIT_TIMEOUT_SECS)
        return silence + hand_over, silence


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
