"""The benchmark counts right. How fast anything is, is not judged here."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from dev.benchmarks.consumer import source, tape
from dev.benchmarks.harness import server_process
from dev.benchmarks.streams import cases, contenders, inputs, results
from nakadipy import HttpConnector, Settings, StreamSilentError
from nakadipy.testing import TopologyTestDriver

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("wire", [{}, {"gzip": True}, {"tls": True}], ids=["plain", "gzip", "tls"])
def test_the_source_sends_what_the_window_allows_and_goes_on_past_its_tapes_end(wire):
    with server_process(source.serve) as pipe:
        pipe.send(source.Load(batch_limit=1000, commit_secs=0, **wire))
        address = pipe.recv()
        settings = Settings(
            nakadi_host=address.url,
            subscription_id=address.subscription_id,
            batch_limit=1000,
            max_uncommitted_events=3000,
            batch_flush_timeout_secs=1,
            max_silence_secs=3,
        )
        with (
            HttpConnector(settings, verify=address.ca_file) as connector,
            connector.batches() as stream,
        ):
            batches = iter(stream)
            for number in range(60):
                batch = next(batches)
                assert batch.cursor.partition == str(number % 8)
                assert [len(raw) for raw in batch.raw_events] == [tape.EVENT_BYTES] * 1000
                if number < 57:
                    stream.commit(batch)
            with pytest.raises(StreamSilentError):
                next(batches)


def test_a_run_prints_each_case_and_its_verdict():
    command = [
        sys.executable,
        "-m",
        "dev.benchmarks",
        "--rounds",
        "1",
        "--only",
        "^(nakadipy|pynakadi) @1$",
    ]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    rows = [row.split("|")[1].strip() for row in printed.splitlines() if row.startswith("| ")]
    assert [row for row in rows if row.strip("-")] == [
        "Case",
        "nakadipy @1",
        "pynakadi @1",
        "Ratio of rates",
        "Background commits, batch 1, to pynakadi",
    ]


@pytest.mark.parametrize("workload", [*cases.WITH_PEERS, *cases.WITHOUT_PEERS])
def test_a_streams_workload_passes_the_check_of_results_unless_one_is_lost_or_doubled(workload):
    run = contenders.Run("nakadipy", workload, "flights", records=0, marks=(), name="bench")
    with TopologyTestDriver(contenders.topology(run)) as driver:
        if workload == contenders.JOIN:
            for key in (f"key-{number}" for number in range(inputs.HOT_KEYS)):
                gate = inputs.gate_of(key.encode())
                driver.send(contenders.TABLE_TOPIC, key, gate, timestamp_ms=0)
        for ms, (key, flight) in enumerate(itertools.islice(inputs.keyed_flights(), 12_000)):
            driver.send("flights", key.decode(), json.loads(flight), timestamp_ms=ms)
        output = [(message.key, message.value) for message in driver.read_raw("bench-out")]

    assert results.compare(workload, output) == len(output) > 5000
    for wrong in (output[1:], [output[0], *output]):
        with pytest.raises(results.WrongResultsError):
            results.compare(workload, wrong)
