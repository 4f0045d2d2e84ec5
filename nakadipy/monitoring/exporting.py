"""The ports and registries on which clients show. Each is open while it has a client."""

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack

from prometheus_client import CollectorRegistry

from nakadipy.monitoring.collector import Collector, Monitored
from nakadipy.monitoring.server import MonitoringServer

_lock = threading.Lock()
_open: dict[object, tuple[Collector, Callable[[], object]]] = {}


def show(
    client: Monitored, address: tuple[str, int] | None, registry: CollectorRegistry | None
) -> ExitStack:
    """Closing the result takes the client off again."""
    with ExitStack() as shown:
        for outlet in (address, registry):
            if outlet is not None:
                _join(outlet, client)
                shown.callback(_leave, outlet, client)
        return shown.pop_all()


def _join(outlet: tuple[str, int] | CollectorRegistry, client: Monitored) -> None:
    with _lock:
        if outlet in _open:
            _open[outlet][0].add(client)
            return
        collector = Collector()
        collector.add(client)
        if isinstance(outlet, tuple):
            _open[outlet] = collector, MonitoringServer(*outlet, collector).close
        else:
            outlet.register(collector)
            _open[outlet] = collector, functools.partial(outlet.unregister, collector)


def _leave(outlet: object, client: Monitored) -> None:
    with _lock:
        if outlet in _open:
            collector, close = _open[outlet]
            collector.remove(client)
            if not collector.clients():
                del _open[outlet]
                close()
