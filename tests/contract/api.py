"""Nakadi's API by plain HTTP, with no code of our client. It deletes whatever it creates."""

import json
import uuid

import requests

from tests.contract.stream import TIMEOUT_SECS, Stream, at
from tests.helpers.waiting import wait_until

BUSINESS = {"category": "business", "enrichment_strategies": ["metadata_enrichment"]}
DATA = BUSINESS | {"category": "data"}


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex}"


def metadata(**fields):
    return {"eid": str(uuid.uuid4()), "occurred_at": "2024-04-01T10:15:00Z"} | fields


def problem(response):
    """The status and the detail of a well-formed problem."""
    assert response.headers["Content-Type"].startswith("application/problem+json"), response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json().get("detail")


def schema(document):
    return {"type": "json_schema", "schema": json.dumps(document)}


class Api:
    def __init__(self, url, token=None):
        self.url = url
        self.application = unique("contract")
        self.streams = []
        self._headers = {"Accept-Encoding": "identity"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._event_types, self._subscriptions = [], []

    def call(self, method, path, headers=None, **options):
        body = {"Content-Type": "application/json"} if "data" in options else {}
        headers = self._headers | body | (headers or {})
        timeouts = (TIMEOUT_SECS, 70)
        return requests.request(
            method, self.url + path, headers=headers, timeout=timeouts, **options
        )

    def request_stream(self, subscription, method, path, headers, **options):
        """The response. One that is a stream also has `.stream`."""
        response = self.call(method, path, headers, stream=True, **options)
        if response.status_code == 200:
            response.stream = Stream(subscription, response)
            self.streams.append(response.stream)
        else:
            _ = response.content  # reading it releases the connection
        return response

    def definition(self, partitions=1, **fields):
        statistic = {"messages_per_minute": 1, "message_size": 1, "write_parallelism": 1}
        return {
            "name": unique("contract.e"),
            "owning_application": self.application,
            "category": "undefined",
            "schema": schema({}),
            "default_statistic": statistic | {"read_parallelism": partitions},
        } | fields

    def try_create(self, definition):
        response = self.call("POST", "/event-types", json=definition)
        if response.ok:
            self._event_types.append(definition["name"])
        return response

    def event_type(self, partitions=1, **fields):
        definition = self.definition(partitions, **fields)
        response = self.try_create(definition)
        assert response.status_code == 201, response.text
        return EventType(self, definition)

    def filled(self, *counts):
        """An event type with so many events in each of its partitions."""
        chosen = BUSINESS | {"partition_strategy": "user_defined"} if len(counts) > 1 else {}
        event_type = self.event_type(len(counts), **chosen)
        event_type.add(*counts)
        return event_type

    def prepare(self, *counts):
        return self.filled(*counts).subscribe()

    def try_subscribe(self, **fields):
        body = {"owning_application": self.application} | fields
        response = self.call("POST", "/subscriptions", json=body)
        if response.ok:
            self._subscriptions.append(response.json()["id"])
        return response

    def close(self):
        for stream in self.streams:
            stream.close()
        for subscription_id in self._subscriptions:
            self.call("DELETE", f"/subscriptions/{subscription_id}")
        for name in self._event_types:
            assert self.call("DELETE", f"/event-types/{name}").status_code in (200, 404)


class EventType:
    def __init__(self, api, definition):
        self.api, self.definition, self.name = api, definition, definition["name"]
        self.path = f"/event-types/{self.name}"

    def publish(self, events, **headers):
        body = events if isinstance(events, bytes) else json.dumps(events)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.api.call("POST", f"{self.path}/events", headers, data=body)

    def add(self, *counts, **headers):
        """So many more events in each partition, numbered from 0."""
        plain = self.definition["category"] == "undefined"
        events = [
            {"n": n} if plain else {"n": n, "metadata": metadata(partition=str(partition))}
            for partition, count in enumerate(counts)
            for n in range(count)
        ]
        response = self.publish(events, **headers)
        assert response.status_code == 200, response.text

    def read(self, cursors=None, **parameters):
        """The response to a request for a low-level stream."""
        headers = {} if cursors is None else {"X-Nakadi-Cursors": json.dumps(cursors)}
        path = f"{self.path}/events"
        return self.api.request_stream(None, "GET", path, headers, params=parameters)

    def newest(self):
        partitions = self.api.call("GET", f"{self.path}/partitions").json()
        return {item["partition"]: item["newest_available_offset"] for item in partitions}

    def cursor(self, offset, partition="0"):
        offset = at(offset) if isinstance(offset, int) else offset
        return {"event_type": self.name, "partition": partition, "offset": offset}

    def subscribe(self, **fields):
        defaults = {"read_from": "begin", "consumer_group": unique("group")}
        response = self.api.try_subscribe(event_types=[self.name], **defaults | fields)
        assert response.status_code == 201, response.text
        return Subscription(self, response.json())


class Subscription:
    def __init__(self, event_type, definition):
        self.api, self.event_type, self.definition = event_type.api, event_type, definition
        self.id = definition["id"]
        self.path = f"/subscriptions/{self.id}"

    def try_open(self, partitions=None, headers=None, **parameters):
        """By GET, unless it names partitions."""
        if partitions is None:
            return self.request_stream("GET", headers, params=parameters)
        named = [{"event_type": self.event_type.name, "partition": each} for each in partitions]
        return self.request_stream("POST", headers, json=parameters | {"partitions": named})

    def request_stream(self, method, headers=None, **options):
        return self.api.request_stream(self, method, f"{self.path}/events", headers, **options)

    def open(self, partitions=None, headers=None, **parameters):
        response = self.try_open(partitions, headers, **parameters)
        assert response.status_code == 200, response.text
        return response.stream

    def reopen(self, **parameters):
        """Waits for the slot of an earlier stream to come free."""
        return wait_until(lambda: getattr(self.try_open(**parameters), "stream", None))

    def cursor(self, offset, partition="0"):
        return self.event_type.cursor(offset, partition) | {"cursor_token": "token"}

    def commit(self, stream_id, *cursors):
        """A cursor is a dict, or just a position or an offset in partition 0."""
        items = [each if isinstance(each, dict) else self.cursor(each) for each in cursors]
        headers = {"X-Nakadi-StreamId": stream_id}
        return self.api.call("POST", f"{self.path}/cursors", headers, json={"items": items})

    def reset(self, *cursors):
        return self.api.call("PATCH", f"{self.path}/cursors", json={"items": cursors})

    def offsets(self):
        items = self.api.call("GET", f"{self.path}/cursors").json()["items"]
        return [item["offset"] for item in sorted(items, key=lambda item: item["partition"])]

    def stats(self, **query):
        [item] = self.api.call("GET", f"{self.path}/stats", params=query).json()["items"]
        assert item["event_type"] == self.event_type.name
        return item["partitions"]

    def partitions_of(self, stream):
        wanted = ("assigned", stream.id)
        return {p["partition"] for p in self.stats() if (p["state"], p["stream_id"]) == wanted}

    def wait_for_shares(self, shares):
        """Until each stream has been assigned its number of partitions."""
        wait_until(lambda: all(len(self.partitions_of(s)) == n for s, n in shares.items()))
