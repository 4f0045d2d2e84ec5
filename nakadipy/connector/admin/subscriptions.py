"""Creates, reads, changes and deletes subscriptions, and reads and resets their cursors."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias
from urllib.parse import unquote

import msgspec

from nakadipy.connector.admin.authorization import for_subscription
from nakadipy.connector.admin.cursor_arithmetic import BEGIN
from nakadipy.connector.admin.event_types import EventTypes
from nakadipy.connector.admin.time_search import find_offsets, past_moment
from nakadipy.connector.http.api import Api, path
from nakadipy.errors import InvalidResponseError
from nakadipy.model import Cursor, StreamInfo, SubscriptionId
from nakadipy.resources import Authorization, Subscription

Offsets: TypeAlias = Mapping[tuple[Any, Any], str] | Iterable[Cursor]
"""Cursors, or offsets by event type and partition. Reading resumes after each."""

_PAGE_SIZE = 200
_LONGEST_RESET_SECS = 61
_LONGEST_TIME_LAG_SECS = 30
_PAGE_POSITION = re.compile(r".*[?&](offset|token)=([^&#]*)")


class _Link(msgspec.Struct):
    href: str


class _Links(msgspec.Struct):
    next: _Link | None = None


class _Page(msgspec.Struct):
    items: list[Subscription]
    links: _Links | None = msgspec.field(default=None, name="_links")


class _Cursors(msgspec.Struct):
    items: list[Cursor]


class Subscriptions:
    """The administration of subscriptions, available as `HttpConnector.subscriptions`.

    Each request is tried up to six times on a transient error. Besides the errors that a method
    names, it raises a `ClientError` if the request fails, and a `TokenError` if there is no token.

    Example:
        from nakadipy import HttpConnector

        with HttpConnector.from_env() as connector:
            subscription = connector.subscriptions.create("shop", ["orders"], read_from="begin")
            print(connector.subscriptions.stats(subscription.id).unconsumed_events)
    """

    def __init__(self, api: Api, resolve: Callable[[str | None], SubscriptionId]) -> None:
        self._api = api
        self._resolve = resolve

    def create(
        self,
        owning_application: str,
        event_types: str | Iterable[str],
        *,
        consumer_group: str | None = None,
        read_from: Literal["begin", "end"] | Offsets | None = None,
        authorization: Authorization | None = None,
        annotations: Mapping[str, str | None] | None = None,
        labels: Mapping[str, str | None] | None = None,
    ) -> Subscription:
        """Create a subscription, and return it.

        If one exists with the same application, event types and group, that is returned unchanged.

        Args:
            owning_application: The application that owns it.
            event_types: The name or names of the event types that it reads.
            consumer_group: Its consumer group. Nakadi's default is `default`.
            read_from: Where it starts: `begin`, `end`, which is Nakadi's default, or after the
                given cursors or `{(event_type, partition): offset}`.
            authorization: Who may change and read it. By default the settings say.
            annotations: Free-form notes on it, by key.
            labels: Short tags on it, by key.

        Raises:
            RequestError: Nakadi objects to it, for instance because an event type does not exist.
        """
        authorization = authorization or for_subscription(self._api.settings)
        body = creation_body(
            owning_application, event_types, consumer_group, read_from, authorization
        )
        body |= _given(annotations=annotations, labels=labels)
        return self._api.ask(
            Subscription,
            "POST",
            "/subscriptions",
            "create the subscription",
            body=body,
            kinds={404: InvalidResponseError},
        )

    def get(self, subscription_id: str | None = None) -> Subscription:
        """Return a subscription. Nakadi's cache can make it up to 5 minutes out of date.

        Args:
            subscription_id: Its id. The default is the subscription of the connector's settings,
                which is created if they describe one that does not exist.

        Raises:
            NoSubscriptionError: It does not exist.
            SettingsError: Neither the argument nor the settings name a subscription.
        """
        target = path("subscriptions", self._resolve(subscription_id))
        return self._api.ask(Subscription, "GET", target, "read the subscription")

    def update(
        self,
        subscription_id: str,
        *,
        authorization: Authorization | None = None,
        annotations: Mapping[str, str | None] | None = None,
        labels: Mapping[str, str | None] | None = None,
    ) -> None:
        """Replace a subscription's authorization, annotations or labels. Nothing else can change.

        Args:
            subscription_id: Its id.
            authorization: Who may change and read it. None keeps what it has.
            annotations: Its new annotations. None keeps what it has.
            labels: Its new labels. None keeps what it has.

        Raises:
            NoSubscriptionError: It does not exist.
        """
        target = path("subscriptions", subscription_id)
        stored = self._api.ask(dict, "GET", target, "read the subscription")
        # That reply may be minutes old, and would undo a recent update. A listing is not cached.
        if authorization is None:
            current = self.list(
                owning_application=stored.get("owning_application"),
                event_types=stored.get("event_types", ()),
            )
            found = (item.authorization for item in current if item.id == stored.get("id"))
            authorization = next(found, stored.get("authorization"))
        # Nakadi leaves annotations and labels as they are if they are null.
        changes = {"authorization": authorization, "annotations": annotations, "labels": labels}
        self._api.change("PUT", target, "update the subscription", body=stored | changes)

    def delete(self, subscription_id: str) -> None:
        """Delete the subscription with that id, and its cursors.

        Raises:
            NoSubscriptionError: It does not exist.
        """
        target = path("subscriptions", subscription_id)
        self._api.change("DELETE", target, "delete the subscription")

    def stats(self, subscription_id: str | None = None, *, time_lag: bool = False) -> StreamInfo:
        """Return the owner and the lag of each partition of a subscription.

        Args:
            subscription_id: Its id. The default is the settings' subscription, as for `get`.
            time_lag: Also ask for the lag in seconds, which can take Nakadi much longer.

        Raises:
            NoSubscriptionError: It does not exist.
            SettingsError: Neither the argument nor the settings name a subscription.
        """
        timeout = self._api.settings.request_timeout_secs
        if time_lag:
            timeout += _LONGEST_TIME_LAG_SECS
        return self._api.ask(
            StreamInfo,
            "GET",
            path("subscriptions", self._resolve(subscription_id), "stats"),
            "read the subscription's statistics",
            query={"show_time_lag": "true"} if time_lag else None,
            timeout=timeout,
        )

    def list(
        self,
        *,
        owning_application: str | None = None,
        event_types: str | Iterable[str] = (),
        page_size: int = _PAGE_SIZE,
    ) -> Iterator[Subscription]:
        """Iterate over subscriptions, newest first, fetching each page when it is needed.

        Args:
            owning_application: Only those of this application.
            event_types: Only those that read all of these event types.
            page_size: How many to fetch with one request.
        """
        filters = _given(owning_application=owning_application, event_type=_names(event_types))
        seen: set[SubscriptionId] = set()
        position: dict[str, str] | None = {}
        visited: set[str] = set()
        while position is not None:
            query = filters | position | {"limit": page_size}
            page = self._api.ask(
                _Page,
                "GET",
                "/subscriptions",
                "list the subscriptions",
                query=query,
                kinds={404: InvalidResponseError},
            )
            # One that is created meanwhile pushes others on to the next page.
            yield from (item for item in page.items if item.id not in seen)
            seen.update(item.id for item in page.items)
            position = _next_position(page, visited)


class Cursors:
    """The administration of a subscription's cursors, available as `HttpConnector.cursors`.

    Requests are retried, and fail, as those of `Subscriptions` do.
    """

    def __init__(self, api: Api, subscriptions: Subscriptions, event_types: EventTypes) -> None:
        self._api = api
        self._subscriptions = subscriptions
        self._event_types = event_types

    def get(self, subscription_id: str) -> Sequence[Cursor]:
        """Return the subscription's committed cursors. It has none before a stream or a reset.

        Raises:
            NoSubscriptionError: The subscription does not exist.
        """
        target = path("subscriptions", subscription_id, "cursors")
        return self._api.ask(_Cursors, "GET", target, "read the subscription's cursors").items

    def offsets_at(
        self, event_types: str | Iterable[str], time: datetime | timedelta
    ) -> dict[tuple[str, str], str]:
        """Return the offsets after which reading begins with the first event of a given time.

        That is each partition's first event that Nakadi received at the time or later. Give the
        result to `reset`, or as `read_from` to `subscriptions.create`. The search reads events, and
        leaves nothing behind in Nakadi.

        Args:
            event_types: The name or names of the event types.
            time: A past time with its zone, or a span for that long ago.

        Returns:
            `{(event_type, partition): offset}`. The offset is `BEGIN` for a partition whose oldest
            event is from that time or later.

        Raises:
            SettingsError: The time has no zone or is in the future, or the events have no
                `received_at`, as in the category `undefined`.
            NoEventTypeError: An event type does not exist.
            ForbiddenError: The application may not read the events through the low-level API.

        Example:
            from datetime import timedelta

            from nakadipy import EventTypeDefinition, HttpConnector

            with HttpConnector.from_env() as connector:
                returns = EventTypeDefinition(name="returns", owning_application="shop")
                connector.event_types.create(returns, exist_ok=True)
                yesterday = connector.cursors.offsets_at("returns", timedelta(hours=24))
                connector.subscriptions.create("audit", "returns", read_from=yesterday)
        """
        moment = past_moment(time)
        partitions = [
            (name, span)
            for name in dict.fromkeys(_names(event_types))
            for span in self._event_types.partitions(name)
        ]
        return find_offsets(self._api, self._event_types, moment, partitions)

    def reset(
        self, subscription_id: str, to: Literal["begin", "end"] | Offsets | datetime | timedelta
    ) -> None:
        """Move a subscription's cursors, to skip events or to read them again.

        Nakadi first closes the subscription's streams, and waits up to a minute for them.

        Args:
            subscription_id: The subscription's id.
            to: `begin`, `end`, cursors, `{(event_type, partition): offset}`, or a time as for
                `offsets_at`. Reading resumes after each offset. Partitions that are left out stay
                where they are.

        Raises:
            NoSubscriptionError: The subscription does not exist.
            ConflictError: Another reset is under way.
            RequestError: Nakadi objects to a partition or an offset.
            SettingsError: `to` is a time that `offsets_at` refuses.
            ValueError: `to` is a text other than `begin` and `end`.
        """
        if isinstance(to, datetime | timedelta):
            to = self.offsets_at(self._subscriptions.get(subscription_id).event_types, to)
        offsets = self._edge(subscription_id, to) if isinstance(to, str) else to
        self._api.change(
            "PATCH",
            path("subscriptions", subscription_id, "cursors"),
            "reset the subscription's cursors",
            body={"items": _positions(offsets)},
            timeout=self._api.settings.request_timeout_secs + _LONGEST_RESET_SECS,
        )

    def _edge(self, subscription_id: str, edge: str) -> dict[tuple[str, str], str]:
        if edge.lower() not in ("begin", "end"):
            raise ValueError(
                f'cannot reset to {edge!r}; give "begin", "end", offsets or a datetime'
            )
        at_end = edge.lower() == "end"
        return {
            (name, span.partition): span.newest_available_offset if at_end else BEGIN
            for name in self._subscriptions.get(subscription_id).event_types
            for span in self._event_types.partitions(name)
        }


def creation_body(
    owning_application: str,
    event_types: str | Iterable[str],
    consumer_group: str | None,
    read_from: str | Offsets | None,
    authorization: Authorization | None,
) -> dict[str, Any]:
    """The body of the request that creates a subscription, or finds the one so described."""
    body = _given(
        owning_application=owning_application,
        event_types=_names(event_types),
        consumer_group=consumer_group,
        authorization=authorization,
    )
    if read_from is None or isinstance(read_from, str):
        return body | _given(read_from=read_from)
    return body | {"read_from": "cursors", "initial_cursors": _positions(read_from)}


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _positions(offsets: Offsets) -> list[dict[str, str]]:
    pairs = (
        offsets.items()
        if isinstance(offsets, Mapping)
        else (((cursor.event_type, cursor.partition), cursor.offset) for cursor in offsets)
    )
    return [
        {"event_type": event_type, "partition": str(partition), "offset": offset}
        for (event_type, partition), offset in pairs
    ]


def _next_position(page: _Page, visited: set[str]) -> dict[str, str] | None:
    """The query parameter that leads to the next page, or None after the last.

    Only that is taken from the page's link, so that the token is never sent to another host, and
    because Nakadi does not escape the filters in the link.
    """
    if not (page.items and page.links and page.links.next):
        return None
    found = _PAGE_POSITION.match(page.links.next.href)
    if not found or found[2] in visited:
        raise InvalidResponseError("cannot list the subscriptions: a link leads to no further page")
    visited.add(found[2])
    return {found[1]: unquote(found[2])}
