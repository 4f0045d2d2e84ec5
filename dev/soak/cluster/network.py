"""Hosts in network namespaces of their own, whose packets to each other can be made to vanish."""

import ctypes
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from dev.kafka_broker import Host

_SUBNET = "192.0.2"  # reserved for examples, and these namespaces have no way out in any case
_NOBODYS_MAC = "02:00:00:00:00:01"
_CLONE_NEWNET = 0x40000000


def is_available() -> bool:
    """Whether this process can make such a network, which takes root, `ip`, `ss` and `nsenter`."""
    if not all(map(shutil.which, ("ip", "ss", "nsenter"))):
        return False
    try:
        with Network(1):
            return True
    except (OSError, subprocess.CalledProcessError):
        return False


class Network:
    """Hosts on one switch, which exist within a `with` block. The machine's network is untouched.

    Attributes:
        hub: The host that holds the switch. `on_hub` moves the caller there.
        hosts: The others.
    """

    def __init__(self, size: int) -> None:
        self.hosts: list[Host] = []
        self._size = size
        self._descriptors = ExitStack()

    @contextmanager
    def on_hub(self) -> Iterator[None]:
        """Move this thread to the hub. The threads and processes that it starts begin there too."""
        with Path("/proc/thread-self/ns/net").open("rb") as home:
            _move_to(self._hub_descriptor)
            try:
                yield
            finally:
                _move_to(home.fileno())

    @contextmanager
    def cut(self, host: Host, others: Iterable[Host]) -> Iterator[None]:
        """Lose all packets between a host and the others, in both directions.

        Each side is given a wrong hardware address for the other. Unlike a link that is down or a
        blackhole route, that gives the sender no error.
        """
        with ExitStack() as stack:
            for other in others:
                for here, there in ((host, other), (other, host)):
                    _ip(here, f"neigh replace {there.ip} dev lan lladdr {_NOBODYS_MAC}")
                    stack.callback(_ip, here, f"neigh del {there.ip} dev lan")
            yield

    def reset_connections(self, host: Host) -> None:
        """Break the TCP connections of a host, except those to the hub."""
        assert host in self.hosts
        command = ["ss", "--kill", "--tcp", "state", "established", "not", "dst", self.hub.ip]
        subprocess.run([*host.prefix, *command], check=True, capture_output=True)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._hub_descriptor = _new_namespace(stack)
            self.hub = Host(f"{_SUBNET}.254", _prefix(self._hub_descriptor))
            _ip(self.hub, "link add name lan type bridge")
            _bring_up(self.hub)
            for number in range(1, self._size + 1):
                host = Host(f"{_SUBNET}.{number}", _prefix(descriptor := _new_namespace(stack)))
                _ip(
                    self.hub,
                    f"link add name port{number} type veth peer name lan netns {_path(descriptor)}",
                    f"link set port{number} master lan up",
                )
                _bring_up(host)
                self.hosts.append(host)
            self._descriptors = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._descriptors.close()


def _new_namespace(stack: ExitStack) -> int:
    """Make a namespace, and return a descriptor of it, which `stack` closes.

    Its name is deleted at once. So it goes with its last process, even if this one gets SIGKILL.
    """
    name = f"nakadipy-soak-{uuid.uuid4().hex}"
    subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
    try:
        descriptor = os.open(f"/var/run/netns/{name}", os.O_RDONLY)
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)
    stack.callback(os.close, descriptor)
    return descriptor


def _path(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _prefix(descriptor: int) -> tuple[str, ...]:
    return "nsenter", f"--net={_path(descriptor)}"


def _bring_up(host: Host) -> None:
    _ip(host, "link set lo up", f"address add {host.ip}/24 dev lan", "link set lan up")


def _ip(host: Host, *commands: str) -> None:
    assert host.prefix, "the machine's own network must not be changed"
    command = [*host.prefix, "ip", "-batch", "-"]
    subprocess.run(command, input="\n".join(commands), text=True, check=True)


def _move_to(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
