"""A short soak, and proof that its checks can fail."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from dev.soak.faults import KINDS, schedule
from dev.soak.records import Record, check, read_records
from dev.soak.resources import Usage, trend, usage_of
from tests.helpers.command import ROOT
from tests.helpers.waiting import wait_until

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
# So short a run can end before the uncommitted limit has first been reached.
WITH_KEYS = ("--keys", "--growth-mib", 20)


@pytest.fixture
def short_soak(command, tmp_path, request):
    arguments = ("--events", 100_000, "--faults", len(KINDS), "--round-secs", 0.8)
    arguments += getattr(request, "param", ())
    variables = {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    return command.start("-m", "dev.soak", *arguments, program=sys.executable, env=variables)


def call(first, last, process="a", partition=0):
    return [Record(kind, process, partition, first, last) for kind in ("begin", "end")]


def violations(records):
    return check(records, partitions=1, per_partition=6).violations


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@needs_proc
@pytest.mark.parametrize("short_soak", [(), WITH_KEYS], indirect=True, ids=["batches", "keys"])
@pytest.mark.soak
def test_a_short_soak_passes_with_every_kind_of_fault(short_soak):
    assert (short_soak.code, short_soak.err) == (0, ""), short_soak.out
    assert "100,000 of 100,000 handled" in short_soak.out
    assert [kind for kind in KINDS if f" {kind} 1" not in short_soak.out] == []


@needs_proc
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_consumer_outlives_the_soak(short_soak, tmp_path, ending):
    pid = wait_until(lambda: list(tmp_path.glob("*/*.started")))[0].stem
    short_soak.popen.send_signal(ending)
    assert short_soak.code != 0
    wait_until(lambda: not is_running(pid))


def test_the_seed_fixes_the_order_of_the_faults():
    assert schedule(200, seed=1) == schedule(200, seed=1) != schedule(200, seed=2)


def test_records_survive_their_file(tmp_path):
    records = [*call(0, 5), Record("begin", "b", 7, 3, 1, consecutive=False, remark="1.5 id")]
    (tmp_path / "records").write_bytes(b"".join(record.line() for record in records))
    assert list(read_records(tmp_path / "records")) == records


def test_a_redelivery_is_counted_and_is_no_violation():
    begin, end = call(2, 3)
    verdict = check([*call(0, 1), begin, *call(0, 5, "b"), end], partitions=1, per_partition=6)
    assert (verdict.handled, verdict.duplicates, verdict.violations) == (6, 4, [])


def test_a_lost_batch_fails():
    assert violations(call(0, 3)) == ["lost: partition 0: 2 events, from 4"]


def test_a_batch_is_lost_if_its_only_call_never_ended():
    assert violations([*call(0, 3), call(4, 5)[0]]) == ["lost: partition 0: 2 events, from 4"]


def test_a_call_that_asks_for_a_retry_has_not_handled_its_event():
    asked = [Record(kind, "a", 0, 0, 0) for kind in ("begin", "retry")]
    assert violations([*asked, *call(0, 5)]) == []
    assert violations([*asked, *call(1, 5)]) == [
        "out of order: line 3, partition 0: 1 came before 0 was handled",
        "lost: partition 0: 1 events, from 0",
    ]


def test_first_deliveries_out_of_order_fail_across_processes():
    assert violations([*call(3, 5), *call(0, 2, "b")]) == [
        "out of order: line 1, partition 0: 3 came before 0 was handled"
    ]


@pytest.mark.parametrize(
    "record", [Record("begin", "a", 0, 0, 5, consecutive=False), Record("begin", "a", 0, 6, 7)]
)
def test_a_shuffled_batch_or_another_partitions_fails(record):
    assert violations([*call(0, 5), record]) == [
        "out of order: line 3, partition 0: the batch is not a run of its events"
    ]


def test_overlapping_calls_in_one_process_fail():
    begin, end = call(0, 5)
    assert violations([begin, begin, end, end]) == [
        "overlap: line 2, partition 0: a began a call during another"
    ]


@pytest.mark.parametrize("name", Usage._fields)
def test_steady_growth_fails_and_a_spike_does_not(name):
    flat = Usage(50, 10, 3, 4)
    growing = [flat._replace(**{name: 10 + step}) for step in range(25)]
    assert trend(growing).violations() == [f"growth: {name} went from 17 to 32"]
    assert trend([*[flat] * 24, flat._replace(**{name: 999})]).violations() == []


@needs_proc
def test_an_open_socket_shows_in_the_samples():
    before = usage_of(os.getpid())
    with socket.socket():
        assert usage_of(os.getpid()).sockets == before.sockets + 1
