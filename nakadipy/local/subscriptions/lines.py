"""The lines that both kinds of stream send."""

from nakadipy.local.json_text import UNREADABLE, dumps

BYTES_PER_TURN = 256 * 1024
"""A stream stops making lines at this many, so that they are sent and others get the lock."""


def batch_line(cursor: dict[str, str], events: list[bytes], note: str | None = None) -> bytes:
    """Return one line of a stream. Without events it is a keep-alive.

    The line breaks off before an unreadable event, and then has no line feed.
    """
    parts = [b'{"cursor":', dumps(cursor).encode()]
    if UNREADABLE in events:
        written = (event + b"," for event in events[: events.index(UNREADABLE)])
        return b"".join((*parts, b',"events":[', *written))
    if events:
        parts += [b',"events":[', b",".join(events), b"]"]
    if note is not None:
        parts += [b',"info":', dumps({"debug": note}).encode()]
    return b"".join((*parts, b"}\n"))
