"""Several brokers that replicate each other's partitions."""

import struct
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from dev.kafka_broker.broker import Broker, new_cluster_id, reserve_port

_FIND_COORDINATOR = 10
_ELECTION_SECS = 60


class Cluster:
    """Brokers that run within a `with` block. Each is a voter in the controllers' quorum too.

    With three or more, every topic has three replicas, of which two must be in sync. Failures are
    noticed after Kafka's usual times, so that a recovery takes as long as it would in production.

    Args:
        port: The first broker's port, which the others count up from. By default all are free ones.
        settings: They add to each broker's server.properties, or replace them.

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
    ) -> None:
        controllers = {node: f"127.0.0.1:{reserve_port()}" for node in range(1, size + 1)}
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
        for node, controller in controllers.items():
            own_port = port + node - 1 if port else reserve_port()
            listeners = f"PLAINTEXT://127.0.0.1:{own_port},CONTROLLER://{controller}"
            own = {"node.id": str(node), "listeners": listeners}
            self.brokers.append(Broker(own_port, shared | own, light=light, cluster_id=cluster_id))
        self.address = ",".join(broker.address for broker in self.brokers)

    def coordinator(self, name: str, *, of_transactions: bool = False) -> Broker:
        """The broker that coordinates a group, or a transactional id. It waits for an election."""
        key = name.encode()
        request = struct.pack(">h", len(key)) + key + struct.pack(">?", of_transactions)
        deadline = time.monotonic() + _ELECTION_SECS
        while time.monotonic() < deadline:
            for broker in self.brokers:
                with suppress(OSError):
                    answer = broker.ask(_FIND_COORDINATOR, 1, request)
                    _, error, message_size = struct.unpack_from(">ihh", answer)
                    if not error:
                        (node,) = struct.unpack_from(">i", answer, 8 + max(0, message_size))
                        return self.brokers[int(node) - 1]
            time.sleep(0.1)
        raise RuntimeError(f"no broker coordinates {name!r}")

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
