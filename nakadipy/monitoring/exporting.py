"""Puts services on ports and in Prometheus registries.

Services in one process can share a port or a registry. It is opened for the first of them, and
closed after the last.
"""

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
    """Serve the client's metrics at the address and in the registry, where those are given.

    Closing the result takes the client off again.

    Raises:
        SettingsError: The port cannot be opened, or another client there has the same name.
    """
    with ExitStack() as shown:
        for target in (address, registry):
            if target is not None:
                _join(target, client)
                shown.callback(_leave, target, client)
        return shown.pop_all()


def _join(target: tuple[str, int] | CollectorRegistry, client: Monitored) -> None:
    with _lock:
        if target in _open:
            _open[target][0].add(client)
            return
        collector = Collector()
        collector.add(client)
        if isinstance(target, tuple):
            _open[target] = collector, MonitoringServer(*target, collector).close
        else:
            target.register(collector)
            _open[target] = collector, functools.partial(target.unregister, collector)


def _leave(target: object, client: Monitored) -> None:
    with _lock:
        if target in _open:
            collector, close = _open[target]
            collector.remove(client)
            if not collector.clients():
                del _open[target]
                close()
