"""The open files that a bridge's producers need, of which exactly once has one per partition."""

from nakadipy.errors import SettingsError
from nakadipy.service import open_files

_FILES_PER_CONNECTION = 3  # the socket, and a pipe that wakes its thread
_OTHER_CONNECTIONS = 2  # for the bootstrap, and to the transaction coordinator


class ProducerFiles:
    """Ends a bridge before its producers run out of files, which librdkafka would retry for ever.

    It needs room for all partitions that it may read, even if other bridges share them now, because
    Nakadi gives it theirs whenever they stop.
    """

    def __init__(self) -> None:
        self._others: int | None = None
        self._per_producer = 0

    def plan(self, most_producers: int, brokers: int) -> None:
        """Take the cluster's size, and make room for all producers before a stream is opened."""
        if self._others is None:
            self._others = open_files.in_use()
        self._per_producer = _FILES_PER_CONNECTION * (brokers + _OTHER_CONNECTIONS)
        self.make_room(most_producers)

    def make_room(self, producers: int) -> None:
        """Raise `SettingsError`, with the number needed, unless this many fit."""
        files = (self._others or 0) + producers * self._per_producer
        if problem := open_files.shortage(files, f"the bridge's {producers:,} producers"):
            raise SettingsError([f"{problem}, each with its own NAKADION_PARTITIONS"])
