"""Waits for a Kafka that does not answer, for the bridges and for stream applications."""

from collections.abc import Callable
from typing import TypeVar

from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.service.retries import Backoff, FailedAttempt, retry

T = TypeVar("T")

KAFKA_BACKOFF = Backoff(first=0.1, cap=1.0)
"""Short, because librdkafka has a backoff of its own beneath it."""

QUICK_BACKOFF = Backoff(first=0.05, cap=0.25)
"""For a thread that has a consumer group, or all of an application's tasks, waiting for it."""


def until_answered(
    clients: Clients,
    request: Callable[[], T],
    *,
    on_wait: Callable[[str], object],
    sleep: Callable[[float], object],
    has_connected: bool,
    backoff: Backoff = KAFKA_BACKOFF,
) -> T:
    """Retry `request` for as long as Kafka is unavailable.

    Args:
        on_wait: Gets the reason before each wait, and may raise to end the retries.
        has_connected: Whether Kafka has answered before. If not, a refused login is raised, since
            it most likely means a wrong setting.
    """

    def before_wait(failed: FailedAttempt) -> None:
        if not has_connected:
            clients.raise_if_refused()
        on_wait(clients.explained(failed.error))

    return retry(
        request,
        on=(KafkaUnavailableError,),
        backoff=backoff,
        sleep=sleep,
        before_wait=before_wait,
    )
