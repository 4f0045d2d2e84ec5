"""Hands each airport's flights of a local day to polars, for figures that need all the rows.

It needs `pip install polars`.

    nakadipy streams run examples.streams.delay_report:topology \\
        --local examples/data/flights.jsonl.gz --close-windows
"""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from nakadipy.streams import StreamsBuilder, Tumbling

# A flight has its scheduled time, but comes when it has left, which can be a day later.
DAYS = Tumbling("day", zone="America/New_York", grace=timedelta(days=2))


@dataclass
class Flight:
    """The fields of a flight event that are needed here. Only these are stored."""

    origin: str
    carrier: str
    dep_delay: int | None


def summarise(flights):
    frame = pl.DataFrame(flights)
    carriers = frame.group_by("carrier").agg(pl.col("dep_delay").median())
    ranking = carriers.sort("dep_delay", "carrier", descending=[True, False])
    return {
        "flights": frame.height,
        "median_delay": frame["dep_delay"].median(),
        "slowest_carrier": ranking["carrier"][0],
    }


builder = StreamsBuilder()
(
    builder.stream("flights", value_serde=Flight)
    .filter(lambda flight: flight.dep_delay is not None)
    .group_by(lambda flight: flight.origin)
    .windowed_by(DAYS)
    .collect(name="flights-of-the-day")
    .to_stream()
    .map_values(summarise)
    .to("daily-delays")
)
topology = builder.build()
