"""The settings of the bridges."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, Field

from nakadipy.errors import SettingsError
from nakadipy.settings.client import HttpClientSettings, Settings
from nakadipy.settings.fields import Texts, comma_separated, described
from nakadipy.settings.kafka import KafkaSettings
from nakadipy.support.field_types import Takes

_TopicPair = Annotated[str, Field(pattern=r"^[\w.-]+=[A-Za-z0-9._-]{1,249}$")]
_KeyField = Annotated[str, Field(pattern=r"^([\w.-]+=)?[^=.]+(\.[^=.]+)*$")]


class BridgeSettings(KafkaSettings, Settings):
    """Every setting of a bridge, in either direction: `Settings`, `KafkaSettings` and its own.

    By default a bridge's uncommitted limit is 20 batches, and at least 40,000 events.
    It takes its values and raises `SettingsError` as `nakadipy.Settings` does.
    """

    bridge_topics: Takes[
        Annotated[tuple[_TopicPair, ...], BeforeValidator(comma_separated)], Texts
    ] = described((), "pairs such as EVENT_TYPE=TOPIC, separated by commas")
    """The topic of each event type, as `EVENT_TYPE=TOPIC`. None by default."""
    bridge_topic_prefix: str = Field(
        default="", pattern=r"^[A-Za-z0-9._-]*$", description="the start of a topic's name"
    )
    """The text before an event type's name that makes the name of its topic. Empty by default.

    It applies to the event types that `bridge_topics` leaves out.
    """
    bridge_key: Takes[Annotated[tuple[_KeyField, ...], BeforeValidator(comma_separated)], Texts] = (
        described(
            (),
            "field paths such as customer.id or EVENT_TYPE=customer.id, separated by commas",
        )
    )
    """The fields that make a record's key, each for all event types or as `EVENT_TYPE=FIELD`.

    By default the key is made of the event type's partition key fields, or else its compaction key.
    If it has neither, records have no key.
    """

    def _rate_limit(self) -> None:
        return None

    def _cautions(self) -> Iterator[str]:
        yield from super()._cautions()
        if self.max_events_per_sec:
            yield "NAKADION_MAX_EVENTS_PER_SEC limits handlers, and does not apply to a bridge"

    def _derived_uncommitted_limit(self) -> int:
        # One transaction takes half of the limit, and the other half arrives while it commits.
        return max(40_000, 20 * (self.batch_limit or 1))

    @property
    def commits_in_background(self) -> bool:
        """Always false, because `commit_strategy` does not apply to a bridge."""
        return False

    def topic_of(self, event_type: str) -> str:
        """The name of an event type's topic."""
        return self.mapped_topics.get(event_type, self.bridge_topic_prefix + event_type)

    @property
    def mapped_topics(self) -> dict[str, str]:
        """`bridge_topics` as a dict from event type to topic."""
        return dict(pair.split("=") for pair in self.bridge_topics)


class ForwardSettings(BridgeSettings, HttpClientSettings):
    """The settings of a bridge to Kafka, which reads a subscription and so must name one."""


def event_types_by_topic(settings: BridgeSettings) -> dict[str, str]:
    """The event type to which a reverse bridge publishes each topic.

    Raises:
        SettingsError: The settings name no topic, or name a topic or an event type twice.
    """
    names = settings.mapped_topics or settings.event_types
    by_topic = {settings.topic_of(name): name for name in names}
    if not names:
        raise SettingsError(
            ["name what to publish: --topic EVENT_TYPE=TOPIC, or NAKADION_BRIDGE_TOPICS"]
        )
    if len(by_topic) < max(len(names), len(settings.bridge_topics)):
        raise SettingsError(["a reverse bridge takes each topic, and each event type, only once"])
    return by_topic
