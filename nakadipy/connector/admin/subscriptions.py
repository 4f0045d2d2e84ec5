"""`connector.subscriptions` and `connector.cursors`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias
from urllib.parse import unquote

import msgspec

from nakadipy.connector.admin.event_types import EventTypes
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
    """Where an id is optional, the settings' subscription is the default."""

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
        """If one has the same application, event types and group, that is returned unchanged."""
        body = creation_body(owning_application, event_types, consumer_group, read_from)
        body |= _given(authorization=authorization, annotations=annotations, labels=labels)
        return self._api.ask(
            Subscription,
            "POST",
            "/subscriptions",
            "create the subscription",
            body=body,
            kinds={404: InvalidResponseError},
        )

    def get(self, subscription_id: str | None = None) -> Subscription:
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
        """Replace those of the three that are given. Nakadi lets nothing else change."""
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
        target = path("subscriptions", subscription_id)
        self._api.change("DELETE", target, "delete the subscription")

    def stats(self, subscription_id: str | None = None, *, time_lag: bool = False) -> StreamInfo:
        """Owner and lag of each partition."""
        return self._api.ask(
            StreamInfo,
            "GET",
            path("subscriptions", self._resolve(subscription_id), "stats"),
            "read the subscription's statistics",
            query={"show_time_lag": "true"} if time_lag else None,
            timeout=self._api.settings.request_timeout_secs + _LONGEST_TIME_LAG_SECS * time_lag,
        )

    def list(
        self,
        *,
        owning_application: str | None = None,
        event_types: str | Iterable[str] = (),
        page_size: int = _PAGE_SIZE,
    ) -> Iterator[Subscription]:
        """Newest first, through all pages. With `event_types`, those that read all of them."""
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
    def __init__(self, api: Api, subscriptions: Subscriptions, event_types: EventTypes) -> None:
        self._api = api
        self._subscriptions = subscriptions
        self._event_types = event_types

    def get(self, subscription_id: str) -> Sequence[Cursor]:
        """Where each partition is committed to. Empty before the first stream or reset."""
        target = path("subscriptions", subscription_id, "cursors")
        return self._api.ask(_Cursors, "GET", target, "read the subscription's cursors").items

    def reset(self, subscription_id: str, to: Literal["begin", "end"] | Offsets) -> None:
        """Closes the subscription's streams and waits for them, for up to a minute.

        Partitions that `to` leaves out stay where they are.
        """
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
            raise ValueError(f'cannot reset to {edge!r}; give "begin", "end" or offsets')
        at_end = edge.lower() == "end"
        return {
            (name, span.partition): span.newest_available_offset if at_end else "BEGIN"
            for name in self._subscriptions.get(subscription_id).event_types
            for span in self._event_types.partitions(name)
        }


def creation_body(
    owning_application: str,
    event_types: str | Iterable[str],
    consumer_group: str | None,
    read_from: str | Offsets | None,
) -> dict[str, Any]:
    body = _given(
        owning_application=owning_application,
        event_types=_names(event_types),
        consumer_group=consumer_group,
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
    """Only the position is taken from the link, so that a token never follows one elsewhere.

    Nakadi does not escape the filters in it, either.
    """
    if not (page.items and page.links and page.links.next):
        return None
    found = _PAGE_POSITION.match(page.links.next.href)
    if not found or found[2] in visited:
        raise InvalidResponseError("cannot list the subscriptions: a link leads to no further page")
    visited.add(found[2])
    return {found[1]: unquote(found[2])}
