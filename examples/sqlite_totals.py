"""Keeps each carrier's totals in SQLite, exactly, however often a flight is delivered.

    nakadipy run examples.sqlite_totals:SqliteTotals --local examples/data/flights.jsonl.gz

Nakadi sends a batch again if the process dies before its cursor is committed. So a flight counts
only if its eid is new, and the eid and the totals are written in one transaction. FLIGHTS_DB names
the database. Run the command twice: the totals stay the same.
"""

import os
import sqlite3
from dataclasses import dataclass

from nakadipy import AfterBatchAction, BatchInfo, Handler

SCHEMA = """
CREATE TABLE IF NOT EXISTS flights (
    eid TEXT PRIMARY KEY, carrier TEXT NOT NULL, distance INTEGER NOT NULL, dep_delay INTEGER
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS totals (
    carrier TEXT PRIMARY KEY,
    flights INTEGER NOT NULL,
    miles INTEGER NOT NULL,
    delay_minutes INTEGER NOT NULL
);
"""
ADD_FLIGHT = "INSERT INTO flights VALUES (?, ?, ?, ?) ON CONFLICT (eid) DO NOTHING"
ADD_TO_TOTALS = """
INSERT INTO totals VALUES (?, 1, ?, ?) ON CONFLICT (carrier) DO UPDATE SET
    flights = flights + 1,
    miles = miles + excluded.miles,
    delay_minutes = delay_minutes + excluded.delay_minutes
"""


@dataclass
class Metadata:
    """Nakadi's metadata. The `eid` identifies an event, however often it is delivered."""

    eid: str


@dataclass
class Flight:
    """The fields of a flight event that are needed here."""

    metadata: Metadata
    carrier: str
    distance: int
    dep_delay: int | None  # minutes; a cancelled flight has none


class SqliteTotals(Handler[Flight]):
    """Adds each batch to the totals in one database transaction."""

    def on_start(self) -> None:
        # Not in __init__: a connection belongs to the thread that opens it.
        self.db = sqlite3.connect(os.environ.get("FLIGHTS_DB", "flights.db"))
        self.db.execute("PRAGMA journal_mode = WAL")
        # Nakadi will not send a committed batch again, so it must outlast a power cut too.
        self.db.execute("PRAGMA synchronous = FULL")
        self.db.executescript(SCHEMA)

    def handle(self, events: list[Flight], info: BatchInfo) -> AfterBatchAction:
        with self.db:
            for flight in events:
                self.add(flight)
        return AfterBatchAction.CONTINUE  # the cursor is committed only after the transaction

    def add(self, flight: Flight) -> None:
        row = (flight.metadata.eid, flight.carrier, flight.distance, flight.dep_delay)
        if self.db.execute(ADD_FLIGHT, row).rowcount:
            self.db.execute(ADD_TO_TOTALS, (flight.carrier, flight.distance, flight.dep_delay or 0))

    def on_stop(self) -> None:
        for carrier, flights, miles, delay in self.db.execute("SELECT * FROM totals ORDER BY 1"):
            print(f"{carrier!a:5} {flights:6,} flights {miles:10,} miles {delay:7,} min of delay")
        self.db.close()
