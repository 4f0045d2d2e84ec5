"""The sequential worker: one handler, called on the thread that reads the stream."""

import functools
from collections.abc import Callable

from nakadipy.connector.stream.decoding import DecodeLine
from nakadipy.errors import UnparsableBatchError
from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.runner import Runner
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession


class SequentialWorker:
    """A dispatcher that runs each batch before the next line is read."""

    _handler: StartedHandler
    decode_line: DecodeLine | None = None
    threads = 1
    may_buffer = False  # it matters only with several threads

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def thread_of(self, key: PartitionKey) -> int:
        return 0

    def start(self) -> Callable[[], None] | None:
        self._handler = handler = self._runner.start_handler()
        self.decode_line = handler.decode_line
        return functools.partial(handler.hook, "on_tick") if handler.defines("on_tick") else None

    def dispatch(self, job: Job) -> None:
        self._runner.run(job, self._handler)

    def unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        self._runner.run_unparsable(error, session)

    def inspect(self, session: StreamSession) -> None:
        """Only the handler can hold it up, and the watchdog sees that for itself."""

    def stream_ended(self, session: StreamSession) -> None:
        self._handler.hook("on_stream_end")

    def close(self) -> None:
        self._handler.hook("on_stop")
