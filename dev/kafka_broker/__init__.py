"""Real Apache Kafka on loopback, for `make kafka`, tests, soaks and benchmarks.

A `Broker` is one node that can be killed, frozen and started again. A `Cluster` joins several.
"""

from dev.kafka_broker.broker import Broker, reserve_port
from dev.kafka_broker.cluster import Cluster

__all__ = ["Broker", "Cluster", "reserve_port"]
