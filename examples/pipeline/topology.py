"""Flights from Nakadi, joined with their airlines, added up by carrier and day, and sent back."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from nakadipy.bridge import NakadiSink, NakadiSource
from nakadipy.streams import StreamsBuilder, Topology, Tumbling

# Flights come in the order of their actual departures, up to 1,300 minutes after the scheduled one.
DAYS = Tumbling(timedelta(days=1), grace=timedelta(days=1))


@dataclass
class Flight:
    """A flight event, and the airline's name once the join has added it."""

    carrier: str
    distance: int
    dep_delay: int | None
    airline: str | None = None


@dataclass
class Totals:
    """One carrier's sums for one day."""

    airline: str | None = None
    flights: int = 0
    distance: int = 0
    dep_delay_sum: int = 0


def with_airline(flight, airline):
    flight.airline = airline and airline["name"]
    return flight


def add(flight, totals):
    return Totals(
        flight.airline,
        totals.flights + 1,
        totals.distance + flight.distance,
        totals.dep_delay_sum + (flight.dep_delay or 0),
    )


def as_event(window, totals):
    day = datetime.fromtimestamp(window.start_ms / 1000, UTC).date()
    return window.key, {"carrier": window.key, "day": day.isoformat(), **vars(totals)}


def build(airlines_topic: str = "airlines") -> Topology:
    builder = StreamsBuilder()
    airlines = builder.global_table(airlines_topic)
    (
        builder.stream(NakadiSource("flights", key="carrier"), value_serde=Flight)
        .left_join(airlines, with_airline, key=lambda flight: flight.carrier)
        .group_by_key(value_serde=Flight)
        .windowed_by(DAYS, emit="final")
        .aggregate(Totals, add, name="days")
        .to_stream()
        .map(as_event)
        .to(NakadiSink("carrier-days"))
    )
    return builder.build()
