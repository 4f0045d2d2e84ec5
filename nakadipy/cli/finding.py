"""Finds the subscription that a command is about, and never creates it."""

from collections.abc import Iterator
from contextlib import contextmanager

from nakadipy.connector import HttpConnector
from nakadipy.errors import NakadiError, SettingsError
from nakadipy.settings import ConnectorSettings

NO_SUBSCRIPTION = (
    "no subscription: give --subscription, or set NAKADION_SUBSCRIPTION_ID, or both "
    "NAKADION_OWNING_APPLICATION and NAKADION_EVENT_TYPES"
)


@contextmanager
def connected(given: str | None) -> Iterator[tuple[HttpConnector, str]]:
    settings = ConnectorSettings() if given is None else ConnectorSettings(subscription_id=given)
    with HttpConnector(settings) as connector:
        if (found := find_subscription(connector)) is None:
            raise NakadiError(
                f"there is no subscription of {description(settings)}. Correct the settings, "
                "or create it: nakadipy subscriptions create"
            )
        yield connector, found


def find_subscription(connector: HttpConnector) -> str | None:
    settings = connector.settings
    if settings.subscription_id is not None:
        return str(settings.subscription_id)
    if not (settings.owning_application and settings.event_types):
        raise SettingsError([NO_SUBSCRIPTION])
    candidates = connector.subscriptions.list(
        owning_application=settings.owning_application, event_types=settings.event_types
    )
    wanted = (set(settings.event_types), settings.consumer_group or "default")
    matches = (
        item for item in candidates if (set(item.event_types), item.consumer_group) == wanted
    )
    return next((item.id for item in matches), None)


def description(settings: ConnectorSettings) -> str:
    return (
        f"{settings.owning_application} to {', '.join(settings.event_types)} "
        f"in the group {settings.consumer_group or 'default'}"
    )
