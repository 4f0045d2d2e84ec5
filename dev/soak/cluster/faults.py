"""The faults. Each ends with three brokers, two instances and one bridge running."""

import json
import random
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dev.kafka_broker import Broker, Cluster
from dev.soak.cluster.network import Network
from dev.soak.cluster.orders import BRIDGED
from dev.soak.streams.expected import APPLICATION, INPUTS, OUTPUTS
from dev.soak.streams.fleet import Fleet, Instance
from dev.soak.streams.topics import PARTITIONS

COUNTS = {
    "kill_leader": 6,
    "kill_group_coordinator": 8,
    "kill_transaction_coordinator": 6,
    "kill_controller": 6,
    "freeze_leader": 7,
    "freeze_group_coordinator": 7,
    "freeze_transaction_coordinator": 7,
    "freeze_controller": 7,
    "rolling_restart": 3,
    "kill_instance": 8,
    "freeze_instance": 5,
    "restart_instance": 36,
    "kill_bridge": 5,
    "freeze_bridge": 3,
    "restart_bridge": 5,
    "cut_broker": 8,
    "cut_instance": 5,
    "cut_instance_from_one_broker": 5,
    "reset_broker": 21,
    "reset_instance": 21,
    "reset_bridge": 21,
}
"""How often each kind comes in the full run. Those that wait out a timeout take most of it."""
KINDS = tuple(COUNTS)
NETWORK_KINDS = tuple(kind for kind in KINDS if kind.startswith(("cut_", "reset_")))
_ONE_BROKER_SECS = 15


class Faults:
    """Injects the cluster soak's faults. Each kind is a method that returns its victim's name.

    Args:
        network: Only the `NETWORK_KINDS` need one.
        hold: Returns once all output flows again, or when it has waited too long.
    """

    def __init__(
        self,
        cluster: Cluster,
        instances: Fleet,
        bridges: Fleet,
        network: Network | None,
        hold: Callable[[], None],
        rng: random.Random,
    ) -> None:
        self._cluster = cluster
        self._instances = instances
        self._bridges = bridges
        self._network = network
        self._hold = hold
        self._rng = rng

    def kill_leader(self) -> str:
        return self._kill(self._leader())

    def kill_group_coordinator(self) -> str:
        return self._kill(self._cluster.coordinator(APPLICATION))

    def kill_transaction_coordinator(self) -> str:
        return self._kill(self._transaction_coordinator())

    def kill_controller(self) -> str:
        return self._kill(self._cluster.controller())

    def freeze_leader(self) -> str:
        return self._freeze(self._leader())

    def freeze_group_coordinator(self) -> str:
        return self._freeze(self._cluster.coordinator(APPLICATION))

    def freeze_transaction_coordinator(self) -> str:
        return self._freeze(self._transaction_coordinator())

    def freeze_controller(self) -> str:
        return self._freeze(self._cluster.controller())

    def rolling_restart(self) -> str:
        for broker in self._cluster.brokers:
            self._instances.until(self._cluster.restore_balance, "replicas have lagged")
            broker.stop()
            broker.start()
        return "all brokers"

    def kill_instance(self) -> str:
        return self._replace(self._instances, self._instances.kill)

    def freeze_instance(self) -> str:
        with _frozen(victim := self._instance()):
            self._hold()
        return victim.name

    def restart_instance(self) -> str:
        return self._replace(self._instances, self._instances.stop)

    def kill_bridge(self) -> str:
        return self._replace(self._bridges, self._bridges.kill)

    def freeze_bridge(self) -> str:
        """A second bridge takes over. The first wakes as a zombie, and must give its stream up."""
        (victim,) = self._bridges.running
        ended = victim.report()["ended_streams"]
        with _frozen(victim):
            successor = self._bridges.start(host=victim.host)
            self._hold()
        self._bridges.until(lambda: victim.report()["ended_streams"] > ended, "no zombie woke")
        self._bridges.stop(successor)
        return victim.name

    def restart_bridge(self) -> str:
        return self._replace(self._bridges, self._bridges.stop)

    def cut_broker(self) -> str:
        victim = self._rng.choice(self._cluster.brokers)
        others = [host for host in self._network.hosts if host != victim.host]
        with self._network.cut(victim.host, [self._network.hub, *others]):
            self._hold()
        return self._name_of(victim)

    def cut_instance(self) -> str:
        victim = self._instance()
        with self._network.cut(victim.host, [broker.host for broker in self._cluster.brokers]):
            self._hold()
        return victim.name

    def cut_instance_from_one_broker(self) -> str:
        """Kafka finds that broker healthy and moves no leader, so this lasts a fixed time."""
        victim, broker = self._instance(), self._rng.choice(self._cluster.brokers)
        with self._network.cut(victim.host, [broker.host]):
            self._instances.watch(_ONE_BROKER_SECS)
        return f"{victim.name} from {self._name_of(broker)}"

    def reset_broker(self) -> str:
        self._network.reset_connections((victim := self._rng.choice(self._cluster.brokers)).host)
        return self._name_of(victim)

    def reset_instance(self) -> str:
        self._network.reset_connections((victim := self._instance()).host)
        return victim.name

    def reset_bridge(self) -> str:
        (victim,) = self._bridges.running
        self._network.reset_connections(victim.host)
        return victim.name

    def _kill(self, broker: Broker) -> str:
        broker.kill()
        self._hold()
        broker.start()
        return self._name_of(broker)

    def _freeze(self, broker: Broker) -> str:
        broker.freeze()
        self._hold()
        broker.thaw()
        return self._name_of(broker)

    def _replace(self, fleet: Fleet, end: Callable[[Instance], None]) -> str:
        end(victim := self._rng.choice(fleet.running))
        return f"{victim.name}, now {fleet.start(victim.state_dir, victim.host).name}"

    def _leader(self) -> Broker:
        topic = self._rng.choice([*INPUTS, *OUTPUTS, BRIDGED])
        return self._cluster.leader(topic, self._rng.randrange(PARTITIONS))

    def _transaction_coordinator(self) -> Broker:
        """That of one of the instances."""
        described = self._instance().state_dir / APPLICATION / "instance.json"
        instance_id = json.loads(described.read_text())["id"]
        transactional_id = f"{APPLICATION}-{instance_id}-{socket.gethostname()}"
        return self._cluster.coordinator(transactional_id, of_transactions=True)

    def _instance(self) -> Instance:
        return self._rng.choice(self._instances.running)

    def _name_of(self, broker: Broker) -> str:
        return f"broker-{self._cluster.brokers.index(broker) + 1}"


@contextmanager
def _frozen(instance: Instance) -> Iterator[None]:
    instance.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        instance.process.send_signal(signal.SIGCONT)
