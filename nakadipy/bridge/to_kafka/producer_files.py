"""The open files that a bridge's producers need, of which exactly once has one per partition."""

from nakadipy.service import open_files
from nakadipy.service.logs import get_logger

_FILES_PER_CONNECTION = 3  # the socket, and a pipe that wakes its thread
_OTHER_CONNECTIONS = 2  # for the bootstrap, and to the transaction coordinator


class ProducerFiles:
    """Ends a bridge before its producers run out of files, which librdkafka would retry for ever.

    Other bridges may take a share of the partitions. So the start only warns if not all of them
    would fit, and the bridge is refused when it gets the first that does not.
    """

    def __init__(self) -> None:
        self._others: int | None = None
        self._per_producer = 0
        self._most_producers = 0

    def plan(self, most_producers: int, brokers: int) -> None:
        """Take the sizes of the subscription and the cluster, before a stream is opened."""
        is_first = self._others is None
        if is_first:
            self._others = open_files.in_use()
        self._per_producer = _FILES_PER_CONNECTION * (brokers + _OTHER_CONNECTIONS)
        self._most_producers = most_producers
        if (problem := open_files.shortage(*self._need_of(most_producers))) and is_first:
            get_logger().warning("this bridge cannot take all partitions", reason=problem)

    def make_room(self, producers: int) -> None:
        """Raise `SettingsError`, with the number for all partitions, unless this many fit."""
        if open_files.shortage(*self._need_of(producers)):
            open_files.require(*self._need_of(max(producers, self._most_producers)))

    def _need_of(self, producers: int) -> tuple[int, str]:
        files = (self._others or 0) + producers * self._per_producer
        return files, f"the bridge's {producers:,} producers"
