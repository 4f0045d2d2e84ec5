"""Puts services on ports and in Prometheus registries.

Services in one process can share a port or a registry. It is opened for the first of them, and
closed after the last.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack

from prometheus_client import CollectorRegistry

from nakadipy.monitoring.collector import Collector, Monitored
from nakadipy.monitoring.server import MonitoringServer

_lock = threading.Lock()
_open: dict[object, tuple[Collector, Callable[[], object]]] = {}
_servers: weakref.WeakSet[MonitoringServer] = weakref.WeakSet()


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
            server = MonitoringServer(*target, collector)
            _servers.add(server)
            _open[target] = collector, server.close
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


def _leave_ports_to_the_parent() -> None:
    """A forked child's copy of a listening socket would keep the port taken after the parent."""
    global _lock
    _lock = threading.Lock()
    for target in [target for target in _open if isinstance(target, tuple)]:
        del _open[target]
    for server in list(_servers):
        server.socket.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_ports_to_the_parent)
