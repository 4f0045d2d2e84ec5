"""Several brokers that replicate each other's partitions."""

import io
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, Self

from dev.kafka_broker.broker import LOOPBACK, Broker, Host, new_cluster_id, reserve_port

_METADATA = 3
_FIND_COORDINATOR = 10
_ELECT_LEADERS = 43
_DESCRIBE_QUORUM = 55
_ELECTION_SECS = 60


class _Partition(NamedTuple):
    """The nodes that hold one partition. Its first replica is its preferred leader."""

    leader: int
    replicas: tuple[int, ...]
    in_sync: tuple[int, ...]


class Cluster:
    """Brokers that run within a `with` block. Each is a voter in the controllers' quorum too.

    With three or more, every topic has three replicas, of which two must be in sync. Failures are
    noticed after Kafka's usual times, so that a recovery takes as long as it would in production.

    Args:
        port: The first broker's port, which the others count up from. By default all are free ones.
        settings: They add to each broker's server.properties, or replace them.
        hosts: Where each broker runs. By default all are on loopback.

    Attributes:
        brokers: The nodes, whose ids count from 1. Faults are made through their methods.
        address: All their addresses, separated by commas.
    """

    def __init__(
        self,
        size: int = 3,
        port: int | None = None,
        settings: Mapping[str, str] | None = None,
        *,
        light: bool = False,
        hosts: Sequence[Host] = (),
    ) -> None:
        hosts = hosts or [LOOPBACK] * size
        controllers = {node: f"{host.ip}:{reserve_port()}" for node, host in enumerate(hosts, 1)}
        replicas = min(3, size)
        in_sync = max(1, replicas - 1)
        shared = {
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
            "default.replication.factor": str(replicas),
            "min.insync.replicas": str(in_sync),
            "offsets.topic.replication.factor": str(replicas),
            "offsets.topic.num.partitions": str(2 * size),
            "transaction.state.log.replication.factor": str(replicas),
            "transaction.state.log.min.isr": str(in_sync),
            "transaction.state.log.num.partitions": str(2 * size),
            "broker.session.timeout.ms": "9000",
            "broker.heartbeat.interval.ms": "2000",
            **(settings or {}),
        }
        cluster_id = new_cluster_id()
        self.brokers: list[Broker] = []
        for (node, controller), host in zip(controllers.items(), hosts, strict=True):
            own_port = port + node - 1 if port else reserve_port()
            listeners = f"PLAINTEXT://{host.ip}:{own_port},CONTROLLER://{controller}"
            own = {"node.id": str(node), "listeners": listeners}
            self.brokers.append(
                Broker(own_port, shared | own, light=light, cluster_id=cluster_id, host=host)
            )
        self.address = ",".join(broker.address for broker in self.brokers)

    def coordinator(self, name: str, *, of_transactions: bool = False) -> Broker:
        """The broker that coordinates a group, or a transactional id. It waits for an election."""
        key = name.encode()
        request = struct.pack(">h", len(key)) + key + struct.pack(">?", of_transactions)

        def node_in(broker: Broker) -> int:
            answer = broker.ask(_FIND_COORDINATOR, 1, request)
            _, error, message_size = struct.unpack_from(">ihh", answer)
            return -1 if error else struct.unpack_from(">i", answer, 8 + max(0, message_size))[0]

        return self._elected(node_in, f"coordinates {name!r}")

    def controller(self) -> Broker:
        """The broker whose process is the active controller. It waits for an election."""
        # Request and answer both name this one topic, and a count of one partition.
        topics = b"\x02\x13__cluster_metadata\x02"
        request = b"\0" + topics + bytes(7)

        def node_in(broker: Broker) -> int:
            _, found, partition = broker.ask(_DESCRIBE_QUORUM, 0, request).partition(topics)
            if not found:
                return -1
            _, error, node = struct.unpack_from(">ihi", partition)
            return -1 if error else node

        return self._elected(node_in, "is the controller")

    def leader(self, topic: str, partition: int) -> Broker:
        """The broker that leads a partition. It waits for an election."""
        return self._elected(
            lambda broker: _partitions(broker)[topic, partition].leader, f"leads {topic!r}"
        )

    def restore_balance(self) -> bool:
        """Hand partitions back to their preferred leaders, as Kafka does every five minutes.

        Returns:
            Whether every broker says that all replicas are in sync, under their preferred leaders.
            Each is asked, because one that has just come back still tells of the past.
        """
        with suppress(OSError):
            views = [_partitions(broker).values() for broker in self.brokers]
            partitions = [partition for view in views for partition in view]
            if not all(views) or any(len(it.in_sync) < len(it.replicas) for it in partitions):
                return False
            if all(it.leader == it.replicas[0] for it in partitions):
                return True
            preferred, all_topics, timeout_ms = 0, -1, 1000
            request = struct.pack(">bii", preferred, all_topics, timeout_ms)
            self.brokers[0].ask(_ELECT_LEADERS, 1, request)
        return False

    def __enter__(self) -> Self:
        # No broker answers until most of them run, so they must start together.
        with ThreadPoolExecutor(len(self.brokers)) as pool:
            try:
                list(pool.map(Broker.start, self.brokers))
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers:
            broker.__exit__()

    def _elected(self, node_in: Callable[[Broker], int], role: str) -> Broker:
        """Ask the brokers in turn, until one names a node. The id -1 stands for none."""
        deadline = time.monotonic() + _ELECTION_SECS
        while time.monotonic() < deadline:
            for broker in self.brokers:
                with suppress(OSError):
                    if (node := node_in(broker)) > 0:
                        return self.brokers[node - 1]
            time.sleep(0.1)
        raise RuntimeError(f"no broker {role}")


def _partitions(broker: Broker) -> dict[tuple[str, int], _Partition]:
    """All of the cluster's partitions, as this broker knows them."""
    no_topics_named = bytes(4)
    answer = io.BytesIO(broker.ask(_METADATA, 0, no_topics_named))

    def number(size: int = 4) -> int:
        return int.from_bytes(answer.read(size), signed=True)

    def text() -> str:
        return answer.read(number(2)).decode()

    def nodes() -> tuple[int, ...]:
        return tuple(number() for _ in range(number()))

    for _ in range(number()):
        _node, _host, _port = number(), text(), number()
    found = {}
    for _ in range(number()):
        _error, topic = number(2), text()
        for _ in range(number()):
            _error, partition = number(2), number()
            found[topic, partition] = _Partition(number(), nodes(), nodes())
    return found
