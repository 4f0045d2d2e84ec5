"""Nakadi as a topology's input and output."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self, cast
from uuid import UUID

from nakadipy.bridge.to_kafka.conversion import PARTITION_HEADER, Converter
from nakadipy.bridge.to_kafka.keys import KeyChoice, compaction_key_if_any, key_rule
from nakadipy.errors import SettingsError
from nakadipy.kafka.messages import Message, as_headers
from nakadipy.settings import BridgeSettings, KafkaSettings, SettingsGroup, StreamSettings
from nakadipy.settings.base import env_file_arguments
from nakadipy.streams.checks import checked_name
from nakadipy.streams.endpoints import CopyProgress, SinkEndpoint, SourceEndpoint
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import LAST_TIME

if TYPE_CHECKING:
    from nakadipy.bridge.to_nakadi.bridge import ResultsBridge
    from nakadipy.connector.auth.tokens import TokenProvider
    from nakadipy.dead_letters.choosing import SinkLike
    from nakadipy.service.lifecycle import Service
    from nakadipy.streams.serdes.plain import Serde


@dataclass(frozen=True)
class _Connected:
    _: KW_ONLY
    settings: SettingsGroup | Sequence[SettingsGroup] = ()
    token_provider: "TokenProvider | None" = None
    dead_letter_sink: "SinkLike | None" = None

    def _values(self, kafka: KafkaSettings) -> dict[str, Any]:
        """The bridge's settings: its own, and the application's for Kafka.

        It gets no metrics port, since the application serves its metrics, and no interceptors,
        since those expect the application's thread.
        """
        from nakadipy.subscription.subscriber import setting_values

        shared = {name: getattr(kafka, name) for name in KafkaSettings.model_fields}
        own = env_file_arguments(kafka) | setting_values(self.settings)
        return own | shared | {"metrics_port": None, "interceptors": ()}


@dataclass(frozen=True)
class NakadiSource(_Connected, SourceEndpoint):
    """A Nakadi event type as a topology's input, for `builder.stream` or `builder.table`.

    The application runs a `Bridge` for it, which copies the events into a Kafka topic exactly once.

    Attributes:
        event_type: The event type's name. By default it is the only one in `NAKADION_EVENT_TYPES`.
        key: What a record's key is: a field's path, a list of paths, or a function of the event. By
            default it is the event type's partition key, or else its compaction key. For a table,
            the compaction key comes first.
        kafka_topic: The topic to copy into, in place of the application's own.
        subscription_id: The subscription to read. By default one is found or created for the
            application, which starts at the oldest event.
        settings: Settings for the bridge. What they leave out comes from the variables.
        token_provider: Where the bridge's bearer token comes from.
        dead_letter_sink: Gets the bridge's dead letters under `ON_ERROR=dead_letter`.

    Raises:
        TopologyError: The event type is not named, or the name is not valid.
        SettingsError: `key` is not one of the above.

    Example:
        from nakadipy.bridge import NakadiSource
        from nakadipy.streams import StreamsBuilder

        builder = StreamsBuilder()
        builder.stream(NakadiSource("orders", key="customer.id")).to("orders-by-customer")
    """

    event_type: str = ""
    _: KW_ONLY
    key: KeyChoice | None = None
    kafka_topic: str | None = None
    subscription_id: str | UUID | None = None
    _converter: Converter = field(init=False, compare=False, repr=False)
    _feeds_table: bool = field(default=False, init=False, compare=False, repr=False)
    _classes: tuple[Any, ...] = field(default=(), init=False, compare=False, repr=False)
    origin_header = PARTITION_HEADER

    def __post_init__(self) -> None:
        if not self.event_type:
            object.__setattr__(self, "event_type", self._only_event_type())
        checked_name(self.event_type, "an event type")
        rule = key_rule(() if self.key is None else self.key)
        object.__setattr__(self, "_converter", Converter(self.event_type, rule))

    @property
    def topic(self) -> str:
        """What the topology, the test driver and `--local` call it: the event type's name."""
        return self.event_type

    def in_kafka(self, application_id: str) -> str:
        """The Kafka topic that stands for it in this application."""
        # Not the event type's bare name: two applications would each write every event to it.
        return self.kafka_topic or _prefix(application_id) + self.event_type

    def for_table(self) -> Self:
        """The same source, with the compaction key as its default key."""
        return self._for_table

    @functools.cached_property
    def _for_table(self) -> Self:
        twin = copy.copy(self)
        object.__setattr__(twin, "_feeds_table", True)
        if self.key is None:
            converter = Converter(self.event_type, key_rule(compaction_key_if_any))
            object.__setattr__(twin, "_converter", converter)
        return twin

    def read_as(self, classes: Sequence[Any]) -> Self:
        """The same source, whose bridge copies no Avro event that one of these would misread."""
        twin = copy.copy(self)
        object.__setattr__(twin, "_classes", tuple(classes))
        return twin

    def as_message(self, data: bytes, now_ms: int, origin: str = "0") -> Message:
        """The record that the bridge would write for this event."""
        made = self._converter.convert([data], origin, range(LAST_TIME // 2), now_ms)
        if made.refused:
            raise made.refused[0]
        headers = as_headers(*made.headers)
        return Message(made.keys[0], data, made.times_ms[0], headers, self.topic, -1, -1)

    @classmethod
    def services(
        cls, endpoints: Sequence[Self], application_id: str, kafka: KafkaSettings
    ) -> list["Service"]:
        """A bridge for each subscription. Sources that name the same one share its bridge."""
        groups: dict[object, list[Self]] = {}
        for source in endpoints:
            named = source._subscription(kafka).subscription_id
            groups.setdefault(named or source.event_type, []).append(source)
        return [group[0]._bridge(group, application_id, kafka) for group in groups.values()]

    def copy_progress(self, services: Sequence["Service"]) -> CopyProgress:
        """The means to find out how far its bridge, which is among these, has got."""
        from nakadipy.bridge.to_kafka.bridge import Bridge
        from nakadipy.bridge.to_kafka.copied import Copied

        bridges = (service for service in services if isinstance(service, Bridge))
        own = next(it for it in bridges if self.event_type in it.settings.mapped_topics)
        return Copied(own._context, self.event_type).look

    def _bridge(
        self, group: Sequence[Self], application_id: str, kafka: KafkaSettings
    ) -> "Service":
        from nakadipy.bridge.to_kafka.bridge import SourceBridge

        wanted = self._subscription(kafka)
        described = {
            "event_types": (self.event_type,),
            "owning_application": wanted.owning_application or application_id,
            # Not Nakadi's default group, whose events a plain handler may be sharing.
            "consumer_group": wanted.consumer_group or application_id,
            "read_from": wanted.read_from or "begin",
        }
        own: dict[str, object] = {"subscription_id": wanted.subscription_id, "event_types": ()}
        own |= {} if wanted.subscription_id else described
        own |= {"bridge_topic_prefix": _prefix(application_id), "bridge_key": ()}
        own |= {"stop_at_stream_end": False}  # the application would still have work to do
        return SourceBridge(
            [source.event_type for source in group if source._feeds_table],
            {source.event_type: source._classes for source in group},
            topics={source.event_type: source.in_kafka(application_id) for source in group},
            key={source.event_type: source.key for source in group if source.key is not None},
            settings=BridgeSettings.of(self._values(kafka) | own),
            token_provider=self.token_provider,
            dead_letter_sink=self.dead_letter_sink,
            name=",".join(source.event_type for source in group),
        )

    def _subscription(self, kafka: KafkaSettings) -> StreamSettings:
        given = {"subscription_id": self.subscription_id, "event_types": ()}
        return StreamSettings.of(self._values(kafka) | (given if self.subscription_id else {}))

    def _only_event_type(self) -> str:
        from nakadipy.subscription.subscriber import setting_values

        try:
            (name,) = StreamSettings.of(setting_values(self.settings)).event_types
        except (ValueError, SettingsError):
            raise TopologyError('name the event type, as in NakadiSource("orders")') from None
        return name


@dataclass(frozen=True)
class NakadiSink(_Connected, SinkEndpoint):
    """A Nakadi event type as a topology's output, for `to`.

    The records go to a Kafka topic of the application's. Once they are committed, a reverse bridge
    that the application runs publishes them, at least once. A value must be written as a JSON
    object, or it is an error of the step.

    Attributes:
        event_type: The event type's name.
        settings: Settings for the reverse bridge. What they leave out comes from the variables.
        token_provider: Where its bearer token comes from.
        dead_letter_sink: Gets the records that Nakadi rejects, under `ON_ERROR=dead_letter`.

    Raises:
        TopologyError: The name is not valid.

    Example:
        from nakadipy.bridge import NakadiSink
        from nakadipy.streams import StreamsBuilder

        builder = StreamsBuilder()
        builder.stream("shipments").to(NakadiSink("shop.shipments"))
    """

    event_type: str

    def __post_init__(self) -> None:
        checked_name(self.event_type, "an event type")

    @property
    def topic(self) -> str:
        """What the topology, the test driver and `--local` call it: the event type's name."""
        return self.event_type

    def in_kafka(self, application_id: str) -> str:
        """The Kafka topic that stands for it in this application."""
        return f"{application_id}-to-nakadi-{self.event_type}"

    def value_writer(
        self, serde: "Serde", service: "Service | None"
    ) -> Callable[[Any], bytes | None]:
        """A function that writes a value as `Publisher` would, and refuses what is no event."""
        from nakadipy.bridge.to_nakadi.values import event_writer

        bridge = cast("ResultsBridge | None", service)
        return event_writer(
            serde, self.event_type, lambda: bridge is not None and bridge.takes_avro
        )

    @classmethod
    def services(
        cls, endpoints: Sequence[Self], application_id: str, kafka: KafkaSettings
    ) -> list["Service"]:
        """A reverse bridge for each sink."""
        from nakadipy.bridge.to_nakadi.bridge import ResultsBridge

        return [
            ResultsBridge(
                topics={sink.event_type: sink.in_kafka(application_id)},
                group=sink.in_kafka(application_id),
                settings=BridgeSettings.of(sink._values(kafka)),
                token_provider=sink.token_provider,
                dead_letter_sink=sink.dead_letter_sink,
                name=sink.event_type,
            )
            for sink in endpoints
        ]


def _prefix(application_id: str) -> str:
    return f"{application_id}-from-nakadi-"
