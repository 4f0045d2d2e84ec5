"""Settings, in groups: given in code, else by `NAKADION_*` variables, else by `.env`."""

from nakadipy.settings.base import SettingsGroup
from nakadipy.settings.bridge import BridgeSettings
from nakadipy.settings.groups import ConnectorSettings, Settings, StreamSettings, WorkerSettings
from nakadipy.settings.kafka import KafkaSettings, StreamsAppSettings

__all__ = [
    "BridgeSettings",
    "ConnectorSettings",
    "KafkaSettings",
    "Settings",
    "SettingsGroup",
    "StreamSettings",
    "StreamsAppSettings",
    "WorkerSettings",
]
