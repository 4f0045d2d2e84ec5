"""Feeds seeded input to Kafka Streams, and keeps it with the results. Needs Java and Maven.

Given the names of topologies as arguments, it records only those, and keeps the others' results.
"""

import base64
import gzip
import itertools
import json
import os
import random
import string
import subprocess
import sys
import tempfile
from pathlib import Path

from dev import maven
from tests.streams.differential.topologies import TOPOLOGIES, build

HERE = Path(__file__).parent
RECORDING = HERE / "recording.json.gz"
KEYS = ["A", "A", "A", "B", "B", "C", "D", "AB", None]


def input_topics(topology):
    """An input goes to the one that its `side` picks, so that every topology gets all of them."""
    return sorted(topology.plan().input_topics)


def random_input(rng, time_ms):
    value = None if rng.random() < 0.12 else rng.choice(string.ascii_lowercase)
    return {"side": rng.randrange(6), "key": rng.choice(KEYS), "value": value, "time": time_ms}


def long_run(seed, now_ms, steps):
    """The steps are small beside the windows, so that ties and hits on an edge are common."""
    rng, inputs = random.Random(seed), []
    for _ in range(200):
        now_ms += rng.randint(15, 60) if rng.random() < 0.025 else rng.choice(steps)
        lateness_ms = rng.randint(1, rng.choice([6, 16, 40])) if rng.random() < 0.35 else 0
        inputs.append(random_input(rng, max(0, now_ms - lateness_ms)))
    return inputs


def run_near_zero(seed):
    rng = random.Random(seed)
    return [random_input(rng, rng.randint(0, 6 + number // 2)) for number in range(40)]


def run_on_edges():
    """Two records of one key that just meet, while another key holds the clock at its limit.

    Random input seldom does this, and it is where a store's retention runs out.
    """
    inputs, rounds = [], itertools.product([5, 7, 9, 10, 11], [0, 1, 4, 5, 6])
    for number, (apart_ms, late_ms) in enumerate(rounds, 1):
        first_ms = 100 * number
        now_ms = first_ms + apart_ms + late_ms
        inputs += [
            {"side": 0, "key": "A", "value": "p", "time": first_ms},
            {"side": 0, "key": "B", "value": "q", "time": now_ms - 1},
            {"side": 0, "key": "B", "value": "r", "time": now_ms},
            {"side": 1, "key": "A", "value": "s", "time": first_ms + apart_ms},
        ]
    return inputs


def ask_java(job, names):
    classes = HERE / "target" / "classes"
    class_path = os.pathsep.join([str(classes), maven.class_path(HERE)])
    subprocess.run(["javac", "-cp", class_path, "-d", classes, *HERE.glob("java/*")], check=True)
    with tempfile.TemporaryDirectory() as folder:
        command = ["java", f"-Djava.io.tmpdir={folder}", "-cp", class_path, "Recorder", *names]
        done = subprocess.run(
            command, input=json.dumps(job).encode(), stdout=subprocess.PIPE, check=True
        )
    return json.loads(done.stdout)


def with_earlier_results(recording):
    earlier = json.loads(gzip.decompress(RECORDING.read_bytes()))
    if any(earlier[part] != recording[part] for part in ("runs", "kafka")):
        raise SystemExit("the input or Kafka's version has changed, so record all topologies")
    kept = TOPOLOGIES.keys() - recording["outputs"].keys()
    recording["outputs"] |= {name: earlier["outputs"][name] for name in kept}
    for row, needs in earlier["allowances"].items():
        for name in kept & needs.keys():
            recording["allowances"].setdefault(row, {})[name] = needs[name]
    return recording


def main(names):
    if not maven.is_available():
        raise SystemExit("recording needs Java 17 or later, and Maven")
    rng = random.Random(0)
    keys = [rng.randbytes(number % 24) for number in range(300)]
    job = {
        "topics": {name: input_topics(build(name)) for name in TOPOLOGIES},
        "runs": [
            long_run(1, 0, [0, 0, 1, 1, 2, 3, 5]),
            long_run(2, 0, [0, 0, 1]),
            long_run(3, 1_700_000_000_000, [0, 1, 4, 5]),
            run_near_zero(4),
            run_near_zero(5),
            run_on_edges(),
        ],
        "keys": [base64.b64encode(key).decode() for key in keys],
    }
    recording = job | ask_java(job, names or list(TOPOLOGIES))
    if names:
        recording = with_earlier_results(recording)
    text = json.dumps(recording, separators=(",", ":"), sort_keys=True)
    # GzipFile writes the same header on every system and Python version; gzip.compress does not.
    with RECORDING.open("wb") as file, gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:
        packed.write(text.encode())


if __name__ == "__main__":
    main(sys.argv[1:])
