"""fahrschein, Zalando's Java client, as a peer."""

import json
import subprocess
from pathlib import Path

from benchmarks import maven
from benchmarks.consumer.cases import Case
from benchmarks.consumer.source import Address
from benchmarks.meter import Sample

FOLDER = Path(__file__).resolve().parent / "fahrschein"


def fahrschein(case: Case, address: Address) -> Sample:
    load = case.load
    figures = (load.batch_limit, load.window, case.warm_up_secs, case.seconds)
    command = ["java", "-cp", maven.class_path(FOLDER), FOLDER / "Peer.java"]
    command += [address.url, address.subscription_id, *map(str, figures)]
    return Sample(**json.loads(subprocess.check_output(command, timeout=120)))
