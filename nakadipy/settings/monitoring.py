"""The settings for metrics and health probes, which every kind of service has."""

from pydantic import Field

from nakadipy.settings.base import SettingsGroup
from nakadipy.settings.fields import (
    Seconds,
)


class MonitoringSettings(SettingsGroup):
    """Where metrics and probes are served, and how long a call may take before it fails them."""

    metrics_port: int | None = Field(default=None, ge=0, le=65535, description="a port number")
    metrics_host: str = Field(
        default="0.0.0.0", min_length=1, description="an address to listen on"
    )
    max_handler_secs: Seconds = 600
