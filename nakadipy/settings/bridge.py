"""The settings of the bridges."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from nakadipy.errors import SettingsError
from nakadipy.settings.client import HttpClientSettings, Settings
from nakadipy.settings.fields import comma_separated
from nakadipy.settings.kafka import KafkaSettings

_TopicPair = Annotated[str, Field(pattern=r"^[\w.-]+=[A-Za-z0-9._-]{1,249}$")]
_KeyField = Annotated[str, Field(pattern=r"^([\w.-]+=)?[^=.]+(\.[^=.]+)*$")]


class BridgeSettings(KafkaSettings, Settings):
    """Every setting of a bridge, in either direction."""

    bridge_topics: Annotated[tuple[_TopicPair, ...], BeforeValidator(comma_separated)] = Field(
        default=(), description="pairs such as EVENT_TYPE=TOPIC, separated by commas"
    )
    bridge_topic_prefix: str = Field(
        default="", pattern=r"^[A-Za-z0-9._-]*$", description="the start of a topic's name"
    )
    bridge_key: Annotated[tuple[_KeyField, ...], BeforeValidator(comma_separated)] = Field(
        default=(),
        description="field paths such as customer.id or EVENT_TYPE=customer.id, "
        "separated by commas",
    )

    def _derived_window(self) -> int:
        # A transaction takes half of it, and the other half arrives meanwhile.
        return max(40_000, 20 * (self.batch_limit or 1))

    @property
    def commits_in_background(self) -> bool:
        return False

    def topic_of(self, event_type: str) -> str:
        return self.mapped_topics.get(event_type, self.bridge_topic_prefix + event_type)

    @property
    def mapped_topics(self) -> dict[str, str]:
        return dict(pair.split("=") for pair in self.bridge_topics)


class ForwardSettings(BridgeSettings, HttpClientSettings):
    """Those of a bridge that reads a subscription, and so must name one."""


def event_types_by_topic(settings: BridgeSettings) -> dict[str, str]:
    """What a reverse bridge is to publish."""
    names = settings.mapped_topics or settings.event_types
    by_topic = {settings.topic_of(name): name for name in names}
    if not names:
        raise SettingsError(
            ["name what to publish: --topic EVENT_TYPE=TOPIC, or NAKADION_BRIDGE_TOPICS"]
        )
    if len(by_topic) < max(len(names), len(settings.bridge_topics)):
        raise SettingsError(["a reverse bridge takes each topic, and each event type, only once"])
    return by_topic
