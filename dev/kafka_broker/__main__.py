"""Runs a Kafka broker on loopback until Ctrl-C. Its data goes with it."""

import argparse
import threading
from contextlib import suppress

from dev import maven
from dev.kafka_broker import Broker

parser = argparse.ArgumentParser("python -m dev.kafka_broker", description=__doc__)
parser.add_argument("--port", type=int, default=9092)
port = parser.parse_args().port
if not maven.is_available():
    parser.error("it needs java (17 or later) and mvn on the PATH")
with suppress(KeyboardInterrupt), Broker(port) as broker:
    print(f"NAKADION_KAFKA_BOOTSTRAP_SERVERS={broker.address}", flush=True)
    threading.Event().wait()
