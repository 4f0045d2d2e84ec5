"""The mean departure delay of each airline, for each hour of the timetable.

    nakadipy streams run examples.streams.flight_delays:topology --close-windows \\
        --local flights=examples/data/flights.jsonl.gz \\
        --local airlines=examples/data/airlines.jsonl --key airlines=carrier
"""

from dataclasses import dataclass
from datetime import timedelta

from nakadipy.streams import StreamsBuilder, Tumbling

# A flight has its scheduled time, but comes when it has left, which can be a day later.
HOURS = Tumbling(timedelta(hours=1), grace=timedelta(days=2))


@dataclass
class Flight:
    """The fields of a flight event that are needed here."""

    carrier: str
    dep_delay: int | None


@dataclass
class Delays:
    """The number of flights in a window, and the sum of their delays."""

    flights: int = 0
    minutes: int = 0


def add(flight, delays):
    return Delays(delays.flights + 1, delays.minutes + flight.dep_delay)


def summarise(delays, airline):
    return {
        "airline": airline["name"] if airline else None,
        "flights": delays.flights,
        "mean_delay": round(delays.minutes / delays.flights, 1),
    }


builder = StreamsBuilder()
airlines = builder.global_table("airlines")
(
    builder.stream("flights", value_serde=Flight)
    .filter(lambda flight: flight.dep_delay is not None)
    .group_by(lambda flight: flight.carrier)
    .windowed_by(HOURS, emit="final")
    .aggregate(Delays, add, name="delays")
    .to_stream()
    .left_join(airlines, summarise, key=lambda hour, delays: hour.key)
    .to("hourly-delays")
)
topology = builder.build()
