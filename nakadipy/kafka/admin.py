"""Kafka's admin requests: topics, offsets and groups."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaException,
    TopicCollection,
)
from confluent_kafka import KafkaError as Code
from confluent_kafka import TopicPartition as RawPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from nakadipy.kafka import timestamp_limits
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import Committed
from nakadipy.service.logs import get_logger

_TIMEOUT_SECS = 3.0
_CHANGE_TIMEOUT_SECS = 20.0
_CONNECT_PAUSE_SECS = 0.05
_REFUSALS = frozenset({Code._ALL_BROKERS_DOWN, Code._AUTHENTICATION, Code._SSL})
_SAFE_REPLICAS = 3
_TOPIC_PAUSE_SECS = 0.1
# If one of three brokers lags, all these requests go to that one about once in 60,000 times.
_ASKS_FOR_UNKNOWN_TOPIC = 10
_LOOKS_FOR_DELETED_TOPIC = 10


@dataclass(frozen=True)
class TopicInfo:
    """A topic's number of partitions and of replicas, and its identity."""

    partitions: int
    id: str
    """A topic that is deleted and made again gets another id."""
    replicas: int = field(compare=False)
    """A topic stays the same one while its replicas are reassigned."""


@dataclass(frozen=True)
class Member:
    """One consumer in a group, and the partitions that are assigned to it."""

    client_id: str
    sort_key: tuple[bool, str]
    """The range assignor deals partitions to the members in the order of this key."""
    partitions: tuple[TopicPartition, ...]


class Admin:
    """An admin client. Any thread may use it, and no method repeats a request that has failed.

    A method raises `KafkaUnavailableError` if another try may succeed, and `KafkaError` if not.
    The first request waits for the connection too, for up to `Clients.connect_secs`.

    Args:
        is_stopping: Says whether to give up that wait.
    """

    def __init__(
        self, clients: Clients, client_id: str, is_stopping: Callable[[], bool] = lambda: False
    ) -> None:
        self._clients = clients
        self._is_stopping = is_stopping
        self._error_codes: set[int] = set()
        self._connecting_took_secs: float | None = None
        self._open: Any = clients.create(
            AdminClient, "admin", {"client.id": client_id}, on_error=self._error_codes.add
        )

    def reach(self) -> None:
        """Return if any broker answers. This request needs no ACL."""
        self._brokers()

    def topics(self, names: Collection[str]) -> dict[str, TopicInfo]:
        """Describe those of these topics that exist, or that a lagging broker still shows."""
        return self._describe_topics(names)

    def expected_topics(self, names: Collection[str]) -> dict[str, TopicInfo]:
        """Describe topics that should exist, and wait a few seconds for any that are missing.

        Kafka may confirm that it has created a topic before any broker has heard of it. A topic
        that is still missing after the wait is left out.
        """
        deadline = time.monotonic() + _TIMEOUT_SECS
        while (found := self.topics(names)).keys() != set(names) and time.monotonic() < deadline:
            time.sleep(_TOPIC_PAUSE_SECS)
        return found

    def shows_topic(self, name: str) -> bool:
        """Whether a topic exists, and this user may describe it."""
        return bool(self._describe_topics([name], Code.TOPIC_AUTHORIZATION_FAILED))

    def topic_names(self) -> list[str]:
        """The names of all topics that this user may describe."""
        try:
            return list(self._client.list_topics(timeout=self._timeout()).topics)
        except KafkaException as error:
            raise self._clients.failure("list the topics", error.args[0]) from None

    def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """The settings of each topic, with the broker's defaults filled in."""
        if not names:
            return {}
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        asked = self._client.describe_configs(resources, request_timeout=self._timeout())
        found = self._results("read the settings of", {key.name: it for key, it in asked.items()})
        return {
            name: timestamp_limits.in_force({key: entry.value for key, entry in it.items()})
            for name, it in found.items()
        }

    def create(self, name: str, partitions: int | None, config: Mapping[str, str]) -> None:
        """Create a topic, unless it exists.

        What is not given is the broker's default, unless that is one replica among several brokers.
        """
        if "replication.factor" not in config and (safer := self._safer_replication()):
            try:
                self._create(name, partitions, {**safer, **config})
                return
            except KafkaUnavailableError:
                raise
            except KafkaError:
                pass  # the cluster's policy may allow only its default
        self._create(name, partitions, config)

    def warn_of_single_replicas(self, topics: Mapping[str, TopicInfo]) -> None:
        """Log the topics that one of several brokers would take with it, unless that was chosen."""
        if self._clients.settings.kafka_topic.get("replication.factor") == "1":
            return
        single = sorted(name for name, topic in topics.items() if topic.replicas == 1)
        if single and len(self._brokers()) > 1:
            get_logger().warning(
                "topics have one replica, so the loss of one broker loses state; "
                "add replicas with kafka-reassign-partitions",
                topics=single,
            )

    def ensure(self, name: str, partitions: int | None, config: Mapping[str, str]) -> TopicInfo:
        """Describe a topic, which is created if it is missing.

        It asks before it creates, because a user who may use a topic may not be allowed to create
        one.
        """
        if found := self.topics([name]):
            return found[name]
        self.create(name, partitions, config)
        get_logger().info("topic created", topic=name)
        if found := self.expected_topics([name]):
            return found[name]
        raise KafkaUnavailableError(f"Kafka does not show the new topic {name!r} yet")

    def delete(self, names: Collection[str]) -> None:
        """Delete topics, and give the brokers time to hear of it.

        An application that starts next would otherwise take the old topics for its own.
        """
        if names:
            asked = self._client.delete_topics(
                list(names), request_timeout=self._timeout(_CHANGE_TIMEOUT_SECS)
            )
            self._results("delete topic", asked, Code.UNKNOWN_TOPIC_OR_PART)
            self._wait_until_unknown(names)

    def starts(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """The first offset that each partition still holds."""
        return self._offsets(partitions, OffsetSpec.earliest())

    def ends(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """The offset that follows each partition's last record, committed or not.

        An open transaction counts, because it can hide records that were committed after it began.
        """
        return self._offsets(partitions, OffsetSpec.latest())

    def committed_ends(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """The offset up to which each partition can be read, which an open transaction holds."""
        return self._offsets(partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def offsets_at(
        self, partitions: Iterable[TopicPartition], time_ms: int
    ) -> dict[TopicPartition, int]:
        """The first readable offset of this time or later, for the partitions that have one."""
        which = OffsetSpec.for_timestamp(time_ms)
        found = self._offsets(partitions, which, IsolationLevel.READ_COMMITTED)
        return {tp: offset for tp, offset in found.items() if offset >= 0}

    def delete_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Delete the records that lie before these offsets."""
        if offsets:
            self._connect_for(offsets)
            wanted = [RawPartition(*tp, offset) for tp, offset in offsets.items()]
            asked = self._client.delete_records(wanted, request_timeout=self._timeout())
            self._results("purge", _by_partition(asked))

    def members(self, group: str) -> list[Member]:
        """The members of a group. A group that does not exist has none."""
        description = self._describe_group(group)
        return [] if description is None else _members_of(description)

    def unassigned(self, group: str, topics: Collection[str]) -> list[str]:
        """Those of these topics with a partition that no member has, or none during a rebalance.

        A group's leader deals out the partitions that its coordinator knows. If that broker lags,
        a new topic or partition is left out, and librdkafka never makes up for that by itself.
        """
        found = self.topics(topics)
        description = self._describe_group(group)
        if description is None or description.state != ConsumerGroupState.STABLE:
            return []
        existing = {(name, n) for name, topic in found.items() for n in range(topic.partitions)}
        assigned = {tp for member in _members_of(description) for tp in member.partitions}
        return sorted({name for name, _ in existing - assigned})

    def committed(
        self, group: str, partitions: Iterable[TopicPartition] | None = None
    ) -> dict[TopicPartition, Committed]:
        """What a group has committed on those of the partitions that have an offset, or on any.

        It does not wait for a transaction that is open, whose offsets it leaves out.
        """
        listed = None if partitions is None else [RawPartition(*tp) for tp in partitions]
        wanted = ConsumerGroupTopicPartitions(group, listed)
        asked = self._client.list_consumer_group_offsets([wanted], request_timeout=self._timeout())
        found = self._results("read the offsets of group", asked, Code.GROUP_ID_NOT_FOUND)
        return {
            (it.topic, it.partition): Committed(it.offset, it.metadata)
            for answer in found.values()
            for it in answer.topic_partitions
            if it.offset >= 0
        }

    def count_brokers(self) -> int:
        return len(self._brokers())

    def delete_group(self, group: str) -> None:
        asked = self._client.delete_consumer_groups(
            [group], request_timeout=self._timeout(_CHANGE_TIMEOUT_SECS)
        )
        self._results("delete group", asked, Code.GROUP_ID_NOT_FOUND)

    def close(self) -> None:
        """Free the client. A request that another thread is making ends, or fails, by itself.

        librdkafka's admin client has no `close`, and its threads end when it is freed. Nothing may
        leave that to the garbage collector, which could run on one of those very threads, and so
        abort the process.
        """
        self._open = None

    @property
    def _client(self) -> Any:
        if (client := self._open) is None:  # a query can come from another thread at any time
            raise KafkaUnavailableError("the connection to Kafka has been closed")
        return client

    def _timeout(self, usual_secs: float | None = None) -> float:
        """The time to allow a request, which may have to connect to another broker first."""
        if self._connecting_took_secs is None:
            self._connecting_took_secs = self._connect()
        return (usual_secs or _TIMEOUT_SECS) + self._connecting_took_secs

    def _connect(self) -> float:
        """Wait for a first answer, and return how long that took.

        Callers replace a client whose request has failed. If its first request had only the usual
        time, none would ever finish a handshake that takes longer.
        """
        began = time.monotonic()
        self._error_codes.clear()
        while True:
            try:
                self._brokers(_TIMEOUT_SECS)
                return time.monotonic() - began
            except KafkaUnavailableError:
                is_late = time.monotonic() - began >= self._clients.connect_secs
                if is_late or self._error_codes & _REFUSALS or self._is_stopping():
                    raise
                time.sleep(_CONNECT_PAUSE_SECS)  # in case it has failed at once

    def _brokers(self, timeout_secs: float | None = None) -> list[int]:
        """The ids of the brokers that are up."""
        asked = self._client.describe_cluster(request_timeout=timeout_secs or self._timeout())
        (cluster,) = self._results("describe", {"the cluster": asked}).values()
        return [node.id for node in cluster.nodes]

    def _describe_group(self, group: str) -> Any:
        """The description of a group, or None if it does not exist."""
        asked = self._client.describe_consumer_groups([group], request_timeout=self._timeout())
        return self._results("describe group", asked, Code.GROUP_ID_NOT_FOUND).get(group)

    def _describe_topics(self, names: Collection[str], *hidden: int) -> dict[str, TopicInfo]:
        """Describe the topics that some broker knows, leaving out those with a `hidden` error code.

        Each request goes to a broker that Kafka picks at random, and one that lags behind the
        controller does not know a new topic. So a topic that is said to be unknown is asked for
        again.
        """
        found: dict[str, TopicInfo] = {}
        unknown = list(names)
        for _ in range(_ASKS_FOR_UNKNOWN_TOPIC):
            if not unknown:
                break
            asked = self._client.describe_topics(
                TopicCollection(unknown), request_timeout=self._timeout()
            )
            described = self._results("describe topic", asked, Code.UNKNOWN_TOPIC_OR_PART, *hidden)
            found |= {name: _topic_info(description) for name, description in described.items()}
            unknown = [name for name, answer in asked.items() if _says_unknown_topic(answer)]
        return found

    def _wait_until_unknown(self, names: Collection[str]) -> None:
        """Wait, for a limited time, until several looks in a row have found none of the topics.

        One look is not enough, because in a long wait some will miss the broker that lags.
        """
        deadline, empty_looks = time.monotonic() + _CHANGE_TIMEOUT_SECS, 0
        while empty_looks < _LOOKS_FOR_DELETED_TOPIC and time.monotonic() < deadline:
            time.sleep(_TOPIC_PAUSE_SECS)
            empty_looks = 0 if self.topics(names) else empty_looks + 1

    def _safer_replication(self) -> dict[str, str]:
        """Settings for a topic that outlives a broker, or none if the defaults are as good."""
        brokers = self._brokers()
        if len(brokers) == 1 or self._default_replicas(brokers[0]) > 1:
            return {}
        replicas = min(_SAFE_REPLICAS, len(brokers))
        return {"replication.factor": str(replicas), "min.insync.replicas": str(replicas - 1)}

    def _default_replicas(self, broker: int) -> int:
        """The broker's default replication factor, or Kafka's own if this user may not read it."""
        resource = ConfigResource(ResourceType.BROKER, str(broker))
        asked = self._client.describe_configs([resource], request_timeout=self._timeout())
        found = self._results(
            "read the settings of broker",
            {broker: asked[resource]},
            Code.CLUSTER_AUTHORIZATION_FAILED,
        )
        entry = found.get(broker, {}).get("default.replication.factor")
        return int(entry.value) if entry and entry.value else 1

    def _create(self, name: str, partitions: int | None, config: Mapping[str, str]) -> None:
        settings = timestamp_limits.off_the_default(config)
        replicas = int(settings.pop("replication.factor", -1))

        def create_with(settings: dict[str, str]) -> None:
            topic = NewTopic(name, partitions or -1, replicas, config=settings)
            asked = self._client.create_topics(
                [topic], request_timeout=self._timeout(_CHANGE_TIMEOUT_SECS)
            )
            self._results("create topic", asked, Code.TOPIC_ALREADY_EXISTS)

        try:
            create_with(settings)
        except KafkaError as error:
            if not timestamp_limits.is_unknown_in(str(error)):
                raise
            create_with(timestamp_limits.for_old_brokers(settings))

    def _connect_for(self, partitions: Iterable[TopicPartition]) -> None:
        """Wait for the connection, by making a request that does so.

        librdkafka drops a search for leaders that it begins while it is still connecting, and the
        call that needed them then times out.
        """
        self.topics({topic for topic, _ in partitions})

    def _offsets(
        self,
        partitions: Iterable[TopicPartition],
        which: Any,
        isolation: Any = IsolationLevel.READ_UNCOMMITTED,
    ) -> dict[TopicPartition, int]:
        if not (partitions := list(partitions)):
            return {}
        self._connect_for(partitions)
        wanted = {RawPartition(*tp): which for tp in partitions}
        asked = self._client.list_offsets(
            wanted, isolation_level=isolation, request_timeout=self._timeout()
        )
        found = self._results("read the offsets of", _by_partition(asked))
        return {tp: info.offset for tp, info in found.items()}

    def _results(
        self, action: str, asked: Mapping[Any, Future[Any]], *harmless: int
    ) -> dict[Any, Any]:
        """Wait for the futures of a request, and leave out those with a `harmless` error code."""
        results, client = {}, self._client  # held, because freeing it would strand the futures
        try:
            for name, future in asked.items():
                # If the future raised it, a cycle through this frame would keep the client alive.
                if not isinstance(error := future.exception(), KafkaException):
                    results[name] = future.result()
                elif error.args[0].code() not in harmless:
                    raise self._clients.failure(f"{action} {name!r}", error.args[0])
        finally:
            client.poll(0)  # serves its log and its errors
            del client  # or the traceback of an error would keep it alive after `close`
        return results


def _members_of(description: Any) -> list[Member]:
    return [
        Member(
            member.client_id,
            (not member.group_instance_id, member.group_instance_id or member.member_id),
            tuple((it.topic, it.partition) for it in member.assignment.topic_partitions),
        )
        for member in description.members
    ]


def _says_unknown_topic(answer: Future[Any]) -> bool:
    error = answer.exception()
    return error is not None and error.args[0].code() == Code.UNKNOWN_TOPIC_OR_PART


def _topic_info(description: Any) -> TopicInfo:
    replicas = min((len(it.replicas) for it in description.partitions), default=0)
    return TopicInfo(len(description.partitions), str(description.topic_id), replicas)


def _by_partition(asked: Mapping[Any, Future[Any]]) -> dict[TopicPartition, Future[Any]]:
    return {(key.topic, key.partition): future for key, future in asked.items()}
