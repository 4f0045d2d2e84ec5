"""Settings, in groups: given in code, else by `NAKADION_*` variables, else by `.env`."""

from nakadipy.settings.base import SettingsGroup
from nakadipy.settings.bridge import BridgeSettings
from nakadipy.settings.client import Settings
from nakadipy.settings.connector import ConnectorSettings
from nakadipy.settings.kafka import KafkaSettings, StreamsAppSettings
from nakadipy.settings.subscription import StreamSettings
from nakadipy.settings.worker import WorkerSettings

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
