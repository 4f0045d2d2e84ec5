"""Keeps the code of a test, or of a run over files, away from the real Nakadi.

A sandbox holds for the whole process, because a handler may publish from any thread. It works in
two ways, since neither is enough alone:

- It sets variables that name its embedded broker and hide the credentials. Settings that are made
  meanwhile get those, and so do child processes.
- The transport asks `current` before every request. That catches a connector which was made
  earlier, at the import of the handler's module say, or which was given its host in code.
"""

import os
import threading
from dataclasses import dataclass
from typing import Self

HIDDEN_SETTINGS = (
    "nakadi_base_url",
    "access_token_fixed",
    "access_token_path",
    "oauth_token_url",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_client_secret_path",
    "oauth_scopes",
    "oauth_form_fields",
    "client_cert_path",
    "client_key_path",
)

running_brokers: set[str] = set()
"""The addresses of the embedded brokers that run in this process."""

is_collecting_tests = False
"""Whether pytest is importing test modules, which is before any fixture can name a host."""

_lock = threading.Lock()
_open: tuple["Sandbox", ...] = ()
_outer_variables: dict[str, str | None] = {}


@dataclass(eq=False)
class Sandbox:
    """A stand-in for Nakadi, which gets the process's requests from `open` to `close`.

    Attributes:
        broker_url: The embedded broker's own address, to which requests pass as they are.
        url: Where all other requests go. Without one they are refused.
        spares_own_servers: Whether requests also pass to a loopback host that no variable names,
            which is taken for a server that the test has started.
    """

    broker_url: str | None = None
    url: str | None = None
    spares_own_servers: bool = True

    def open(self) -> None:
        global _open
        with _lock:
            _open += (self,)
            if self.url is not None:
                _set_variables()

    def close(self) -> None:
        global _open
        with _lock:
            _open = tuple(other for other in _open if other is not self)
            if self.url is not None:
                _set_variables()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def variables(self) -> dict[str, str]:
        """The environment variables that lead to this sandbox. An empty one hides that of .env."""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if direct != "*":
            direct = ",".join(dict.fromkeys(filter(None, [*direct.split(","), "127.0.0.1"])))
        hidden = {f"NAKADION_{name.upper()}": "" for name in HIDDEN_SETTINGS}
        return hidden | {"NAKADION_NAKADI_HOST": self.url or "", "no_proxy": direct}


def current() -> Sandbox | None:
    """The newest open sandbox. One that has a broker goes before one that has none."""
    sandboxes = _open
    if not sandboxes:
        return None
    return next((each for each in reversed(sandboxes) if each.url is not None), sandboxes[-1])


def is_broker(url: str) -> bool:
    """Whether this is the address of an open sandbox's embedded broker."""
    return any(sandbox.broker_url == url for sandbox in _open)


def _set_variables() -> None:
    """Make the environment lead to the current sandbox, or put it back as it was without one."""
    sandbox = current()
    if sandbox is not None and sandbox.url is not None:
        for name, value in sandbox.variables().items():
            _outer_variables.setdefault(name, os.environ.get(name))
            os.environ[name] = value
        return
    while _outer_variables:
        name, earlier = _outer_variables.popitem()
        if earlier is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = earlier
