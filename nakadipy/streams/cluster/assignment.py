"""Which instance has which partitions now, and which would have them after a failure."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nakadipy.kafka.admin import Member
from nakadipy.kafka.errors import (
    KafkaError,
    KafkaUnavailableError,
    TopicError,
    TransactionLostError,
)
from nakadipy.kafka.messages import TopicPartition
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.progress import checksum

TaskKey: TypeAlias = tuple[int, int]
"""A sub-topology's number and a partition."""

_KNOWS_WATERMARKS = "+2"
_OUTLINE = "+t"


class OtherTopologyError(TransactionLostError):
    """A member with another topology has got into the group, so this one must leave and wait."""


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


def client_id_of(instance_id: str, topics: Topics, host: str | None, port: int | None) -> str:
    """The Kafka client id of an instance: its id, its generation, its outline and its address.

    librdkafka lets a member tell the group nothing else about itself. The client id also fixes the
    order in which the members are dealt partitions.
    """
    address = f"@{host}:{port}" if host else ""
    return f"nakadipy-{instance_id}{_KNOWS_WATERMARKS}{_OUTLINE}{_outline_of(topics)}{address}"


def is_rebalancing(members: Sequence[Member]) -> bool:
    """Whether `why_apart` must wait for the members' partitions, which show what they read."""
    is_dealt = any(member.partitions for member in members)
    return not is_dealt and None in map(_outline_in, members)


def why_apart(members: Sequence[Member], topics: Topics) -> str | None:
    """Says why an instance of this topology cannot run beside these members, if it cannot.

    Kafka deals out each topic among those who read it, so with other topics a task's inputs would
    be split between members. With other stores, each version's would miss the records that the
    other processes. And the earlier version would misread a store that has been migrated.
    """
    outlines, own = set(map(_outline_in, members)), _outline_of(topics)
    if outlines <= {own}:
        return None
    read = {topic for member in members for topic, _ in member.partitions}
    if read and (differing := read ^ topics.sources):
        return f"only one of the two reads {', '.join(sorted(differing))}"
    if outlines - {own, None}:
        return "the two differ in their inputs, stores or migrations"
    return "only the new one has migrations" if topics.plan.migrations else None


def require_like_members(members: Sequence[Member], topics: Topics) -> None:
    """Raise `KafkaUnavailableError` unless an instance of this topology may join these members."""
    if is_rebalancing(members):
        raise KafkaUnavailableError("the group is dealing out the partitions")
    if reason := why_apart(members, topics):
        raise KafkaUnavailableError(
            "the running instances have another topology, so this one waits until they have "
            f"stopped; {reason}"
        )


def misfit(topics: Topics, admin: InstanceAdmin) -> KafkaError:
    """The error for an instance that has been dealt only some of a task's inputs.

    Two versions get into one group if they start at the same moment, or if one was cut off for
    long enough to seem stopped.
    """
    now = admin.retry(lambda: admin.current.topics(topics.sources))
    if grown := sorted(it for it in now if now[it].partitions != topics.found[it].partitions):
        return TopicError(
            f"the group dealt out partitions that do not fit the topology, because {grown[0]!r} "
            "has gained partitions. Give the topics that are read with it as many, and start again"
        )
    return OtherTopologyError(
        "the group has dealt out only some of a task's inputs. An instance with another topology "
        "has joined it, or a broker has not heard of a new topic yet"
    )


def _outline_of(topics: Topics) -> str:
    """A checksum of what must be the same in all instances that run together."""
    stores = sorted(spec.name for spec in topics.logged_stores)
    versions = sorted((name, it[-1].version) for name, it in topics.plan.migrations.items())
    return checksum(repr((sorted(topics.sources), stores, versions)))


def _outline_in(member: Member) -> str | None:
    """A member's outline, or None if it runs a version of nakadipy that does not tell it."""
    return member.client_id.partition("@")[0].partition(_OUTLINE)[2].partition("+")[0] or None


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
