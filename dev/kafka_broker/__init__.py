"""Real Apache Kafka on this machine, for `make kafka`, tests, soaks and benchmarks.

A `Broker` is one node that can be killed, frozen and started again. A `Cluster` joins several.
"""

from dev.kafka_broker.broker import LOOPBACK, Broker, Host, reserve_port
from dev.kafka_broker.cluster import Cluster

__all__ = ["LOOPBACK", "Broker", "Cluster", "Host", "reserve_port"]
