"""Nakadi's paths, mapped to the broker."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote

from nakadipy.local import subscription_definitions as definitions
from nakadipy.local.broker import Broker
from nakadipy.local.open_stream import OpenStream
from nakadipy.local.problems import ProblemError, required
from nakadipy.local.stream_options import StreamOptions, integer

_TRUE = ("true", "on", "yes", "1")
_FALSE = ("false", "off", "no", "0")


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    body: bytes
    flow_id: str
    stream_id: str | None
    authorization: str = field(repr=False)

    @property
    def query(self) -> dict[str, str]:
        return dict(self.query_pairs)

    @property
    def query_pairs(self) -> list[tuple[str, str]]:
        return parse_qsl(self.target.partition("?")[2])

    def flag(self, name: str) -> bool:
        value = self.query.get(name, "false").lower()
        if value not in (*_TRUE, *_FALSE):
            raise ProblemError(400, f"{name} must be true or false")
        return value in _TRUE

    def json(self) -> dict[str, Any]:
        try:
            fields = json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise ProblemError(400, f"The body is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise ProblemError(400, "The body must be a JSON object")
        return fields


@dataclass(frozen=True)
class Response:
    status: int
    body: object = None
    headers: Mapping[str, str] = field(default_factory=dict)


Answer: TypeAlias = Response | OpenStream
_Route: TypeAlias = Callable[..., Answer]

_routes: dict[str, dict[str, _Route]] = {}


def answer(broker: Broker, request: Request) -> Answer:
    path = request.target.partition("?")[0]
    segments = path.removesuffix("/").split("/")[1:]
    # Nakadi's paths alternate between fixed words and names.
    names = [unquote(name) for name in segments[1::2]]
    shape = "/".join("*" if index % 2 else part for index, part in enumerate(segments))
    if shape != "health":
        broker.access.check(request.authorization)
    if shape not in _routes:
        raise ProblemError(404, f"The embedded Nakadi has nothing at {path}")
    if request.method not in _routes[shape]:
        raise ProblemError(405, f"The embedded Nakadi does not support {request.method} {path}")
    return _routes[shape][request.method](broker, request, *names)


def _route(method: str, shape: str) -> Callable[[_Route], _Route]:
    return lambda route: _routes.setdefault(shape, {}).setdefault(method, route)


@_route("GET", "health")
def _health(broker: Broker, request: Request) -> Answer:
    return Response(200, "OK")


@_route("GET", "event-types")
def _list_event_types(broker: Broker, request: Request) -> Answer:
    return Response(200, [event_type.definition for event_type in broker.event_types()])


@_route("POST", "event-types")
def _create_event_type(broker: Broker, request: Request) -> Answer:
    broker.create_event_type(request.json())
    return Response(201)


@_route("GET", "event-types/*")
def _get_event_type(broker: Broker, request: Request, name: str) -> Answer:
    return Response(200, broker.event_type(name).definition)


@_route("PUT", "event-types/*")
def _update_event_type(broker: Broker, request: Request, name: str) -> Answer:
    broker.update_event_type(name, request.json())
    return Response(200)


@_route("DELETE", "event-types/*")
def _delete_event_type(broker: Broker, request: Request, name: str) -> Answer:
    broker.delete_event_type(name)
    return Response(200)


@_route("GET", "event-types/*/partitions")
def _list_partitions(broker: Broker, request: Request, name: str) -> Answer:
    return Response(200, broker.partitions(name))


@_route("GET", "event-types/*/partitions/*")
def _get_partition(broker: Broker, request: Request, name: str, partition: str) -> Answer:
    for described in broker.partitions(name):
        if described["partition"] == partition:
            return Response(200, described)
    raise ProblemError(404, "partition not found")


@_route("POST", "event-types/*/events")
def _publish(broker: Broker, request: Request, name: str) -> Answer:
    broker.publish(name, request.body, request.flow_id)
    return Response(200)


@_route("POST", "subscriptions")
def _create_subscription(broker: Broker, request: Request) -> Answer:
    subscription, is_new = broker.create_subscription(request.json())
    names = ("Location", "Content-Location") if is_new else ("Location",)
    headers = dict.fromkeys(names, f"/subscriptions/{subscription.id}")
    return Response(201 if is_new else 200, subscription.definition, headers)


@_route("GET", "subscriptions/*")
def _get_subscription(broker: Broker, request: Request, subscription_id: str) -> Answer:
    return Response(200, broker.subscription(subscription_id).definition)


@_route("GET", "subscriptions")
def _list_subscriptions(broker: Broker, request: Request) -> Answer:
    names = ("event_type", "reader", "owning_application", "show_status")
    filters = [pair for name in names for pair in request.query_pairs if pair[0] == name]
    offset, limit = integer(request.query, "offset", 0), integer(request.query, "limit", 20)
    with broker.changed:
        stored = [subscription.definition for subscription in broker.subscriptions()]
        found = [item for item in stored if definitions.matches(item, filters)]
        page = definitions.page(found, filters, offset, limit)
        if request.flag("show_status"):
            page["items"] = [item | {"status": _status(broker, item)} for item in page["items"]]
    return Response(200, page)


def _status(broker: Broker, definition: dict[str, Any]) -> list[dict[str, Any]]:
    stats = broker.stats(definition["id"])
    for event_type in stats:
        for partition in event_type["partitions"]:
            partition.pop("unconsumed_events", None)
    return stats


@_route("PUT", "subscriptions/*")
def _update_subscription(broker: Broker, request: Request, subscription_id: str) -> Answer:
    broker.update_subscription(subscription_id, request.json())
    return Response(204)


@_route("DELETE", "subscriptions/*")
def _delete_subscription(broker: Broker, request: Request, subscription_id: str) -> Answer:
    broker.delete_subscription(subscription_id)
    return Response(204)


@_route("GET", "subscriptions/*/events")
def _stream_by_query(broker: Broker, request: Request, subscription_id: str) -> Answer:
    broker.interference.before_connect()
    options = StreamOptions.parse(request.query | {"partitions": None})
    return broker.open_stream(subscription_id, options)


@_route("POST", "subscriptions/*/events")
def _stream_by_body(broker: Broker, request: Request, subscription_id: str) -> Answer:
    broker.interference.before_connect()
    return broker.open_stream(subscription_id, StreamOptions.parse(request.json()))


@_route("GET", "subscriptions/*/cursors")
def _get_cursors(broker: Broker, request: Request, subscription_id: str) -> Answer:
    return Response(200, {"items": broker.cursors(subscription_id)})


@_route("POST", "subscriptions/*/cursors")
def _commit(broker: Broker, request: Request, subscription_id: str) -> Answer:
    if request.stream_id is None:
        raise ProblemError(400, "Missing request header 'X-Nakadi-StreamId'")
    cursors: list[Any] = required(request.json(), "items", list)
    commit = functools.partial(broker.commit, subscription_id, request.stream_id, cursors)
    moved = broker.interference.around_commit(commit)
    if all(moved):
        return Response(204)
    results = ("committed" if forward else "outdated" for forward in moved)
    items = [
        {"cursor": cursor, "result": result}
        for cursor, result in zip(cursors, results, strict=True)
    ]
    return Response(200, {"items": items})


@_route("PATCH", "subscriptions/*/cursors")
def _reset_cursors(broker: Broker, request: Request, subscription_id: str) -> Answer:
    cursors: list[Any] = required(request.json(), "items", list)
    offsets = definitions.offsets_of(definitions.cursors_in(cursors, "items"))
    broker.reset_cursors(subscription_id, offsets)
    return Response(204)


@_route("GET", "subscriptions/*/stats")
def _stats(broker: Broker, request: Request, subscription_id: str) -> Answer:
    time_lag = request.flag("show_time_lag")
    return Response(200, {"items": broker.stats(subscription_id, time_lag=time_lag)})
