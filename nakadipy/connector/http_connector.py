"""The connector that speaks Nakadi's HTTP API."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

import msgspec

from nakadipy.connector.admin.authorization import for_subscription
from nakadipy.connector.admin.event_types import EventTypes, fetch_schema
from nakadipy.connector.admin.subscriptions import Cursors, Subscriptions, creation_body
from nakadipy.connector.auth.oauth import OAuthToken
from nakadipy.connector.auth.tokens import TokenProvider, TokenSource
from nakadipy.connector.avro.lines import PlainLines, watching_for_avro
from nakadipy.connector.avro.schemas import require_extra
from nakadipy.connector.avro.stream_schemas import StreamSchemas
from nakadipy.connector.http.api import Api, path
from nakadipy.connector.http.certificates import Cert, Verify, configured_cert
from nakadipy.connector.http.transport import Transport
from nakadipy.connector.protocols import ByteStream, FindsSubscription
from nakadipy.connector.publishing.posting import post_events
from nakadipy.connector.stream.batches import BatchStream
from nakadipy.connector.stream.body import HttpByteStream
from nakadipy.errors import (
    CursorUnprocessableError,
    InvalidResponseError,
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
from nakadipy.service.logs import get_logger
from nakadipy.settings import ConnectorSettings, StreamSettings
from nakadipy.settings.base import is_as_in_a_variable
from nakadipy.settings.subscription import DEFAULT_COMMIT_TIMEOUT_SECS, DEFAULT_FLUSH_TIMEOUT_SECS

log = get_logger()


class _CommitItem(msgspec.Struct):
    cursor: Cursor
    result: Literal["committed", "outdated"]


class _CommitReply(msgspec.Struct):
    items: list[_CommitItem]


class _Subscription(msgspec.Struct):
    id: SubscriptionId


class HttpConnector:
    """A connection to Nakadi, for reading, committing, publishing and administration.

    Any number of threads may share it. It connects when it is first used; close it afterwards, or
    use it in a `with` block. Its methods raise kinds of `ClientError`, or `TokenError` if there is
    no token to be had.

    Args:
        settings: Where Nakadi is, and how to be let in. By default they come from the `NAKADION_*`
            variables.
        token_provider: Where the bearer token comes from, in place of the token settings.
        verify: False, or the path of the CA certificates to trust, as for requests.
        cert: A client certificate's path, or the paths of it and its key, as for requests. By
            default it is that of the settings.
        proxies: Proxy URLs by scheme, as for requests, whose variables apply too.

    Attributes:
        settings: The settings that it uses.
        event_types: Reads, creates, changes and deletes event types.
        subscriptions: Reads, creates, changes and deletes subscriptions.
        cursors: Reads and resets a subscription's cursors.

    Raises:
        SettingsError: A setting is missing or wrong.

    Example:
        from nakadipy import HttpConnector

        with HttpConnector() as connector, connector.batches() as stream:
            for batch in stream:
                print(batch.events())
                stream.commit(batch)
    """

    def __init__(
        self,
        settings: ConnectorSettings | None = None,
        token_provider: TokenProvider | None = None,
        *,
        verify: Verify = None,
        cert: Cert = None,
        proxies: Mapping[str, str] | None = None,
    ) -> None:
        self.settings = settings or ConnectorSettings()
        if self.settings.decode_avro:
            require_extra()
        self._has_warned_of_avro = False
        cert = cert or configured_cert(self.settings)
        self._own_oauth: OAuthToken | None = None
        if token_provider is None and self.settings.oauth_token_url:
            token_provider = self._own_oauth = OAuthToken.from_settings(
                self.settings, verify=verify, cert=cert, proxies=proxies
            )
        tokens = TokenSource(self.settings, token_provider)
        self._transport = Transport(
            self.settings.nakadi_host,
            tokens,
            verify=verify,
            cert=cert,
            proxies=proxies,
            is_from_variable=is_as_in_a_variable(self.settings, "nakadi_host"),
        )
        self.api = Api(self.settings, self._transport)
        self.event_types = EventTypes(self.api)
        self.subscriptions = Subscriptions(self.api, self._subscription)
        self.cursors = Cursors(self.api, self.subscriptions, self.event_types)

    @classmethod
    def from_env(cls, token_provider: TokenProvider | None = None) -> Self:
        """A connector whose settings all come from the `NAKADION_*` variables and `.env`.

        The argument and the errors are those of `HttpConnector` itself.
        """
        return cls(None, token_provider)

    def batches(
        self,
        subscription_id: str | None = None,
        *,
        partitions: Sequence[tuple[str, str]] | None = None,
    ) -> BatchStream:
        """Open one stream, to read and commit without a handler.

        Args:
            subscription_id: The subscription to read. By default it is the one in the settings.
            partitions: Pairs of event type and partition to read. By default Nakadi assigns them.

        Raises:
            ConflictError: Every partition has a consumer already.
            ClientError: The stream could not be opened for another reason, after a few tries.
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

    def read(self, subscription_id: str, parameters: StreamParameters) -> ByteStream:
        """Try once to open a stream, and return its bytes. `batches` is the convenient form.

        Args:
            subscription_id: The subscription to read.
            parameters: The batch limit, the uncommitted limit and the stream's other limits.

        Raises:
            ConflictError: Every partition has a consumer already, or the cursors are being reset.
            ClientError: The request failed for another reason.
        """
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
        # A batch that takes longer than the commit timeout to arrive could not be committed.
        timeout = parameters.commit_timeout or DEFAULT_COMMIT_TIMEOUT_SECS
        silences = self._silence_limits(parameters)
        fetch = functools.partial(fetch_schema, self.api)
        schemas = StreamSchemas(fetch, is_decoded=self.settings.decode_avro)
        return HttpByteStream(
            StreamId(stream_id),
            reply,
            *silences,
            longest_line=timeout,
            rewrite=functools.partial(self._with_avro, schemas),
            check_class=schemas.check,
        )

    def checkpoint(
        self, stream_id: str, subscription_id: str, cursors: Sequence[Cursor]
    ) -> list[CommitResult]:
        """Try once to commit cursors, and return Nakadi's result for each.

        Args:
            stream_id: The stream that delivered them.
            subscription_id: That stream's subscription.
            cursors: At most one for each partition.

        Raises:
            CursorUnprocessableError: Nakadi has dropped the stream, or taken a partition from it.
            ClientError: The request failed for another reason.
        """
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
        """A subscription's statistics: each partition's owner and its unconsumed events.

        Args:
            subscription_id: The subscription. By default it is the one in the settings.
            time_lag: Whether to ask for the lag in seconds too, which is costly for Nakadi.

        Raises:
            ClientError: The request failed, after a few tries.
        """
        return self.subscriptions.stats(subscription_id, time_lag=time_lag)

    def get_cursors(self, subscription_id: str) -> Sequence[Cursor]:
        """The cursors that the subscription has stored, one for each partition.

        Raises:
            ClientError: The request failed, after a few tries.
        """
        return self.cursors.get(subscription_id)

    def publish_once(
        self, event_type: str, events: Sequence[bytes], *, compress: bool = True
    ) -> list[PublishResult]:
        """Publish in one request, with no retry. `Publisher` is the convenient form.

        Args:
            event_type: The event type's name.
            events: JSON objects, which are sent as they are.
            compress: Whether to gzip a body that is large enough for that to pay.

        Returns:
            What became of each event, in order.

        Raises:
            NoEventTypeError: The event type does not exist.
            ClientError: The request failed for another reason.
        """
        return post_events(
            self.api, event_type, list(map(msgspec.Raw, events)), len(events), compress
        )

    def find_or_create_subscription(
        self,
        owning_application: str,
        event_types: Sequence[str],
        *,
        consumer_group: str | None = None,
        read_from: str | None = None,
    ) -> SubscriptionId:
        """Try once to get the id of the subscription with this description, creating it if needed.

        Args:
            owning_application: The application that the subscription belongs to.
            event_types: The names of the event types that it reads.
            consumer_group: Tells apart subscriptions that are otherwise the same.
            read_from: Where a new subscription starts: `"begin"`, or by default `"end"`.

        Raises:
            ClientError: The request failed, or Nakadi refused the description.
        """
        reply = self._transport.send(
            "POST",
            "/subscriptions",
            action="find or create the subscription",
            timeout=self.settings.request_timeout_secs,
            body=creation_body(
                owning_application,
                event_types,
                consumer_group,
                read_from,
                for_subscription(self.settings),
            ),
            kinds={404: InvalidResponseError},
        )
        return reply.decode(_Subscription).id

    def close(self) -> None:
        """Close the connections. Requests that other threads are waiting for fail."""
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

    def _with_avro(self, schemas: StreamSchemas, pieces: Iterator[bytes]) -> Iterator[bytes]:
        if not self.settings.decode_avro:
            return watching_for_avro(pieces, self._warn_of_avro)
        return PlainLines(schemas, self.settings.line_limit).rewrite(pieces)

    def _warn_of_avro(self) -> None:
        if not self._has_warned_of_avro:
            self._has_warned_of_avro = True
            log.warning(
                "Avro events arrive undecoded, so dicts and records have their times as numbers, "
                "and their decimals as bytes",
                remedy="Set NAKADION_DECODE_AVRO=true.",
            )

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
