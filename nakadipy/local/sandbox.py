"""Makes an embedded broker the stand-in for Nakadi, for all code in the process."""

from nakadipy.local.http.routes import SANDBOX_PATH
from nakadipy.local.nakadi import LocalNakadi
from nakadipy.support.sandbox import Sandbox


def sandbox_of(nakadi: LocalNakadi, *, spares_own_servers: bool) -> Sandbox:
    """Return a sandbox, not yet open, that leads to this broker."""
    nakadi._broker.serves_sandbox = True
    return Sandbox(nakadi.url, nakadi.url + SANDBOX_PATH, spares_own_servers)
