"""The arguments that the bridges of both directions take."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from nakadipy.connector import HttpConnector
from nakadipy.connector.auth.tokens import TokenProvider
from nakadipy.errors import SettingsError
from nakadipy.settings import ConnectorSettings


def topic_pairs(topics: Mapping[str, str] | None) -> dict[str, Any]:
    """The `topics` argument as a value of the setting `bridge_topics`."""
    if topics is None:
        return {}
    if not isinstance(topics, Mapping):
        raise SettingsError(["topics must be a dict, from event type to topic"])
    return {"bridge_topics": tuple(f"{name}={topic}" for name, topic in topics.items())}


def connect(
    settings: ConnectorSettings,
    given: HttpConnector | None,
    token_provider: TokenProvider | None,
    cleanup: ExitStack,
) -> HttpConnector:
    """The connector that was given, or a new one, which `cleanup` will close."""
    if given is None:
        return cleanup.enter_context(HttpConnector(settings, token_provider))
    if not isinstance(given, HttpConnector):
        raise SettingsError(["a bridge needs an HttpConnector, because it asks for event types"])
    if token_provider is not None:
        raise SettingsError(["give the token_provider to your connector, not to the bridge"])
    return given
