"""Keeps each airport's departures and miles per hour in a PostgreSQL table."""

import os
from datetime import UTC, datetime, timedelta

import psycopg

from nakadipy.streams import Record, StreamsBuilder, Tumbling

UPSERT = """
    INSERT INTO departures (origin, hour, flights, miles) VALUES (%s, %s, %s, %s)
    ON CONFLICT (origin, hour) DO UPDATE SET flights = excluded.flights, miles = excluded.miles
"""


def add(flight: dict, totals: dict) -> dict:
    return {"flights": totals["flights"] + 1, "miles": totals["miles"] + flight["distance"]}


def as_row(record: Record) -> tuple:
    hour = datetime.fromtimestamp(record.key.start_ms / 1000, UTC)
    return record.key.key, hour, record.value["flights"], record.value["miles"]


def upsert(records: list[Record]) -> None:
    """Each row is a whole total and not an increment, so writing it again does no harm."""
    with psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5) as db:
        db.cursor().executemany(UPSERT, map(as_row, records))


builder = StreamsBuilder(retry_on=psycopg.OperationalError, watermarks=True)
flights = builder.stream(
    os.environ.get("FLIGHTS_TOPIC", "flights"),
    timestamp=lambda flight: flight["metadata"]["occurred_at"],
)
hours = Tumbling(timedelta(hours=1), grace=timedelta(days=1))
by_airport = flights.group_by(lambda flight: flight["origin"]).windowed_by(hours)
totals = by_airport.aggregate(lambda: {"flights": 0, "miles": 0}, add, name="hourly", cache=True)
totals.to_stream().foreach_batch(upsert, max_records=100)
topology = builder.build()
