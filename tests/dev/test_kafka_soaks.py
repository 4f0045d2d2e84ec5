"""A short streams soak, and proof that its checks can fail."""

import pytest

from dev.soak.backlog import run as backlog
from dev.soak.streams.expected import OUTPUTS, STORES, Verdict, expected_outputs
from dev.soak.streams.faults import KINDS, schedule
from dev.soak.streams.fleet import Fleet, ViolationError
from dev.soak.streams.run import Plan, soak

EXPECTED = expected_outputs(1000)


@pytest.mark.timeout(300)
def test_a_short_soak_passes_with_every_kind_of_fault(needs_java, tmp_path):
    outcome = soak(Plan(faults=len(KINDS)), tmp_path)
    assert outcome.violations == []
    assert outcome.injected == dict.fromkeys(KINDS, 1)
    assert outcome.outputs == len(OUTPUTS) * outcome.orders > 0


@pytest.mark.timeout(300)
def test_at_least_once_shows_duplicates_after_sigkill_and_loses_nothing(needs_java, tmp_path):
    plan = Plan(faults=4, kinds=["kill"], guarantee="at_least_once", commit_interval_ms=1000)
    outcome = soak(plan, tmp_path)
    assert outcome.violations == []
    assert outcome.verdict.duplicated


@pytest.mark.timeout(300)
def test_a_backlog_gives_the_results_of_a_local_run_through_a_kill(broker_address, tmp_path):
    outcome = backlog.soak(backlog.Plan(flights=3000, kills=1), broker_address, tmp_path)
    assert (outcome.violations, outcome.kills) == ([], 1)
    assert min(outcome.expected.values()) > 500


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
