"""Decides whether a request goes to its host, or to the sandbox of a test or a local run."""

from nakadipy.errors import SettingsError
from nakadipy.support import sandbox


class Diversion:
    """Redirects one connector's requests while a sandbox is open.

    Args:
        host: The host that the connector was given.
        may_be_own_server: Whether that is a loopback address that no variable names. One that a
            variable names may well be a tunnel to production.
    """

    def __init__(self, host: str, *, may_be_own_server: bool) -> None:
        self._host = host
        self._may_be_own_server = may_be_own_server
        self._was_diverted = False

    def target(self, action: str) -> str | None:
        """Return the URL that takes the host's place, or None if the request may go to the host.

        Raises:
            SettingsError: The request can go to neither.
        """
        current = sandbox.current()
        if current is None:
            # A retry, or a thread that outlives its test, would carry test events to production.
            if self._was_diverted:
                raise SettingsError(
                    [
                        f"cannot {action}: this connector was used with an embedded broker that "
                        "has closed. Use the pytest fixture `nakadi`, or create a new connector"
                    ]
                )
            return None
        if sandbox.is_broker(self._host):
            return None
        if self._may_be_own_server and current.spares_own_servers:
            return None
        if current.url is None and self._host in sandbox.running_brokers:
            return None  # a test has paired a driver with a plain `LocalNakadi`
        self._was_diverted = True
        if current.url is None:
            raise SettingsError(
                [
                    f"cannot {action}: a test driver or a local run sends nothing to "
                    f"{self._host}, and no embedded broker is open. In a test, add the pytest "
                    "fixture `nakadi`, which then gets the request"
                ]
            )
        return current.url
