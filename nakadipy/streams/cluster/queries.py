"""Interactive queries: what is committed in this instance's stores, and who has the rest."""

from collections.abc import Callable
from typing import Any

from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.kafka.extensions import Extensions
from nakadipy.kafka.messages import TopicPartition
from nakadipy.monitoring.health import AppState
from nakadipy.streams.cluster.assignment import Instance, instance_of
from nakadipy.streams.cluster.local_instance import LocalInstance
from nakadipy.streams.cluster.record_collector import choose_partition
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import QueryError
from nakadipy.streams.state.codec import Codec
from nakadipy.streams.state.queries import READ_ONLY_CLASSES
from nakadipy.streams.state.specs import Kind, StoreSpec
from nakadipy.streams.state.stores import Store
from nakadipy.support.text import nearest

_ENDED = (AppState.PENDING_SHUTDOWN, AppState.NOT_RUNNING, AppState.ERROR)


class Queries:
    """Answers the queries of a `StreamsApp`, on any thread.

    Args:
        local_instance: Gives the instance, or None before the start. A handle on a store asks at
            each read, so it can be made before the start, and outlasts rebalances.
    """

    def __init__(
        self,
        topics: Topics,
        extensions: Extensions,
        status: Status,
        local_instance: Callable[[], LocalInstance | None],
    ) -> None:
        self._topics = topics
        self._specs = topics.plan.stores
        self._extensions = extensions
        self._status = status
        self._local_instance = local_instance

    def store(self, name: str, kind: Kind, *, stale: bool) -> Any:
        if (found := self._spec(name).kind) != kind:
            raise QueryError(f"{name!r} is a {found} store, not a {kind} store", retry=False)
        return READ_ONLY_CLASSES[kind](lambda: self._copies(name, stale))

    def instances(self) -> list[Instance]:
        admin = self._running(needs_tasks=False).admin
        try:
            members = admin.members(self._topics.application_id)
        except KafkaUnavailableError as error:
            raise QueryError(str(error), retry=True) from None
        return sorted(
            (instance_of(member, self._topics) for member in members), key=lambda it: it.id
        )

    def owner(self, name: str, key: object) -> Instance:
        data = Codec(self._spec(name)).dump_key(key)
        own_id = self._running(needs_tasks=True).id
        tp = self._input_partition(name, data)
        if tp is None:
            owners = [it for it in self.instances() if it.id == own_id]
        else:
            owners = [it for it in self.instances() if tp in it.topic_partitions]
        if not owners:
            raise QueryError("the key's partition is between owners", retry=True)
        return owners[0]

    def _input_partition(self, name: str, key: bytes) -> TopicPartition | None:
        """An input of the task that has this key. A global store has none, as it is everywhere."""
        topics = self._topics
        for subtopology in topics.plan.subtopologies:
            if any(spec.name == name for spec in subtopology.stores):
                topic = topics.in_kafka(next(iter(subtopology.sources)))
                count = topics.task_counts[subtopology.number]
                return topic, choose_partition(self._extensions, topic, key, count)
        return None

    def _spec(self, name: str) -> StoreSpec:
        if name not in self._specs:
            guess = nearest(str(name), self._specs)
            advice = f"did you mean {guess!r}?" if guess else "a table has one if it has a name"
            raise QueryError(f"the topology has no store {name!r}; {advice}", retry=False)
        return self._specs[name]

    def _copies(self, name: str, stale: bool) -> list[Store]:
        """The committed view of each partition of a store that this instance may answer from."""
        instance = self._running(needs_tasks=not stale)
        tasks = instance.tasks
        running = tasks.running
        states = tasks.states.values() if stale else (task.state for task in running.values())
        copies = [
            state.committed(name)
            for state in (*states, *instance.global_stores.states)
            if name in state.specs
        ]
        # A rebalance may have begun meanwhile, and a missing partition would pass for absent keys.
        has_changed = tasks.running is not running or self._status.state is not AppState.RUNNING
        if has_changed and not stale:
            raise QueryError("the application is rebalancing", retry=True)
        return copies

    def _running(self, *, needs_tasks: bool) -> LocalInstance:
        """The instance, or a `QueryError` that says why it cannot answer."""
        state, instance = self._status.state, self._local_instance()
        if state in _ENDED:
            raise QueryError("the application has ended", retry=False)
        if instance is None or state is AppState.CREATED:
            raise QueryError("the application has not been started", retry=True)
        if needs_tasks and state is not AppState.RUNNING:
            raise QueryError("the application is rebalancing", retry=True)
        return instance
