"""How a system outside Kafka plugs into a topology: through a topic, and a service beside it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from nakadipy.kafka.messages import Message

if TYPE_CHECKING:
    from nakadipy.service.lifecycle import Service
    from nakadipy.settings import KafkaSettings


class Endpoint(ABC):
    @property
    @abstractmethod
    def topic(self) -> str:
        """What the topology, the test driver and `--local` call it."""

    @abstractmethod
    def in_kafka(self, application_id: str) -> str:
        """The topic that stands for it, which its service makes."""

    @classmethod
    @abstractmethod
    def services(
        cls, endpoints: Sequence[Self], application_id: str, kafka: "KafkaSettings"
    ) -> list["Service"]:
        """What an application runs for all its endpoints of this kind."""


class SourceEndpoint(Endpoint):
    @abstractmethod
    def as_message(self, data: bytes, now_ms: int) -> Message:
        """What its service would write for this, where there is no Kafka. Raises `ValueError`."""


class SinkEndpoint(Endpoint):
    pass
