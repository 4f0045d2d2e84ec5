"""Interactive queries: what is committed in this instance's stores, and who has the rest."""

from collections.abc import Callable
from typing import Any

from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.monitoring.health import AppState
from nakadipy.streams.cluster.assignment import Instance, instance_of
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.streams.cluster.loop import Loop
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.errors import QueryError
from nakadipy.streams.runtime.plan import Plan
from nakadipy.streams.state.codec import Codec
from nakadipy.streams.state.queries import READ_ONLY_CLASSES
from nakadipy.streams.state.specs import Kind, StoreSpec
from nakadipy.streams.state.stores import Store
from nakadipy.support.text import nearest

_ENDED = (AppState.PENDING_SHUTDOWN, AppState.NOT_RUNNING, AppState.ERROR)


class Queries:
    def __init__(
        self, plan: Plan, status: Status, started: Callable[[], tuple[InstanceContext, Loop] | None]
    ) -> None:
        self._plan = plan
        self._specs = plan.stores
        self._status = status
        self._started = started

    def store(self, name: str, kind: Kind, *, stale: bool) -> Any:
        if (found := self._spec(name).kind) != kind:
            raise QueryError(f"{name!r} is a {found} store, not a {kind} store", retry=False)
        return READ_ONLY_CLASSES[kind](lambda: self._copies(name, stale))

    def instances(self) -> list[Instance]:
        link, _ = self._running(needs_tasks=False)
        try:
            members = link.members()
        except KafkaUnavailableError as error:
            raise QueryError(str(error), retry=True) from None
        return sorted(
            (instance_of(member, link.topics) for member in members), key=lambda it: it.id
        )

    def owner(self, name: str, key: object) -> Instance:
        data = Codec(self._spec(name)).dump_key(key)
        link, _ = self._running(needs_tasks=True)
        subtopology = next(
            (p for p in self._plan.subtopologies if any(s.name == name for s in p.stores)), None
        )
        if subtopology is None:  # a global store, which every instance has
            owners = [it for it in self.instances() if it.id == link.instance_id]
        else:
            topic, count = (
                link.topics.in_kafka(next(iter(subtopology.sources))),
                link.topics.task_counts[subtopology.number],
            )
            tp = topic, link.partition_for(topic, data, count)
            owners = [it for it in self.instances() if tp in it.topic_partitions]
        if not owners:
            raise QueryError("the key's partition is between owners", retry=True)
        return owners[0]

    def _spec(self, name: str) -> StoreSpec:
        if name not in self._specs:
            guess = nearest(str(name), self._specs)
            advice = f"did you mean {guess!r}?" if guess else "a table has one if it has a name"
            raise QueryError(f"the topology has no store {name!r}; {advice}", retry=False)
        return self._specs[name]

    def _copies(self, name: str, stale: bool) -> list[Store]:
        _, loop = self._running(needs_tasks=not stale)
        running = loop.tasks.running
        states = loop.tasks.states.values() if stale else (task.state for task in running.values())
        everywhere = loop.global_stores.states if loop.global_stores else []
        copies = [state.committed(name) for state in (*states, *everywhere) if name in state.specs]
        if not stale and (
            loop.tasks.running is not running or self._status.state is not AppState.RUNNING
        ):
            raise QueryError("the application is rebalancing", retry=True)
        return copies

    def _running(self, *, needs_tasks: bool) -> tuple[InstanceContext, Loop]:
        state, started = self._status.state, self._started()
        if state in _ENDED:
            raise QueryError("the application has ended", retry=False)
        if started is None or state is AppState.CREATED:
            raise QueryError("the application has not been started", retry=True)
        if needs_tasks and state is not AppState.RUNNING:
            raise QueryError("the application is rebalancing", retry=True)
        return started
