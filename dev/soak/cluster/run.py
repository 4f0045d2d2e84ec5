"""One soak, from the cluster's start to the verdict."""

import random
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from dev.kafka_broker import LOOPBACK, Cluster
from dev.soak.cluster.faults import COUNTS, KINDS, NETWORK_KINDS, Faults
from dev.soak.cluster.meter import IMPATIENT, Meter, Standstill
from dev.soak.cluster.network import Network
from dev.soak.cluster.orders import Orders, check_copy
from dev.soak.streams import run as streams
from dev.soak.streams.faults import schedule
from dev.soak.streams.fleet import Fleet, ViolationError
from dev.soak.streams.topics import Topics
from nakadipy.local import LocalNakadi

_BROKERS = 3
_INSTANCES = 2
# A bridge that was killed can wait for two of Nakadi's commit timeouts, of a minute each.
_HOLD_SECS = 150
_STUCK_SECS = 180
_MARGIN_SECS = 0.3
"""Orders that are sent this soon after a fault may slip through before it has taken effect."""
_KAFKAS_DEFAULTS = {
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "10000",
    "group.initial.rebalance.delay.ms": "3000",
}


@dataclass(frozen=True)
class Plan:
    """The faults, the load and the settings that may differ from the defaults."""

    faults: int = sum(COUNTS.values())
    seed: int = 1
    rate: int = 100
    kinds: Sequence[str] = KINDS
    static_membership: bool = False
    guarantee: str = "exactly_once"
    request_timeout_ms: int = 30_000

    @property
    def needs_network(self) -> bool:
        return not set(self.kinds).isdisjoint(NETWORK_KINDS)

    def schedule(self) -> list[str]:
        """One fault of each kind, and then the rest of their counts, shuffled."""
        rest = {kind: count - 1 for kind, count in COUNTS.items()}
        return schedule(self.faults, self.seed, self.kinds, rest)


class Strike(NamedTuple):
    """One fault. `outlasted` says that it had to be ended before output flowed again."""

    kind: str
    standstill: Standstill
    outlasted: bool


@dataclass
class Outcome(streams.Outcome):
    """What a streams soak has, with each fault's standstill and the size of the bridge's topic."""

    strikes: list[Strike] = field(default_factory=list)
    bridged: int = 0


def soak(plan: Plan, folder: Path, outcome: Outcome, tell: Callable[[str], None]) -> None:
    """Fill in `outcome` as the run goes, so that the caller has it however the run ends.

    Args:
        tell: Gets a line about each fault.
    """
    began = time.monotonic()
    try:
        with _started(plan, folder) as rig:
            _strike(plan, rig, outcome, tell)
            _judge(rig, outcome)
    except (ViolationError, TimeoutError) as error:
        outcome.violations.append(str(error))
    finally:
        outcome.violations += outcome.verdict.violations()
        outcome.seconds = time.monotonic() - began


@dataclass
class _Rig:
    """All that runs during a soak, and the waits for it."""

    network: Network | None
    cluster: Cluster
    instances: Fleet
    bridges: Fleet
    orders: Orders
    topics: Topics
    meter: Meter
    margin_orders: int

    def await_flow(self, most_secs: float) -> list[tuple[str, int]]:
        """Wait until orders that are yet to be sent show in all partitions. Returns the others."""
        order, deadline = self.topics.orders + self.margin_orders, time.monotonic() + most_secs
        while (behind := self.meter.behind(order)) and time.monotonic() < deadline:
            self.instances.watch(0.05)
            self.bridges.watch()
        return behind

    def await_recovery(self) -> None:
        self.instances.until(self.cluster.restore_balance, "replicas have lagged")
        self.instances.await_settled()
        if behind := self.await_flow(_STUCK_SECS):
            raise ViolationError(f"stuck: nothing new for {_STUCK_SECS} s in {behind}")


@contextmanager
def _started(plan: Plan, folder: Path) -> Iterator[_Rig]:
    with ExitStack() as stack:
        size = _BROKERS + _INSTANCES + 1
        network = stack.enter_context(Network(size)) if plan.needs_network else None
        *hosts, bridge_host = network.hosts if network else [LOOPBACK] * size
        settings = _KAFKAS_DEFAULTS | {"request.timeout.ms": str(plan.request_timeout_ms)}
        # Making the cluster may run Maven, which needs the machine's own network.
        cluster = Cluster(_BROKERS, settings=settings, light=True, hosts=hosts[:_BROKERS])
        if network:
            stack.enter_context(network.on_hub())
        stack.enter_context(cluster)
        for number, broker in enumerate(cluster.brokers, 1):
            stack.callback(shutil.copy, broker.log, folder / f"broker-{number}.log")
        nakadi = stack.enter_context(LocalNakadi((network.hub if network else LOOPBACK).ip))
        orders = Orders(nakadi)
        topics = Topics(cluster.address, IMPATIENT, orders.publish)
        meter = stack.enter_context(Meter(cluster.address))
        both = {"failover": {}, "stuck_secs": _STUCK_SECS, "processing_guarantee": plan.guarantee}
        instances = Fleet(folder, cluster.address, static_membership=plan.static_membership, **both)
        bridges = Fleet(
            folder,
            cluster.address,
            "dev.soak.cluster.bridge",
            {"NO_PROXY": "*", "no_proxy": "*"},
            name="bridge",
            nakadi_host=nakadi.url,
            subscription_id=orders.subscription_id,
            **both,
        )
        for host in hosts[_BROKERS:]:
            stack.enter_context(instances).start(host=host)
        stack.enter_context(bridges).start(host=bridge_host)
        topics.start_feeding(plan.rate)
        stack.callback(topics.stop_feeding)
        margin = round(plan.rate * _MARGIN_SECS)
        yield _Rig(network, cluster, instances, bridges, orders, topics, meter, margin)


def _strike(plan: Plan, rig: _Rig, outcome: Outcome, tell: Callable[[str], None]) -> None:
    outlasted = False

    def hold() -> None:
        nonlocal outlasted
        outlasted = bool(rig.await_flow(_HOLD_SECS))

    rng = random.Random(plan.seed)
    faults = Faults(rig.cluster, rig.instances, rig.bridges, rig.network, hold, rng)
    rig.await_recovery()
    for number, kind in enumerate(plan.schedule(), 1):
        rig.meter.take()
        began, victim, outlasted = datetime.now(), "an unfinished fault", False
        try:
            victim = getattr(faults, kind)()
            rig.await_recovery()
        finally:
            slowest = "{}:{}".format(*rig.meter.slowest())
            still, secs = rig.meter.take(), (datetime.now() - began).total_seconds()
            outcome.strikes.append(Strike(kind, still, outlasted))
            outcome.injected[kind] += 1
            outcome.orders = rig.topics.orders
            figures = ", ".join(f"{name} {it:.1f}" for name, it in still._asdict().items())
            tell(f"{number:3} {began:%T} {kind} ({victim}) took {secs:.0f} s; {figures}; {slowest}")


def _judge(rig: _Rig, outcome: Outcome) -> None:
    rig.topics.stop_feeding()
    outcome.orders = rig.topics.orders
    streams.judge(rig.instances, rig.topics, outcome)
    rig.bridges.until(rig.orders.are_committed, "some events have not been committed")
    rig.bridges.stop(*rig.bridges.running)
    outcome.bridged = check_copy(rig.topics, outcome.verdict)
