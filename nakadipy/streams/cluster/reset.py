"""Makes an application start from nothing."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.start_offsets import StartOffsets, TopicStart
from nakadipy.streams.cluster.topics import Topics, missing_inputs
from nakadipy.streams.runtime.plan import Plan, Start


@dataclass(frozen=True)
class ResetPlan:
    """What a reset is to do. Topics have Kafka's names.

    Attributes:
        topics: The internal topics to delete.
        starts: Where each stream is then read from, or None to leave that to the topology.
        own_starts: The topology's `start` for each topic that has one other than the default.
    """

    topics: list[str]
    starts: Mapping[str, TopicStart] | None
    own_starts: Mapping[str, Start]


class Reset:
    """Deletes an application's offsets, internal topics and local stores.

    Output topics stay as they are. Instances on other machines find their copies of the stores
    outdated when they next start. Both methods raise `KafkaError` if an instance is running, or
    Kafka cannot be reached.
    """

    def __init__(self, application_id: str, plan: Plan, settings: StreamsAppSettings) -> None:
        self._id = application_id
        self._topics = Topics(application_id, plan, {})
        self._clients = Clients(settings)
        self._folder = StateFolder(settings.state_dir, application_id)

    def plan(self, to: Start | None) -> ResetPlan:
        """Look up what is to be deleted, and the offsets that `to` stands for now."""
        with self._while_stopped() as (admin, notes):
            doomed = [*admin.topics(self._topics.internal.values())]
            if to is None and notes.exists():
                doomed.append(notes.topic)
            starts = None
            if to is not None:
                if missing := self._topics.find_inputs(admin):
                    raise missing_inputs(map(self._topics.in_kafka, missing))
                starts = notes.look_up(dict.fromkeys(notes.streams, to))
            return ResetPlan(sorted(doomed), starts, notes.wanted)

    def carry_out(self, plan: ResetPlan) -> None:
        with self._while_stopped() as (admin, notes):
            # An instance may have run, and made topics, while the user was being asked.
            doomed = {*plan.topics, *admin.topics(self._topics.internal.values())}
            self._folder.clear()
            # Kafka refuses this if an instance has joined meanwhile, so it comes before the topics.
            admin.delete_group(self._id)
            admin.delete(doomed)
            if plan.starts is not None:
                notes.replace(plan.starts)

    @contextmanager
    def _while_stopped(self) -> Iterator[tuple[Admin, StartOffsets]]:
        with closing(Admin(self._clients, f"{self._id}-reset")) as admin:
            try:
                members = admin.members(self._id)
            except KafkaUnavailableError as error:
                raise self._clients.unreachable(error) from None
            if members:
                raise KafkaError(
                    f"{self._id!r} has running instances ({len(members)}); stop them first. One "
                    "that has crashed counts until its session times out"
                )
            yield admin, StartOffsets(self._clients, self._topics, lambda: admin)
