"""How a system outside Kafka plugs into a topology: through a topic, and a service beside it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from nakadipy.kafka.messages import Message

if TYPE_CHECKING:
    from nakadipy.service.lifecycle import Service
    from nakadipy.settings import KafkaSettings
    from nakadipy.streams.serdes.plain import Serde

CopyProgress: TypeAlias = Callable[[int], Mapping[str, int]]
"""Says how far a source outside Kafka has been copied into it. It may raise `NakadiError`.

It is given the number of the present survey, which `runtime.watermarks` explains. For each of the
source's partitions, it returns the number of the newest survey that the partition has caught up
with: all that had been published there before that survey is now in Kafka.
"""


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

    origin_header: ClassVar[str]
    """The name of each record's second header, which says from which partition it has come."""

    @abstractmethod
    def for_table(self) -> "SourceEndpoint":
        """Returns an equal endpoint that knows that a table keeps one row for each of its keys."""

    @abstractmethod
    def read_as(self, classes: Sequence[Any]) -> "SourceEndpoint":
        """Returns an equal endpoint that knows as which classes the topology reads its JSON."""

    @abstractmethod
    def copy_progress(self, services: Sequence["Service"]) -> CopyProgress:
        """Returns the means to follow its service, which is among those that `services` gave."""

    @abstractmethod
    def as_message(self, data: bytes, now_ms: int, origin: str = "0") -> Message:
        """Returns the record that the service would write for an event, for a run without Kafka.

        Raises:
            ValueError: No record can be made of the event.
        """


class SinkEndpoint(Endpoint):
    """An endpoint whose service reads the topic that the topology writes."""

    @abstractmethod
    def value_writer(
        self, serde: "Serde", service: "Service | None"
    ) -> Callable[[Any], bytes | None]:
        """Returns the function that serializes values, given the stream's serde.

        That raises `SerdeError` for a value which the service could not pass on.
        """
