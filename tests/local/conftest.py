"""Talks to the broker with plain requests, so that no code of our client is involved."""

import json

import pytest
import requests


def lines_of(response):
    """`iter_lines` would wait for the end of a chunk, which comes only with the next one."""
    unfinished = b""
    while chunk := response.raw.read1(65536, decode_content=True):
        *whole, unfinished = (unfinished + chunk).split(b"\n")
        yield from whole


class Stream:
    def __init__(self, api, subscription, response):
        assert response.status_code == 200, response.text
        self.api, self.subscription, self.response = api, subscription, response
        self.id = response.headers["X-Nakadi-StreamId"]
        self.raw_lines = lines_of(response)

    def line(self):
        raw = next(self.raw_lines, None)
        return raw and json.loads(raw)

    def batch(self):
        while "events" not in (line := self.line()):
            pass
        return line

    def summary(self):
        """The next line as (position, number of events, note), or None at the end."""
        if line := self.line():
            position = int(line["cursor"]["offset"].split("-", 2)[2])
            return position, len(line.get("events", ())), line.get("info", {}).get("debug")
        return None

    def commit(self, *positions, partition="0"):
        items = [
            {"event_type": "e", "partition": partition, "offset": str(at), "cursor_token": "t"}
            for at in positions
        ]
        return self.commit_cursors(*items)

    def commit_cursors(self, *items):
        return self.api.call(
            "POST",
            f"/subscriptions/{self.subscription}/cursors",
            json={"items": items},
            headers={"X-Nakadi-StreamId": self.id},
        )


class Api:
    def __init__(self, nakadi, session):
        self.nakadi, self.session = nakadi, session
        self.responses = []

    def call(self, method, path, **options):
        response = self.session.request(method, self.nakadi.url + path, timeout=20, **options)
        self.responses.append(response)
        return response

    def prepare(self, *events_per_partition):
        """A subscription to the event type `e`, with so many events in each partition."""
        self.nakadi.create_event_type("e", partitions=len(events_per_partition))
        for partition, count in enumerate(events_per_partition):
            self.nakadi.publish("e", [{"n": n} for n in range(count)], partition=str(partition))
        return self.nakadi.subscribe("e")

    def try_open(self, subscription, partitions=None, **parameters):
        path = f"/subscriptions/{subscription}/events"
        if partitions is None:
            return self.call("GET", path, params=parameters, stream=True)
        named = [{"event_type": "e", "partition": partition} for partition in partitions]
        return self.call("POST", path, json=parameters | {"partitions": named}, stream=True)

    def open(self, subscription, **parameters):
        return Stream(self, subscription, self.try_open(subscription, **parameters))

    def stats(self, subscription, **query):
        reply = self.call("GET", f"/subscriptions/{subscription}/stats", params=query)
        return reply.json()["items"][0]["partitions"]

    def owners(self, subscription):
        return [partition["stream_id"] for partition in self.stats(subscription)]

    def offsets(self, subscription):
        reply = self.call("GET", f"/subscriptions/{subscription}/cursors")
        return [item["offset"] for item in reply.json()["items"]]


@pytest.fixture
def api(nakadi):
    with requests.Session() as session:
        api = Api(nakadi, session)
        yield api
        for response in api.responses:
            response.close()
