"""One soak, from the broker's start to the verdict."""

import random
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from dev.kafka_broker import Broker
from dev.soak.streams.expected import OUTPUTS, STORES, Verdict, by_key, expected_outputs
from dev.soak.streams.faults import KINDS, Faults, schedule
from dev.soak.streams.fleet import STUCK_SECS, Fleet, ViolationError
from dev.soak.streams.topics import Topics

_SHARE_DURING_RECOVERY = 0.3


@dataclass(frozen=True)
class Plan:
    """The faults, the load and the application's settings for one streams soak."""

    faults: int = 50
    seed: int = 1
    rate: int = 400
    standby_replicas: int = 1
    guarantee: str = "exactly_once"
    commit_interval_ms: int = 100
    kinds: Sequence[str] = KINDS


@dataclass
class Outcome:
    """What one streams soak did, and the violations that it found."""

    orders: int = 0
    outputs: int = 0
    seconds: float = 0
    longest_recovery_secs: float = 0
    injected: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    verdict: Verdict = field(default_factory=Verdict)
    violations: list[str] = field(default_factory=list)


def soak(plan: Plan, folder: Path) -> Outcome:
    outcome, began = Outcome(), time.monotonic()
    settings = {
        "standby_replicas": plan.standby_replicas,
        "processing_guarantee": plan.guarantee,
        "commit_interval_ms": plan.commit_interval_ms,
    }
    with Broker(light=True) as broker, Fleet(folder, broker.address, **settings) as fleet:
        topics = Topics(broker.address)
        try:
            for _ in range(3):
                fleet.start()
            topics.start_feeding(plan.rate)
            _strike(plan, fleet, broker, folder / "faults.log", outcome)
            topics.stop_feeding()
            judge(fleet, topics, outcome)
        except (ViolationError, TimeoutError) as error:
            outcome.violations.append(str(error))
        finally:
            topics.stop_feeding()
            shutil.copy(broker.log, folder)
    for report in (instance.report() for instance in fleet.all):
        outcome.counts += {name: report.get(name, 0) for name in ("lost_commits", "restored")}
    allow_duplicates = plan.guarantee == "at_least_once"
    outcome.violations += outcome.verdict.violations(allow_duplicates=allow_duplicates)
    outcome.orders, outcome.seconds = topics.orders, time.monotonic() - began
    return outcome


def judge(fleet: Fleet, topics: Topics, outcome: Outcome) -> None:
    """Lets the instances finish, compares their stores, stops them, and compares the output."""
    topics.flush()
    expected = expected_outputs(topics.orders)
    fleet.until(topics.is_input_committed, "some input has not been committed")
    deadline = time.monotonic() + STUCK_SECS
    while True:  # the repartitioned records may still be on their way
        outcome.verdict, stores = Verdict(), fleet.stores()
        for name in STORES:
            outcome.verdict.check_store(name, expected[name], stores[name])
        if not outcome.verdict.lost or time.monotonic() > deadline:
            break
    for instance in list(fleet.running):
        fleet.stop(instance)
    for name in OUTPUTS:
        found = by_key(topics.read(name))
        outcome.outputs += sum(map(len, found.values()))
        outcome.verdict.check_output(name, expected[name], found)


def _strike(plan: Plan, fleet: Fleet, broker: Broker, fault_log: Path, outcome: Outcome) -> None:
    rng = random.Random(plan.seed)
    faults, kinds = Faults(fleet, broker, rng), schedule(plan.faults, plan.seed, plan.kinds)
    fleet.await_progress()
    with fault_log.open("w", buffering=1) as lines:
        for kind, following in zip(kinds, [*kinds[1:], None], strict=True):
            fleet.watch(rng.uniform(0, 0.5))
            print(f"{datetime.now():%T.%f} {kind}", end=" ", file=lines, flush=True)
            print(getattr(faults, kind)(), file=lines)
            outcome.injected[kind] += 1
            if rng.random() < _SHARE_DURING_RECOVERY and _may_overlap(kind, following):
                fleet.watch(rng.uniform(0, 2))
                continue
            began = time.monotonic()
            fleet.await_progress()
            took = time.monotonic() - began
            outcome.longest_recovery_secs = max(outcome.longest_recovery_secs, took)
            print(f"{datetime.now():%T.%f} recovered in {took:.1f} s", file=lines)


def _may_overlap(kind: str, following: str | None) -> bool:
    """An instance that gets SIGTERM just after it was cut off may rightly fail its last commit."""
    if following is None or kind == "broker_restart":
        return False
    return kind != "pause" or following not in ("join", "leave")
