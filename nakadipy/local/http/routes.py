"""Nakadi's paths, mapped to the broker."""

import functools
import time
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import unquote

from nakadipy.local import resource_fields
from nakadipy.local.broker import Broker
from nakadipy.local.event_types import cursor_arithmetic, publishing
from nakadipy.local.http.messages import Request, Response
from nakadipy.local.problems import ProblemError, integer, optional, required
from nakadipy.local.subscriptions import definitions
from nakadipy.local.subscriptions.open_stream import AnyOpenStream
from nakadipy.local.subscriptions.stream_options import StreamOptions

Answer: TypeAlias = Response | AnyOpenStream
_Route: TypeAlias = Callable[..., Answer]

SANDBOX_PATH = "/sandbox"
"""Where a sandbox sends requests that were meant for the real Nakadi."""

_routes: dict[str, dict[str, _Route]] = {}


def answer(broker: Broker, request: Request) -> Answer:
    """Check the request's token, and call the route that its method and path select."""
    path = request.target.partition("?")[0]
    is_diverted = broker.serves_sandbox and path.startswith(f"{SANDBOX_PATH}/")
    if is_diverted:
        path = path.removeprefix(SANDBOX_PATH)
    segments = path.removesuffix("/").split("/")[1:]
    # Nakadi's paths alternate between fixed words and names.
    names = [unquote(name) for name in segments[1::2]]
    shape = "/".join("*" if index % 2 else part for index, part in enumerate(segments))
    if is_diverted:
        # A diverted request has no token, and its sender expects the real Nakadi's event types.
        if (request.method, shape) in (("GET", "event-types/*"), ("POST", "event-types/*/events")):
            broker.provide_event_type(names[0])
    elif shape != "health":
        broker.access.check(request.headers.get("Authorization", ""))
    if shape not in _routes:
        raise ProblemError(404, f"The embedded Nakadi has nothing at {path}")
    if request.method not in _routes[shape]:
        raise ProblemError(405, f"The embedded Nakadi does not support {request.method} {path}")
    return _routes[shape][request.method](broker, request, *names)


def _route(method: str, shape: str) -> Callable[[_Route], _Route]:
    return lambda route: _routes.setdefault(shape, {}).setdefault(method, route)


@_route("GET", "health")
def _health(broker: Broker, request: Request) -> Answer:
    return Response(200, b"OK", {"Content-Type": "text/plain"})


@_route("GET", "event-types")
def _list_event_types(broker: Broker, request: Request) -> Answer:
    found = [event_type.definition for event_type in broker.event_types()]
    if owner := request.query.get("owning_application"):
        found = [item for item in found if item["owning_application"] == owner]
    if writer := request.query.get("writer"):
        found = [item for item in found if resource_fields.grants(item, "writers", writer)]
    return Response(200, found)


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


@_route("GET", "event-types/*/schemas")
def _list_schemas(broker: Broker, request: Request, name: str) -> Answer:
    schemas = broker.event_type(name).rules.schemas
    offset, limit = integer(request.query, "offset", 0), integer(request.query, "limit", 20)
    if not 1 <= limit <= 1000 or offset < 0:
        raise ProblemError(400, "'limit' must be between 1 and 1000, and 'offset' at least 0")
    starts = {"prev": max(0, offset - limit)} if offset else {}
    starts |= {"next": offset + limit} if offset + limit < len(schemas) else {}
    links = {
        link: {"href": f"/event-types/{name}/schemas?offset={start}&limit={limit}"}
        for link, start in starts.items()
    }
    return Response(200, {"items": schemas[offset : offset + limit], "_links": links})


@_route("POST", "event-types/*/schemas")
def _add_schema(broker: Broker, request: Request, name: str) -> Answer:
    if request.flag("fetch"):  # or a look-up would add a version
        raise ProblemError(422, "The embedded Nakadi does not support fetch=true")
    broker.add_schema(name, request.json())
    return Response(200)


@_route("GET", "event-types/*/schemas/*")
def _get_schema(broker: Broker, request: Request, name: str, version: str) -> Answer:
    rules = broker.event_type(name).rules
    return Response(200, rules.schemas[0] if version == "latest" else rules.schema(version))


@_route("POST", "event-types/*/schemas/*/compatibility-check")
def _check_schema(broker: Broker, request: Request, name: str, version: str) -> Answer:
    if version != "latest":
        raise ProblemError(422, "The embedded Nakadi checks only against the version latest")
    return Response(200, broker.check_schema(name, required(request.json(), "schema", str)))


@_route("PUT", "event-types/*/partition-count")
def _repartition(broker: Broker, request: Request, name: str) -> Answer:
    broker.repartition(name, optional(request.json(), "partition_count", int) or 0, wait=True)
    return Response(204)


@_route("GET", "event-types/*/partitions")
def _list_partitions(broker: Broker, request: Request, name: str) -> Answer:
    with broker.changed:
        return Response(200, [log.describe() for log in broker.event_type(name).logs.values()])


@_route("GET", "event-types/*/partitions/*")
def _get_partition(broker: Broker, request: Request, name: str, partition: str) -> Answer:
    with broker.changed:
        log = broker.event_type(name).logs.get(partition)
        if log is None:
            raise ProblemError(404, "partition not found")
        described: dict[str, object] = {**log.describe()}
        if consumed := request.query.get("consumed_offset"):
            described["unconsumed_events"] = log.newest - log.position_of(consumed)
    return Response(200, described)


@_route("POST", "event-types/*/events")
def _publish(broker: Broker, request: Request, name: str) -> Answer:
    reader = publishing.reader_in(request.headers["X-Consumer-Tag"])
    is_binary = request.headers.get_content_type() == "application/avro-binary"
    batch = (broker.prepare_binary if is_binary else broker.prepare)(
        name, request.body, request.flow_id
    )
    submitted = broker.interference.around_write(
        batch, lambda part: broker.publish(name, part, reader)
    )
    if all(submitted):
        return Response(200)
    reports = [
        item.report("submitted") if is_in else item.report("failed", "timed out")
        for (_, item), is_in in zip(batch, submitted, strict=True)
    ]
    return Response(207, reports)


@_route("POST", "event-types/*/deleted-events")
def _delete_events(broker: Broker, request: Request, name: str) -> Answer:
    broker.delete_events(name, request.body)
    return Response(200)


@_route("GET", "event-types/*/events")
def _stream_low_level(broker: Broker, request: Request, name: str) -> Answer:
    broker.interference.before_connect()
    return broker.open_low_level_stream(name, request.headers["X-Nakadi-Cursors"], request.query)


@_route("POST", "event-types/*/cursor-distances")
def _cursor_distances(broker: Broker, request: Request, name: str) -> Answer:
    queries = request.json_list()
    with broker.changed:
        return Response(200, cursor_arithmetic.distances(broker.event_type(name).logs, queries))


@_route("POST", "event-types/*/shifted-cursors")
def _shifted_cursors(broker: Broker, request: Request, name: str) -> Answer:
    cursors = request.json_list()
    with broker.changed:
        return Response(200, cursor_arithmetic.shifted(broker.event_type(name).logs, cursors))


@_route("POST", "event-types/*/cursors-lag")
def _cursors_lag(broker: Broker, request: Request, name: str) -> Answer:
    cursors = request.json_list()
    with broker.changed:
        return Response(200, cursor_arithmetic.lags(broker.event_type(name).logs, cursors))


@_route("POST", "subscriptions")
def _create_subscription(broker: Broker, request: Request) -> Answer:
    subscription, is_new = broker.create_subscription(request.json())
    names = ("Location", "Content-Location") if is_new else ("Location",)
    headers = dict.fromkeys(names, f"/subscriptions/{subscription.id}")
    return Response(201 if is_new else 200, subscription.definition, headers)


@_route("GET", "subscriptions/*")
def _get_subscription(broker: Broker, request: Request, subscription_id: str) -> Answer:
    return Response(200, broker.cached_subscription(subscription_id).definition)


@_route("GET", "subscriptions")
def _list_subscriptions(broker: Broker, request: Request) -> Answer:
    names = ("event_type", "reader", "owning_application", "show_status")
    filters = [pair for name in names for pair in request.query_pairs if pair[0] == name]
    if ":" not in request.query.get("reader", ":"):
        raise ProblemError(400, "Authorization format is incorrect. Should be data_type:value")
    offset, limit = integer(request.query, "offset", 0), integer(request.query, "limit", 20)
    with broker.changed:
        stored = [subscription.definition for subscription in broker.subscriptions()]
        found = [item for item in stored if definitions.matches(item, filters)]
        page = definitions.page(found, filters, offset, limit)
        if request.flag("show_status"):
            page["items"] = [item | {"status": _status(broker, item)} for item in page["items"]]
    return Response(200, page)


def _status(broker: Broker, definition: dict[str, Any]) -> list[dict[str, Any]]:
    stats = broker.subscription(definition["id"]).stats(time.monotonic(), time_lag=False)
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
    stream_id = request.headers["X-Nakadi-StreamId"]
    if stream_id is None:
        raise ProblemError(400, "Missing request header 'X-Nakadi-StreamId'")
    sent: list[Any] = required(request.json(), "items", list)
    cursors = definitions.cursors_in(sent, "items", "cursor_token")
    commit = functools.partial(broker.commit, subscription_id, stream_id, cursors)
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
