"""Who is measured. Each imports its own libraries, so that none pays for another's memory."""

import itertools
import json
import logging
import re
import socket
import threading
import time
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from dev.benchmarks.consumer import tape
from dev.benchmarks.consumer.shapes import event_class
from dev.benchmarks.consumer.source import Address, Load
from dev.benchmarks.meter import Meter

_WORK_PER_EVENT = 2000


def nakadipy(
    meter: Meter,
    address: Address,
    load: Load,
    shape: str = "dict",
    handler: str = "count",
    **settings: Any,
) -> None:
    import structlog
    from prometheus_client import CollectorRegistry

    from nakadipy import (
        AfterBatchAction,
        BatchInfo,
        EventHandler,
        EventInfo,
        HttpConnector,
        NakadiClient,
        Settings,
    )

    go_on = AfterBatchAction.CONTINUE

    def count(events: list[Any], info: BatchInfo) -> AfterBatchAction:
        size = len(events)
        meter.events += size
        return go_on

    def compute(events: list[Any], info: BatchInfo) -> AfterBatchAction:
        for _ in events:
            sum(range(_WORK_PER_EVENT))
        return count(events, info)

    def stamp(events: list[Any], info: BatchInfo) -> AfterBatchAction:
        meter.delays_ns.append(time.monotonic_ns() - events[0]["sent"])
        return count(events, info)

    def one(event: Any, info: EventInfo) -> None:
        meter.events += 1

    class Keyed(EventHandler):
        handle = staticmethod(one)
        key = staticmethod(lambda event: event["metadata"]["eid"])

    class Ticking:
        handle = staticmethod(count)

        def on_tick(self) -> None:
            pass

    handlers = {"count": count, "compute": compute, "stamp": stamp, "tick": Ticking()}
    handlers |= {"event": one, "keyed": Keyed()}
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    chosen = Settings(
        nakadi_host=address.url,
        subscription_id=address.subscription_id,
        batch_limit=load.batch_limit,
        max_uncommitted_events=load.max_uncommitted,
        **{"commit_strategy": "background", **settings},
    )
    with HttpConnector(chosen, verify=address.ca_file) as connector:
        client = NakadiClient(
            handlers[handler],
            settings=chosen,
            connector=connector,
            event_class=event_class(shape),
            registry=CollectorRegistry(),
        )
        threading.Thread(target=lambda: (meter.finished.wait(), client.stop()), daemon=True).start()
        client.run()
    if set(disconnects := client.metrics().disconnects) != {"stopping"}:
        raise RuntimeError(f"the stream did not last: {disconnects}")


def pynakadi(meter: Meter, address: Address, load: Load) -> None:
    """One stream and one client, which is kinder than its README's new ones for each batch."""
    from pyNakadi import NakadiClient

    client = NakadiClient("token", address.url)
    stream = client.get_subscription_events_stream(
        address.subscription_id, load.max_uncommitted, load.batch_limit
    )
    for text in _until_finished(meter, stream):
        batch = json.loads(text)
        meter.events += len(batch["events"])
        cursors = [batch["cursor"]]
        client.commit_subscription_cursors(address.subscription_id, stream.stream_id, cursors)


def hand_written(meter: Meter, address: Address, load: Load) -> None:
    import requests

    base = f"{address.url}/subscriptions/{address.subscription_id}"
    query = {"batch_limit": load.batch_limit, "max_uncommitted_events": load.max_uncommitted}
    with requests.Session() as session:
        response = session.get(f"{base}/events", params=query, stream=True, timeout=60)
        response.raise_for_status()
        headers = {"X-Nakadi-StreamId": response.headers["X-Nakadi-StreamId"]}
        for text in _until_finished(meter, response.iter_lines(chunk_size=None)):
            batch = json.loads(text)
            meter.events += len(batch["events"])
            body = {"items": [batch["cursor"]]}
            reply = session.post(f"{base}/cursors", json=body, headers=headers, timeout=10)
            reply.raise_for_status()


def decoding(meter: Meter, address: Address, load: Load, shape: str = "dict") -> None:
    """The limit: lines that are already in memory, each decoded in one call."""
    import msgspec

    fields = [("cursor", dict), ("events", list[event_class(shape)])]
    decode = msgspec.json.Decoder(msgspec.defstruct("Line", fields)).decode
    lines = itertools.cycle(tape.lines(load.batch_limit, load.partitions, events=8000))
    for text in _until_finished(meter, lines):
        meter.events += len(decode(text).events)


def drain(meter: Meter, address: Address, load: Load) -> None:
    """What the source can send. It counts bytes, and needs no commits."""
    per_event = len(tape.chunked(tape.lines(load.batch_limit, 1, 1)[0])) / load.batch_limit
    buffer, received = bytearray(1024 * 1024), 0
    with closing(_open(address)) as connection:
        for size in _until_finished(meter, iter(lambda: connection.recv_into(buffer), 0)):
            received += size
            meter.events = int(received / per_event)


def bare_socket(meter: Meter, address: Address, load: Load) -> None:
    with closing(_open(address)) as connection:
        for data in _until_finished(meter, iter(lambda: connection.recv(65536), b"")):
            now = time.monotonic_ns()
            for sent in re.findall(rb'"sent":(\d+)\}', data):
                meter.delays_ns.append(now - int(sent))
                meter.events += 1


def _open(address: Address) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", urlsplit(address.url).port))
    target = f"/subscriptions/{address.subscription_id}/events?max_uncommitted_events={10**12}"
    connection.sendall(f"GET {target} HTTP/1.1\r\n\r\n".encode())
    return connection


def _until_finished(meter: Meter, items: Any) -> Any:
    is_finished = meter.finished.is_set
    for item in items:
        if is_finished():
            return
        yield item
    raise RuntimeError("the stream ended")
