"""The input: a month of flights in perfect time order, and a row for each of their planes."""

import gzip
import json
import uuid
from typing import Any

from examples.pipeline.data import FLIGHTS

# A clock moves only with its own records, so it takes many keys to close every task's windows.
_CLOSING_KEYS = 60
CLOSING = "closing"


def flights(count: int) -> list[dict[str, Any]]:
    """The first flights, and then some made-up ones of a later month that close all windows."""
    events = [json.loads(line) for line in gzip.decompress(FLIGHTS.read_bytes()).splitlines()]
    events = sorted(events, key=lambda event: event["metadata"]["occurred_at"])[:count]
    for number in range(_CLOSING_KEYS):
        names = dict.fromkeys(("carrier", "tailnum", "dest"), f"{CLOSING}-{number}")
        events.append(
            {"metadata": _metadata("2013-03-01T00:00:00Z"), "flight": number, "origin": "EWR"}
            | names
        )
    return events


def planes(flights: list[dict[str, Any]]) -> list[dict[str, Any]]:
    carriers = {flight["tailnum"]: flight["carrier"] for flight in flights if flight["tailnum"]}
    return [
        {"metadata": _metadata("2012-12-31T00:00:00Z"), "tailnum": plane, "carrier": carrier}
        for plane, carrier in carriers.items()
    ]


def _metadata(time: str) -> dict[str, str]:
    return {"eid": str(uuid.uuid4()), "occurred_at": time}
