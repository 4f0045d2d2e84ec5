"""The authorization that the settings give to what the connector creates."""

from collections.abc import Iterable

from nakadipy.errors import SettingsError
from nakadipy.resources import Authorization, Principal
from nakadipy.settings import ConnectorSettings


def for_subscription(settings: ConnectorSettings) -> Authorization | None:
    """The admins and readers of a new subscription, or None if the settings name none."""
    if not settings.authorization_admins:
        return None
    admins, readers = settings.authorization_admins, settings.authorization_readers
    return Authorization(_principals(admins), _principals(readers))


def for_event_type(settings: ConnectorSettings) -> Authorization | None:
    """The admins, readers and writers of a new event type, or None if the settings name none.

    Raises:
        SettingsError: They name no writers, without which Nakadi refuses the other two.
    """
    if (common := for_subscription(settings)) is None:
        return None
    if not settings.authorization_writers:
        raise SettingsError(
            ["an event type's authorization needs writers too; set NAKADION_AUTHORIZATION_WRITERS"]
        )
    return Authorization(common.admins, common.readers, _principals(settings.authorization_writers))


def _principals(pairs: Iterable[str]) -> tuple[Principal, ...]:
    return tuple(Principal(*pair.split(":", 1)) for pair in pairs)
