"""What the parts of one running instance share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nakadipy.health import State
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.kafka.extensions import Extensions
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.state.task_state import Folders

T = TypeVar("T")

_PAUSE_SECS = 0.2


@dataclass
class Link:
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

    @property
    def folders(self) -> Folders:
        return Folders(self.folder.stores, by_default=True)

    def patiently(self, request: Callable[[], T]) -> T:
        """Until Kafka answers. A login that is refused from the very start is not waited out."""
        while True:
            try:
                answer = request()
            except KafkaUnavailableError as error:
                if self.clients.refusal and not self.has_connected:
                    raise KafkaError(
                        f"Kafka refused the connection: {self.clients.refusal}. Check "
                        "NAKADION_KAFKA_SECURITY_PROTOCOL and the SASL_ and SSL_ settings"
                    ) from None
                self.status.waiting(State.CONNECTING, self.explained(error))
                self.status.stop.wait(_PAUSE_SECS)
            else:
                self.has_connected = True
                return answer

    def explained(self, error: KafkaError) -> str:
        cause = self.clients.last_complaint
        return f"{error} (the client's last complaint: {cause})" if cause else str(error)
