"""Tools for working on nakadipy. None of them is part of the package.

`benchmarks` measures speed (`make bench`), `docs` builds the manual (`make docs`), `fuzz` feeds the
parsers random input (`make fuzz`), and `soak` runs real processes through faults (`make soak`).
None of the four imports another. They and the tests share `kafka_broker`, which runs a real Kafka
(`make kafka`), and `maven`, which fetches its jars. `schema_registry` runs a real Schema Registry
for the tests.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
"""The checkout, which a child process needs on its path to import `dev` or `examples`."""
