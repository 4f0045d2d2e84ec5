"""Short forms of the soaks on Kafka, and proof that their checks can fail."""

import socket
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from dev.soak.backlog import run as backlog
from dev.soak.cluster import __main__ as cluster_command
from dev.soak.cluster import network
from dev.soak.cluster import run as cluster
from dev.soak.cluster.faults import COUNTS
from dev.soak.cluster.meter import Silences, Standstill
from dev.soak.cluster.orders import BRIDGED, check_copy
from dev.soak.streams.expected import OUTPUTS, STORES, Verdict, expected_outputs
from dev.soak.streams.faults import KINDS, schedule
from dev.soak.streams.fleet import Fleet, ViolationError
from dev.soak.streams.run import Plan, soak

EXPECTED = expected_outputs(1000)


@pytest.mark.timeout(300)
@pytest.mark.soak
def test_a_short_soak_passes_with_every_kind_of_fault(needs_java, tmp_path):
    outcome = soak(Plan(faults=len(KINDS)), tmp_path)
    assert outcome.violations == []
    assert outcome.injected == dict.fromkeys(KINDS, 1)
    assert outcome.outputs == len(OUTPUTS) * outcome.orders > 0


@pytest.mark.timeout(300)
@pytest.mark.soak
def test_at_least_once_shows_duplicates_after_sigkill_and_loses_nothing(needs_java, tmp_path):
    plan = Plan(faults=4, kinds=["kill"], guarantee="at_least_once", commit_interval_ms=1000)
    outcome = soak(plan, tmp_path)
    assert outcome.violations == []
    assert outcome.verdict.duplicated


@pytest.mark.timeout(300)
@pytest.mark.soak
def test_a_backlog_gives_the_results_of_a_local_run_through_a_kill(broker_address, tmp_path):
    outcome = backlog.soak(backlog.Plan(flights=3000, kills=1), broker_address, tmp_path)
    assert (outcome.violations, outcome.kills) == ([], 1)
    assert min(outcome.expected.values()) > 500


@pytest.mark.timeout(600)
@pytest.mark.soak
def test_a_bridge_and_two_instances_on_three_brokers_lose_and_repeat_nothing(needs_java, tmp_path):
    outage = "cut_broker" if network.is_available() else "kill_leader"
    kinds, outcome = [outage, "kill_instance"], cluster.Outcome()
    plan = cluster.Plan(faults=len(kinds), rate=10, kinds=kinds, static_membership=True)
    cluster.soak(plan, tmp_path, outcome, print)
    assert outcome.violations == []
    assert outcome.injected == dict.fromkeys(kinds, 1)
    assert outcome.outputs == len(OUTPUTS) * outcome.bridged == len(OUTPUTS) * outcome.orders > 0


def test_a_cut_loses_packets_without_an_error_until_it_ends():
    if not network.is_available():
        pytest.skip("network namespaces cannot be made here")
    with (
        network.Network(1) as made,
        made.on_hub(),
        socket.create_server((made.hub.ip, 0)) as server,
    ):

        def connect(secs):
            program = f"import socket; socket.create_connection({server.getsockname()}, {secs})"
            command = [*made.hosts[0].prefix, sys.executable, "-c", program]
            return subprocess.run(command, capture_output=True, text=True).stderr

        with made.cut(made.hosts[0], [made.hub]):
            assert "TimeoutError" in connect(0.5)
        assert connect(30) == ""


def test_without_namespaces_the_cluster_soak_names_the_faults_that_it_can_run(monkeypatch, capsys):
    monkeypatch.setattr("dev.maven.is_available", lambda: True)
    monkeypatch.setattr(network, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["soak", "--kinds", "cut_broker", "kill_bridge"])
    with pytest.raises(SystemExit):
        cluster_command.main()
    assert capsys.readouterr().err.endswith("give --kinds kill_bridge\n")


def test_the_full_cluster_soak_has_200_faults():
    assert Counter(cluster.Plan().schedule()) == COUNTS
    assert sum(COUNTS.values()) == 200


def test_a_standstill_is_the_longest_silence_of_one_partition():
    silences = Silences(now=0)
    partitions, held_up = silences.behind(0), {("joined", 1): 2, (BRIDGED, 0): 5}
    for second in range(1, 11):
        for partition in partitions:
            if second <= held_up.get(partition, 10):
                silences.note(partition, order=second, now=second)
    assert silences.behind(10) == list(held_up)
    assert silences.take(now=10) == Standstill(kafka=1, bridge=5, streams=8, least=1)


@pytest.mark.parametrize(("numbers", "kind"), [([0], "lost"), ([0, 1, 1], "duplicated")])
def test_a_bridged_topic_that_is_one_record_off_fails(numbers, kind):
    records, verdict = [(f"key-{n}", {"n": n}) for n in numbers], Verdict()
    check_copy(SimpleNamespace(orders=2, read=lambda _: records), verdict)
    assert verdict.violations() == [f"{kind}: 1 in topic {BRIDGED}"]


def test_an_instance_that_fails_is_a_violation(tmp_path):
    with Fleet(tmp_path, "127.0.0.1:9092", standby_replicas=-1) as fleet:
        fleet.start()
        with pytest.raises(ViolationError, match="failed: instance-0 ended with 1"):
            fleet.await_settled()


def test_the_seed_fixes_the_order_of_the_faults():
    assert schedule(50, seed=1) == schedule(50, seed=1) != schedule(50, seed=2)


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda values: values[1:], "lost"),
        (lambda values: [*values, values[-1]], "duplicated"),
        (lambda values: values[::-1], "wrong"),
    ],
)
def test_one_spoilt_key_in_an_output_fails(name, spoil, kind):
    key, values = next(iter(EXPECTED[name].items()))
    verdict = Verdict()
    verdict.check_output(name, EXPECTED[name], EXPECTED[name] | {key: spoil(values)})
    assert verdict.violations() == [f"{kind}: 1 in topic {name}"]
    assert bool(verdict.violations(allow_duplicates=True)) == (kind == "lost")


@pytest.mark.parametrize("name", STORES)
@pytest.mark.parametrize(("orders", "kind"), [(999, "lost"), (1001, "duplicated")])
def test_a_store_that_is_one_record_off_fails(name, orders, kind):
    found = {key: values[-1:] for key, values in expected_outputs(orders)[name].items()}
    verdict = Verdict()
    verdict.check_store(name, EXPECTED[name], found)
    assert verdict.violations() == [f"{kind}: 1 in store {name}"]
