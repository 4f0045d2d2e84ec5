"""Settings, in groups: given in code, else by `NAKADION_*` variables, else by `.env`."""

from nakadipy.settings.base import SettingsGroup
from nakadipy.settings.groups import ConnectorSettings, Settings, StreamSettings, WorkerSettings

__all__ = ["ConnectorSettings", "Settings", "SettingsGroup", "StreamSettings", "WorkerSettings"]
