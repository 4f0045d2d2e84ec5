"""One tour of the API, played to the client from a real Nakadi's recorded bytes.

To record it anew, run this test with NAKADI_CONTRACT_URL and NAKADI_CONTRACT_RECORD=1. The server
must speak plain HTTP, and need no token.
"""

import json
import os
import select
import socket
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from nakadipy import (
    ConflictError,
    CursorUnprocessableError,
    EventTypeDefinition,
    HttpConnector,
    NoSubscriptionError,
    Publisher,
    RequestError,
    Settings,
    StreamParameters,
    business_event,
)

RECORDING = Path(__file__).with_name("recorded_tour.json")
NAME = "recorded.orders"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}


def order(number, n):
    return business_event(
        {"n": n, "city": "Köln\u2028"},
        eid=uuid.UUID(int=number, version=4),
        occurred_at=datetime(2026, 1, 2, tzinfo=UTC),
        flow_id="tour",
    )


def publish(connector):
    definition = EventTypeDefinition(name=NAME, owning_application="tour", schema=SCHEMA)
    created = connector.event_types.create(definition)
    assert (created.schema, created.retention) == (SCHEMA, timedelta(days=2))
    rejected = []
    events = [order(0, 0), order(1, "one"), order(2, 2), order(3, 3)]
    assert Publisher(created, connector).publish(events, rejected.append) == 3
    assert [(r.index, r.step, r.reason) for r in rejected] == [
        (1, "validating", "#/n: expected type: Number, found: String")
    ]


def consume(connector, subscription_id):
    with connector.batches(subscription_id) as stream:
        first = next(iter(stream))
        assert first.note == "Stream started"
        assert [(event["n"], event["city"]) for event in first.events()] == [
            (0, "Köln\u2028"),
            (2, "Köln\u2028"),
        ]
        with pytest.raises(ConflictError, match="No free slots"):
            connector.read(subscription_id, StreamParameters())
        assert [result.outdated for result in stream.commit(first)] == [False]
        assert [result.outdated for result in stream.commit(first)] == [True]
        (event_type,) = connector.subscriptions.stats(subscription_id, time_lag=True).event_types
        (partition,) = event_type.partitions
        assert (partition.stream_id, partition.unconsumed_events) == (stream.stream_id, 1)
        # The last batch is never committed, so keep-alives and then the commit timeout follow.
        (last,) = stream
        assert [event["n"] for event in last.events()] == [3]
    with pytest.raises(CursorUnprocessableError, match="not found"):
        connector.checkpoint(str(uuid.UUID(int=0)), subscription_id, [last.cursor])


def administer(connector, subscription_id):
    assert [cursor.offset for cursor in connector.cursors.get(subscription_id)] == [
        "001-0001-000000000000000001"
    ]
    connector.cursors.reset(subscription_id, "end")
    assert connector.subscriptions.stats(subscription_id).unconsumed_events == 0
    listed = connector.subscriptions.list(owning_application="tour", page_size=1)
    assert [subscription.id for subscription in listed] == [subscription_id]
    with pytest.raises(RequestError, match="can not be more than 60"):
        connector.read(subscription_id, StreamParameters(commit_timeout=61))
    connector.subscriptions.delete(subscription_id)
    with pytest.raises(NoSubscriptionError):
        connector.subscriptions.delete(subscription_id)
    connector.event_types.delete(NAME)


def asked(exchange):
    request = exchange.asked
    return {"method": request.method, "target": request.target, "body": request.body}


def recorder(url, exchanges):
    upstream = urlsplit(url)

    def relay(exchange):
        exchanges.append(entry := {"request": asked(exchange), "reply": []})
        headers = "".join(f"{name}: {value}\r\n" for name, value in exchange.headers.items())
        with socket.create_connection((upstream.hostname, upstream.port)) as real:
            real.sendall(f"{exchange.requestline}\r\n{headers}\r\n".encode() + exchange.wire_body)
            # Until the client sends its next request, or hangs up.
            while real in select.select([real, exchange.connection], [], [])[0]:
                if not (piece := real.recv(65536)):
                    raise ConnectionAbortedError
                entry["reply"].append(piece.decode("latin-1"))
                exchange.write(piece)

    return relay


def player(exchanges, heard):
    replies = iter(exchanges)

    def play(exchange):
        heard.append(asked(exchange))
        for piece in next(replies)["reply"]:
            exchange.write(piece.encode("latin-1"))

    return play


def test_the_client_gets_on_with_a_real_nakadis_bytes(server):
    recording = bool(os.environ.get("NAKADI_CONTRACT_RECORD"))
    exchanges, heard = [] if recording else json.loads(RECORDING.read_text()), []
    url = os.environ.get("NAKADI_CONTRACT_URL")
    script = recorder(url, exchanges) if recording else player(exchanges, heard)
    for requests in (server.streams, server.commits, server.others):
        requests.answer(then=script)
    stream = {"batch_limit": 2, "batch_flush_timeout_secs": 1, "commit_timeout_secs": 3}
    with HttpConnector(Settings(nakadi_host=server.url, **stream)) as connector:
        publish(connector)
        subscription_id = connector.subscriptions.create("tour", NAME, read_from="begin").id
        consume(connector, subscription_id)
        administer(connector, subscription_id)
    if recording:
        RECORDING.write_text(json.dumps(exchanges, indent=1) + "\n")
    else:
        assert heard == [entry["request"] for entry in exchanges]
