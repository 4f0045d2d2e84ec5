"""Runs Kafka on loopback, until Ctrl-C or while a command runs. Its data goes with it."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from dev import maven
from dev.kafka_broker import Broker, Cluster

_VARIABLE = "NAKADION_KAFKA_BOOTSTRAP_SERVERS"
_USUAL_PORT = 9092


def main() -> int:
    parser = argparse.ArgumentParser("python -m dev.kafka_broker", description=__doc__)
    parser.add_argument(
        "--port", type=int, help=f"default: {_USUAL_PORT}, or with a command a free one"
    )
    parser.add_argument(
        "--brokers", type=int, default=1, help="how many to start, on ports that count up"
    )
    parser.add_argument("--light", action="store_true", help="start sooner, but run slower")
    parser.add_argument(
        "command", nargs="*", help=f"after --, a command to run with {_VARIABLE} set"
    )
    options = parser.parse_args()
    if options.brokers < 1:
        parser.error("--brokers must be 1 or more")
    if not maven.is_available():
        parser.error("it needs java (17 or later) and mvn on the PATH")
    if options.command and not shutil.which(options.command[0]):
        parser.error(f"there is no program {options.command[0]}")
    port = _USUAL_PORT if options.port is None and not options.command else options.port
    kafka: Broker | Cluster
    if options.brokers == 1:
        kafka = Broker(port, light=options.light)
    else:
        kafka = Cluster(options.brokers, port, light=options.light)
    with suppress(KeyboardInterrupt), kafka:
        if options.command:
            return _run(options.command, kafka.address)
        print(f"{_VARIABLE}={kafka.address}", flush=True)
        threading.Event().wait()
    # Ctrl-C is the normal end of a lone broker, but here it kept the command from running.
    return 128 + signal.SIGINT if options.command else 0


def _run(command: list[str], address: str) -> int:
    """Run the command to its end, and return its exit code as a shell would report it."""
    with subprocess.Popen(command, env=os.environ | {_VARIABLE: address}) as process:
        # The command may need the broker while it stops. The terminal sends it Ctrl-C directly.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        code = process.wait()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
