"""The bridge's process. It keeps a report on itself in a file, as a stream instance does."""

from dev.soak.streams.instance import start_reporting
from nakadipy.bridge import Bridge


def _report(bridge: Bridge) -> dict[str, object]:
    return {
        "state": "running" if bridge.is_running else "created",
        "ended_streams": sum(bridge.metrics().disconnects.values()),
        "detail": bridge.health().detail,
    }


if __name__ == "__main__":
    running = Bridge(key="key")
    start_reporting(lambda: _report(running))
    running.run()
