"""Runs the whole pipeline on the embedded Nakadi and a real Kafka.

It creates topics on the Kafka that NAKADION_KAFKA_BOOTSTRAP_SERVERS names, so use one that is
meant for trials. `make pipeline` starts such a broker, and runs this on it.
"""

import argparse
import logging
import os
import tempfile
import time
import uuid
from contextlib import suppress

import structlog

from examples.pipeline import data, topology
from examples.pipeline.report import Report
from nakadipy import HttpConnector, NakadiClient, Publisher
from nakadipy.local import LocalNakadi
from nakadipy.streams import QueryError, StreamsApp

KAFKA_VARIABLE = "NAKADION_KAFKA_BOOTSTRAP_SERVERS"
TIMEOUT_SECS = 180


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.pipeline", description=__doc__)
    parser.add_argument("--kafka", metavar="HOST:PORT", help=f"default: {KAFKA_VARIABLE}")
    address = parser.parse_args().kafka or os.environ.get(KAFKA_VARIABLE)
    if not address:
        parser.error(
            f"it needs a Kafka: set {KAFKA_VARIABLE}, or run `make pipeline`, which starts one"
        )
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    with LocalNakadi() as nakadi, tempfile.TemporaryDirectory() as folder:
        # Away from any .env, and with no variables but these: it must not reach a real Nakadi.
        os.chdir(folder)
        for name in [name for name in os.environ if name.startswith("NAKADION_")]:
            del os.environ[name]
        os.environ.update(
            NAKADION_NAKADI_HOST=nakadi.url,
            NAKADION_KAFKA_BOOTSTRAP_SERVERS=address,
            NAKADION_BATCH_LIMIT="100",
            NAKADION_BATCH_FLUSH_TIMEOUT_SECS="1",
        )
        run(nakadi, address, f"pipeline-{uuid.uuid4().hex[:8]}")


def run(nakadi: LocalNakadi, address: str, name: str) -> None:
    with HttpConnector() as connector:
        data.create_event_types(connector)
        publisher = Publisher("flights", connector)
        count = publisher.publish(data.flights())
        publisher.publish(data.later_flights())
    airlines = f"{name}-airlines"
    data.load_airlines(address, airlines)
    print(f"Published {count:,} flights to Nakadi")
    report, deadline = Report(), time.monotonic() + TIMEOUT_SECS
    with (
        StreamsApp(name, topology.build(airlines)) as app,
        NakadiClient(report, subscription_id=nakadi.subscribe("carrier-days")) as reader,
    ):
        while report.flights() < count and not (app.join(0.5) or reader.join(0)):
            if time.monotonic() > deadline:
                raise SystemExit(f"Gave up waiting: {app.health()}")
            with suppress(QueryError):  # until it has its partitions
                stored = sum(day.flights for _, day in app.window_store("days").all())
                print(f"{stored:>7,} in the store, {report.flights():>7,} read back from Nakadi")
    airline = {carrier: day["airline"] for (carrier, _), day in report.days.items()}
    print(f"\n{'Carrier':<32}{'Flights':>8}{'Miles':>11}{'Minutes late':>14}")
    for carrier, totals in report.totals().items():
        print(f"{carrier} {airline[carrier]:<29}" + "{:>8,}{:>11,}{:>14,}".format(*totals.values()))


if __name__ == "__main__":
    main()
