"""What the parts of one running instance share."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from nakadipy.kafka.admin import Admin, Member
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.kafka.extensions import Extensions
from nakadipy.monitoring.health import State
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.record_collector import partition_of
from nakadipy.streams.state.task_state import Folders

T = TypeVar("T")

_PAUSE_SECS = 0.2


@dataclass
class InstanceContext:
    application_id: str
    instance_id: str
    client_id: str
    settings: StreamsAppSettings
    clients: Clients
    extensions: Extensions
    admin: Admin
    topics: Topics
    folder: StateFolder
    status: Status
    has_connected: bool = False
    _spare_admins: list[Admin] = field(default_factory=list)

    @property
    def folders(self) -> Folders:
        return Folders(self.folder.stores, by_default=True)

    def patiently(self, request: Callable[[], T]) -> T:
        """Until Kafka answers. A login that is refused from the very start is not waited out."""
        while True:
            try:
                answer = request()
            except KafkaUnavailableError as error:
                if not self.has_connected:
                    self.clients.raise_if_refused()
                self.wait_after(error)
            else:
                self.has_connected = True
                return answer

    def wait_after(self, error: KafkaUnavailableError) -> None:
        """Before the next try, which a new admin client makes: librdkafka's goes on asking for
        offsets by the leader and epoch that it has cached, however often that is refused."""
        self.status.waiting(State.CONNECTING, self.clients.explained(error))
        self.status.stop.wait(_PAUSE_SECS)
        self.admin = Admin(self.clients, self.client_id)  # other threads may still use the old one

    def members(self) -> list[Member]:
        """From any thread. If this request times out, librdkafka keeps a part of it, and aborts the
        process once the coordinator is back. So it has a client to itself, which a failure ends."""
        try:
            admin = self._spare_admins.pop()
        except IndexError:
            admin = Admin(self.clients, self.client_id)
        try:
            members = admin.members(self.application_id)
        except KafkaError as error:
            admin.close()
            traceback.clear_frames(error.__traceback__)  # they would keep the client alive
            raise
        self._spare_admins.append(admin)
        return members

    def partition_for(self, topic: str, key: bytes, count: int) -> int:
        choose = self.extensions.partition
        return choose(topic, key, count) if choose else partition_of(key, count)

    def close(self) -> None:
        self.admin.close()
        self._spare_admins.clear()
