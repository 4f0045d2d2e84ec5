"""Event types with a past: times of a test's choosing, gaps, expired events and timelines."""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from nakadipy import EventTypeDefinition, Publisher
from tests.helpers.scripted import SUBSCRIPTION, problem, reply
from tests.helpers.waiting import wait_until

GAP = object()
"""A position that no stream shows, such as a tombstone's."""


def offset(position, timeline=1):
    return f"001-{timeline:04x}-{position:018d}" if position >= 0 else f"001-{timeline:04x}--1"


def publish_around_a_time(connector, name, *, before, after):
    """Create an event type on a broker, publish numbered events, and return the time between."""
    definition = EventTypeDefinition(name=name, owning_application="shop")
    publisher = Publisher(connector.event_types.create(definition, exist_ok=True), connector)
    publisher.publish({"n": n} for n in range(before))
    time = datetime.now(UTC) + timedelta(milliseconds=2)
    wait_until(lambda: datetime.now(UTC) > time)
    publisher.publish({"n": n} for n in range(before, before + after))
    return time


class History:
    """Has the scripted server answer for the event type `orders`, and a subscription to it.

    Each partition is a list of `received_at` values, with None for an event that has none.
    `instead` holds scripts that answer in its place, by the last segment of the path.
    """

    def __init__(self, server, *partitions, oldest=0, second_timeline=10**9, policy="delete"):
        self.partitions = [[GAP] * oldest + list(times) for times in partitions]
        self.oldest = oldest
        self.instead = {}
        self.cursors = []
        self.reset_to = None
        self._server = server
        self._second_timeline = second_timeline
        self._policy = policy
        server.others.answer(then=self.answer)

    def commit(self, *offsets):
        self.cursors = [
            {"event_type": "orders", "partition": str(n), "offset": at, "cursor_token": "t"}
            for n, at in enumerate(offsets)
        ]

    def requests_for(self, resource):
        return [it for it in self._server.others.requests if _resource(it) == resource]

    def offset_of(self, position):
        if position < self._second_timeline:
            return offset(position)
        return offset(position - self._second_timeline, timeline=2)

    def position_of(self, text):
        if text == "BEGIN":
            return self.oldest - 1
        _, timeline, number = text.split("-", 2)
        return {"0001": 0, "0002": self._second_timeline}[timeline] + int(number)

    def answer(self, exchange):
        request = exchange.asked
        try:
            script = self.instead.get(_resource(request)) or self.script_for(request)
        except KeyError:
            script = problem(422, "problem converting cursors")
        script(exchange)

    def script_for(self, request):
        match request.method, _resource(request):
            case "GET", "orders":
                definition = {"name": "orders", "category": "data", "schema": {"schema": "{}"}}
                return reply(200, definition | {"cleanup_policy": self._policy})
            case "GET", "partitions":
                return reply(200, [self._range(n) for n in range(len(self.partitions))])
            case "GET", "events":
                return self._events(request)
            case "GET", "cursors":
                return reply(200, {"items": self.cursors})
            case "PATCH", "cursors":
                self.reset_to = [item["offset"] for item in request.body["items"]]
                return reply(204)
            case "POST", "cursor-distances":
                return reply(200, list(map(self._distance, request.body)))
            case "POST", "shifted-cursors":
                return reply(200, list(map(self._shifted, request.body)))
        return reply(
            200, {"id": SUBSCRIPTION, "owning_application": "a", "event_types": ["orders"]}
        )

    def _range(self, number):
        return {
            "partition": str(number),
            "oldest_available_offset": self.offset_of(self.oldest),
            "newest_available_offset": self.offset_of(len(self.partitions[number]) - 1),
        }

    def _distance(self, item):
        first, last = (item[f"{end}_cursor"]["offset"] for end in ("initial", "final"))
        return {"distance": self.position_of(last) - self.position_of(first)}

    def _shifted(self, item):
        return {"offset": self.offset_of(self.position_of(item["offset"]) + item["shift"])}

    def _events(self, request):
        (cursor,) = json.loads(request.headers["X-Nakadi-Cursors"])
        times = self.partitions[int(cursor["partition"])]
        first = self.position_of(cursor["offset"]) + 1
        if not self.oldest <= first <= len(times):
            return problem(412, "the offset is unavailable")
        limit, size = int(request.query["stream_limit"]), int(request.query["batch_limit"])
        shown = [at for at in range(first, len(times)) if times[at] is not GAP][:limit]
        lines = [
            {
                "cursor": cursor | {"offset": self.offset_of(batch[-1])},
                "events": [_event(times[at]) for at in batch],
            }
            for batch in (shown[start : start + size] for start in range(0, len(shown), size))
        ]
        if len(shown) < limit:
            lines += [{"cursor": cursor}] * int(request.query["stream_keep_alive_limit"])
        return reply(200, "".join(f"{json.dumps(line)}\n" for line in lines).encode())


def _resource(request):
    return urlsplit(request.target).path.rpartition("/")[2]


def _event(time):
    if time is None:
        return {}
    return {"metadata": {"received_at": time.isoformat() if isinstance(time, datetime) else time}}
