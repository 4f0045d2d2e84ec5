"""The faults, and the verdict."""

import json
import os
import signal
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from dev import ROOT
from dev.soak.bridge.instance import STEPS
from dev.soak.bridge.rig import Rig, StuckError
from examples.pipeline import data
from examples.pipeline.report import Report
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.messages import Message
from nakadipy.kafka.readers import LogReader
from nakadipy.settings import KafkaSettings
from nakadipy.testing import NakadiFixture

_TRICKLE_EVENTS = 10
_TRICKLE_SECS = 0.3


@dataclass(frozen=True)
class Plan:
    """The faults of one bridge soak: the steps after which to kill or suspend, and the trades."""

    kills: Sequence[str] = tuple(STEPS) * 3
    suspensions: Sequence[str] = tuple(STEPS)
    trades: int = 10
    seed: int = 1
    guarantee: str = "exactly_once"


def soak(plan: Plan, kafka: str, folder: Path) -> list[str]:
    """Run the plan's faults, and return the violations."""
    with (
        NakadiFixture() as nakadi,
        closing(Rig(nakadi, kafka, folder, plan.seed, plan.guarantee)) as rig,
    ):
        share = len(rig.unpublished) // (len(plan.kills) + len(plan.suspensions) + plan.trades) // 2
        try:
            _begin(rig, share)
            for step in plan.kills:
                _kill_after(rig, step, share)
            for step in plan.suspensions:
                _suspend_after(rig, step, share)
            _trade(rig, plan.trades, share)
            rig.publish(len(rig.unpublished))
            rig.await_drained()
            return [*_faults_of_the_copy(rig), *_faults_of_the_totals(rig)]
        except StuckError as error:
            return [f"stuck: {error}"]


def _begin(rig: Rig, share: int) -> None:
    """Run one instance to a clean end, since a bridge makes a claim only on stored cursors."""
    rig.publish(share)
    first = rig.start("a")
    rig.await_drained()
    first.terminate()
    first.wait(60)


def _kill_after(rig: Rig, step: str, share: int) -> None:
    rig.publish(share)
    victim = rig.start("a", f"{step},{rig.chance.randint(1, 3)},SIGKILL")
    _feed_until(rig, lambda: victim.poll() is not None, f"{step} was never reached")


def _suspend_after(rig: Rig, step: str, share: int) -> None:
    """Suspend an instance after `step`, and wake it once another is writing its partitions."""
    rig.publish(share // 2)
    sleeper = rig.start("a", f"{step},{rig.chance.randint(1, 3)},SIGSTOP")
    _feed_until(rig, lambda: _has_stopped(sleeper), f"{step} was never reached")
    its_stream, successor = rig.owners(), rig.start("b")
    _feed_until(rig, lambda: (now := rig.owners()) and not now & its_stream, "nobody took over")
    rig.publish(share // 2)
    sleeper.send_signal(signal.SIGCONT)
    _feed_until(rig, lambda: len(rig.owners() - its_stream) == 2, "it did not come back")
    rig.await_drained()
    for process in (sleeper, successor):
        process.kill()
        process.wait()


def _trade(rig: Rig, times: int, share: int) -> None:
    rig.start("a")
    rig.start("b")
    for _ in range(times):
        _feed_until(rig, lambda: len(rig.owners()) == 2, "two bridges do not share")
        rig.publish(share)
        rig.nakadi.faults.rebalance(rig.subscription_id)
        rig.await_drained()


def _feed_until(rig: Rig, condition: Callable[[], object], complaint: str) -> None:
    fed_at = time.monotonic()

    def is_met() -> object:
        nonlocal fed_at
        if time.monotonic() - fed_at >= _TRICKLE_SECS:
            rig.publish(_TRICKLE_EVENTS)
            fed_at = time.monotonic()
        return condition()

    rig.until(is_met, complaint)


def _has_stopped(process: subprocess.Popen[bytes]) -> bool:
    return os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG) is not None


def _faults_of_the_copy(rig: Rig) -> Iterator[str]:
    """Yield what is wrong with the bridged topic, as a read_committed reader sees it."""
    flights = data.flights() + data.later_flights()
    position = {json.loads(text)["metadata"]["eid"]: n for n, text in enumerate(flights)}
    seen: Counter[str] = Counter()
    orders = defaultdict(list)
    for message in _committed(rig.kafka, f"{rig.name}-from-nakadi-flights"):
        seen[eid := json.loads(message.value)["metadata"]["eid"]] += 1
        orders[message.key, dict(message.headers)["nakadi-partition"]].append(position[eid])
    if lost := position.keys() - seen.keys():
        yield f"{len(lost):,} flights were lost"
    if twice := seen.total() - len(seen):
        yield f"{twice:,} flights came twice"
    if any(order != sorted(order) for order in orders.values()):
        yield "flights of one partition and key changed their order"


def _committed(kafka: str, topic: str) -> Iterator[Message]:
    clients = Clients(KafkaSettings(kafka_bootstrap_servers=kafka))
    with closing(Admin(clients, "judge")) as admin, closing(LogReader(clients, "judge")) as reader:
        ends = admin.ends((topic, n) for n in range(admin.topics([topic])[topic].partitions))
        reader.assign(reached := dict.fromkeys(ends, 0))
        deadline = time.monotonic() + 60
        while any(reached[place] < end for place, end in ends.items()):
            if time.monotonic() > deadline:
                raise StuckError("a transaction stays open")
            for item in reader.read(5000, 0.1):
                reached[item.topic, item.partition] = item.offset + isinstance(item, Message)
                if isinstance(item, Message):
                    yield item


def _faults_of_the_totals(rig: Rig) -> Iterator[str]:
    expected = json.loads((ROOT / "tests/data/flights-expected.json").read_text())
    report = Report()

    def are_all_back() -> bool:
        report.handle(rig.nakadi.events("carrier-days"), None)
        return report.flights() >= expected["events"]

    rig.until(are_all_back, "the totals stay incomplete")
    if report.totals() != expected["per_carrier"]:
        yield "the totals are wrong"
