"""The settings for metrics and health probes, which every kind of service has."""

from pydantic import Field

from nakadipy.settings.base import SettingsGroup
from nakadipy.settings.fields import Seconds


class MonitoringSettings(SettingsGroup):
    """The settings that say where metrics and probes are served, and when a probe fails."""

    metrics_port: int | None = Field(default=None, ge=0, le=65535, description="a port number")
    """The port for `/metrics`, `/health/live` and `/health/ready`.

    If it is 0 or unset, which is the default, nothing is served.
    """
    metrics_host: str = Field(
        default="0.0.0.0", min_length=1, description="an address to listen on"
    )
    """The address on which `metrics_port` listens.

    The default, `0.0.0.0`, is every IPv4 interface, as a cluster's probes need. `::` is IPv6.
    """
    max_handler_secs: Seconds = 600
    """The seconds that one call of your code may run before `/health/live` fails.

    The default is 600. The call itself is not interrupted.
    """
