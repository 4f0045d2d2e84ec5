"""Settings, in groups. A value given in code wins over a `NAKADION_*` variable, then `.env`.

`sources` has pydantic-settings find the variables, and `env_text` reads those of an env file.
`base` has `SettingsGroup`, which validates them and reports every fault in one error, and `fields`
has the types that groups share. The other modules hold the groups: `subscription`, `connector`,
`worker` and `monitoring`, which `client` combines; `kafka`, for a stream application; and `bridge`.

Every group is loaded here, so that a variable of any group is known to be a setting and draws no
warning. A stream application must not load Nakadi's model, so no group imports it at the top.
"""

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
