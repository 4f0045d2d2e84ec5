"""Who has which partitions now, and who would have them after a failure."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nakadipy.kafka.admin import Member
from nakadipy.kafka.messages import TopicPartition
from nakadipy.streams.cluster.topics import Topics

TaskKey: TypeAlias = tuple[int, int]
"""A sub-topology's number and a partition."""


@dataclass(frozen=True)
class Instance:
    """`host` and `port` are what it advertises, if anything."""

    id: str
    host: str | None
    port: int | None
    topic_partitions: frozenset[TopicPartition]
    store_names: frozenset[str]


def client_id(instance_id: str, host: str | None, port: int | None) -> str:
    """The only thing that librdkafka lets a member tell the group. It also fixes their order."""
    return f"nakadipy-{instance_id}" + (f"@{host}:{port}" if host else "")


def instance_of(member: Member, topics: Topics) -> Instance:
    name, _, address = member.client_id.removeprefix("nakadipy-").partition("@")
    host, _, port = address.rpartition(":")
    read = {topic for topic, _ in member.partitions}
    subtopologies = [
        p for p in topics.plan.subtopologies if read & set(map(topics.in_kafka, p.sources))
    ]
    stores = (
        spec.name
        for subtopology in (*subtopologies, *topics.plan.global_stores)
        for spec in subtopology.stores
    )
    known_port = int(port) if port.isdecimal() else None
    return Instance(name, host or None, known_port, frozenset(member.partitions), frozenset(stores))


def standby_tasks(
    members: Sequence[Member], own_client_id: str, task_counts: Mapping[int, int], failures: int
) -> set[TaskKey]:
    """What the range assignor would give this instance if up to that many others were gone."""
    names = [member.client_id for member in sorted(members, key=lambda member: member.sort_key)]
    if own_client_id not in names or not failures:
        return set()
    before = names.index(own_client_id)
    after = len(names) - 1 - before
    # Only the number that go from before it, and from after it, makes a difference.
    losses = itertools.product(range(before + 1), range(after + 1))
    return {
        (number, partition)
        for lost_before, lost_after in losses
        if lost_before + lost_after <= failures
        for number, count in task_counts.items()
        for partition in _share(count, before - lost_before, len(names) - lost_before - lost_after)
    }


def _share(partitions: int, rank: int, members: int) -> range:
    each, extra = divmod(partitions, members)
    start = rank * each + min(rank, extra)
    return range(start, start + each + (rank < extra))
