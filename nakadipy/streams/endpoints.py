"""How a system outside Kafka plugs into a topology: through a topic, and a service beside it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from nakadipy.kafka.messages import Message

if TYPE_CHECKING:
    from nakadipy.service.lifecycle import Service
    from nakadipy.settings import KafkaSettings


class Endpoint(ABC):
    """A source or sink outside Kafka. The topology sees only a topic that stands for it."""

    @property
    @abstractmethod
    def topic(self) -> str:
        """The name of that topic in the topology, in the test driver and with `--local`."""

    @abstractmethod
    def in_kafka(self, application_id: str) -> str:
        """Returns the topic's name in Kafka. The endpoint's service creates the topic."""

    @classmethod
    @abstractmethod
    def services(
        cls, endpoints: Sequence[Self], application_id: str, kafka: "KafkaSettings"
    ) -> list["Service"]:
        """Returns the services that an application runs for all its endpoints of this class."""


class SourceEndpoint(Endpoint):
    """An endpoint whose service writes the topic, for the topology to read."""

    @abstractmethod
    def as_message(self, data: bytes, now_ms: int) -> Message:
        """Returns the record that the service would write for an event, for a run without Kafka.

        Raises:
            ValueError: No record can be made of the event.
        """


class SinkEndpoint(Endpoint):
    """An endpoint whose service reads the topic that the topology writes."""
