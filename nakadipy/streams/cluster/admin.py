"""The admin clients of one instance, which are replaced when a request fails."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from nakadipy.kafka.admin import Admin, Member
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError
from nakadipy.kafka.retries import QUICK_BACKOFF, until_answered
from nakadipy.monitoring.health import State
from nakadipy.streams.cluster.status import Status

T = TypeVar("T")


class InstanceAdmin:
    """Makes an instance's admin requests, and waits for a Kafka that does not answer.

    Attributes:
        current: The client to use now. Do not keep it, because `retry` replaces it.
    """

    def __init__(self, clients: Clients, client_id: str, status: Status) -> None:
        self._open = partial(Admin, clients, client_id, lambda: status.stop.requested)
        self.current = self._open()
        self._clients = clients
        self._status = status
        self._has_connected = False
        self._spare: list[Admin] = []

    def retry(self, request: Callable[[], T]) -> T:
        """Repeat `request` on the processing thread until Kafka answers it.

        Raises:
            KafkaError: The login is refused, and Kafka has never answered this instance.
            Stopped: A stop has ended the wait.
        """
        answer = until_answered(
            self._clients,
            request,
            on_wait=self._on_wait,
            sleep=self._status.stop.wait,
            has_connected=self._has_connected,
            backoff=QUICK_BACKOFF,
        )
        self._has_connected = True
        return answer

    def members(self, group: str) -> list[Member]:
        """The members of a group. Any thread may ask, and it tries once."""
        return self.ask_once(lambda admin: admin.members(group))

    def ask_once(self, request: Callable[[Admin], T]) -> T:
        """Make a request on any thread, with a client that is used again only if that succeeds.

        If a request to a group's coordinator times out, librdkafka keeps a part of it, and aborts
        the process once the coordinator is back. So each request has a client to itself.
        """
        try:
            admin = self._spare.pop()
        except IndexError:
            admin = self._open()
        try:
            answer = request(admin)
        except KafkaError:
            admin.close()
            raise
        self._spare.append(admin)
        return answer

    def explained(self, error: KafkaError) -> str:
        """Describe the error together with librdkafka's last complaint."""
        return self._clients.explained(error)

    def renew(self) -> None:
        """Replace the clients, which may remember a broker that is gone.

        An old client would go on asking for offsets by the leader and the epoch that it has cached,
        however often that is refused.
        """
        stale, self.current = self.current, self._open()
        stale.close()
        self._spare.clear()

    def close(self) -> None:
        self.current.close()
        self._spare.clear()

    def _on_wait(self, reason: str) -> None:
        self._status.waiting(State.CONNECTING, reason)
        self.renew()
