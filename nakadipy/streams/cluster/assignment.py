"""Which instance has which partitions now, and which would have them after a failure."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nakadipy.kafka.admin import Member
from nakadipy.kafka.messages import TopicPartition
from nakadipy.streams.cluster.topics import Topics

TaskKey: TypeAlias = tuple[int, int]
"""A sub-topology's number and a partition."""

_KNOWS_WATERMARKS = "+2"


@dataclass(frozen=True)
class Instance:
    """A running instance of a stream application, as its consumer group knows it.

    `StreamsApp.remote_instances` and `StreamsApp.owner_of` return these, so that a query can be
    passed on to the instance that has the answer.

    Attributes:
        id: The instance's `StreamsApp.instance_id`.
        host: Its `NAKADION_ADVERTISED_HOST`, or None if it has set none.
        port: Its `NAKADION_ADVERTISED_PORT`, or None if it has set none.
        topic_partitions: The input partitions that are assigned to it, as pairs of a topic and a
            partition's number.
        store_names: The stores of which it has been assigned a partition, and the global stores.
    """

    id: str
    host: str | None
    port: int | None
    topic_partitions: frozenset[TopicPartition]
    store_names: frozenset[str]


def client_id_of(instance_id: str, host: str | None, port: int | None) -> str:
    """The Kafka client id of an instance, which carries its id, its generation and its address.

    librdkafka lets a member tell the group nothing else about itself. The client id also fixes the
    order in which the members are dealt partitions.
    """
    return f"nakadipy-{instance_id}{_KNOWS_WATERMARKS}" + (f"@{host}:{port}" if host else "")


def static_id_of(instance_id: str, client_id: str, machine: str, topics: Iterable[str]) -> str:
    """The id by which the group knows an instance again after its restart.

    The group hands such a member its earlier partitions without a rebalance, even if it now asks
    for other topics. So the id changes with those, and with all that the client id tells the
    others. It has the machine's name, so that copies of one state folder do not fence each other.
    """
    described = " ".join([client_id, machine, *sorted(topics)])
    return f"{instance_id}-{hashlib.sha256(described.encode()).hexdigest()[:12]}"


def knows_watermarks(member: Member) -> bool:
    """Whether a member runs a version of nakadipy that can take over a clock that is held back."""
    return _KNOWS_WATERMARKS in member.client_id.partition("@")[0]


def instance_of(member: Member, topics: Topics) -> Instance:
    """Describe a member of the group, by reading what `client_id_of` wrote."""
    name, _, address = member.client_id.removeprefix("nakadipy-").partition("@")
    name = name.partition("+")[0]
    host, _, port = address.rpartition(":")
    read = {topic for topic, _ in member.partitions}
    running = [
        subtopology
        for subtopology in topics.plan.subtopologies
        if not read.isdisjoint(map(topics.in_kafka, subtopology.sources))
    ]
    stores = (spec.name for each in (*running, *topics.plan.global_stores) for spec in each.stores)
    known_port = int(port) if port.isdecimal() else None
    return Instance(name, host or None, known_port, frozenset(member.partitions), frozenset(stores))


def standby_tasks(
    members: Sequence[Member], own_client_id: str, task_counts: Mapping[int, int], failures: int
) -> set[TaskKey]:
    """The tasks that this instance would be given if up to `failures` others were gone."""
    names = [member.client_id for member in sorted(members, key=lambda member: member.sort_key)]
    if own_client_id not in names or not failures:
        return set()
    before = names.index(own_client_id)
    after = len(names) - 1 - before
    # It matters only how many of the members before it are lost, and how many of those after it.
    losses = itertools.product(range(before + 1), range(after + 1))
    return {
        (number, partition)
        for lost_before, lost_after in losses
        if lost_before + lost_after <= failures
        for number, count in task_counts.items()
        for partition in _share(count, before - lost_before, len(names) - lost_before - lost_after)
    }


def _share(partitions: int, rank: int, members: int) -> range:
    """The partitions that Kafka's range assignor gives to the member of this rank."""
    each, extra = divmod(partitions, members)
    start = rank * each + min(rank, extra)
    size = each + 1 if rank < extra else each
    return range(start, start + size)
