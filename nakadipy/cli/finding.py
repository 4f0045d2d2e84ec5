"""Finds the subscription that a command is about, and never creates it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nakadipy.errors import NakadiError, SettingsError

if TYPE_CHECKING:
    from nakadipy.connector import HttpConnector
    from nakadipy.settings import ConnectorSettings

NO_SUBSCRIPTION = (
    "no subscription: give --subscription, or set NAKADION_SUBSCRIPTION_ID, or both "
    "NAKADION_OWNING_APPLICATION and NAKADION_EVENT_TYPES"
)
_NOTE_FOR_STREAM_APPLICATION = (
    ". A stream application needs none of these to run, because it creates its own "
    "subscriptions. Find their ids for --subscription with: nakadipy subscriptions list"
)


def connect(subscription_id: str | None = None) -> "HttpConnector":
    """Make a connector from the settings, with `subscription_id` overriding the configured one."""
    from nakadipy.connector import HttpConnector
    from nakadipy.settings import ConnectorSettings

    if subscription_id is None:
        return HttpConnector(ConnectorSettings())
    return HttpConnector(ConnectorSettings(subscription_id=subscription_id))


@contextmanager
def connected(given: str | None) -> Iterator[tuple["HttpConnector", str]]:
    """Yield a connector, and the id of the subscription that is `given` or else configured."""
    with connect(given) as connector:
        found = find_subscription(connector)
        if found is None:
            raise NakadiError(
                f"there is no subscription of {description(connector.settings)}. "
                "Correct the settings, or create it: run the consumer, or "
                "nakadipy subscriptions create"
            )
        yield connector, found


def find_subscription(connector: "HttpConnector") -> str | None:
    """Return the id of the subscription that the settings name or describe, if there is one."""
    settings = connector.settings
    if settings.subscription_id is not None:
        return str(settings.subscription_id)
    if not names_subscription(settings):
        note = _NOTE_FOR_STREAM_APPLICATION if has_application_id() else ""
        raise SettingsError([NO_SUBSCRIPTION + note])
    candidates = connector.subscriptions.list(
        owning_application=settings.owning_application, event_types=settings.event_types
    )
    wanted = (set(settings.event_types), settings.consumer_group or "default")
    matches = (
        item for item in candidates if (set(item.event_types), item.consumer_group) == wanted
    )
    return next((item.id for item in matches), None)


def names_subscription(settings: "ConnectorSettings") -> bool:
    """Say whether the settings have a subscription's id, or all that is needed to look one up."""
    return bool(settings.subscription_id or (settings.owning_application and settings.event_types))


def has_application_id() -> bool:
    """Say whether `NAKADION_APPLICATION_ID` is set, which only a stream application reads."""
    from nakadipy.settings import StreamsAppSettings
    from nakadipy.settings.sources import Sources

    return "application_id" in Sources(StreamsAppSettings, {}).chosen_variables()


def description(settings: "ConnectorSettings") -> str:
    """Return the application, event types and consumer group of the settings, for a message."""
    return (
        f"{settings.owning_application} to {', '.join(settings.event_types)} "
        f"(consumer group: {settings.consumer_group or 'default'})"
    )
