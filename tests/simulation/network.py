"""What lies between a simulated client and the cluster: requests that take time, and streams."""

from collections import deque

from nakadipy import ConnectionFailedError
from nakadipy.connector.stream.batches import parse_line
from nakadipy.connector.stream.notes import closing_reason
from nakadipy.local.subscriptions.streams import ServedStreamState
from nakadipy.service import deadlines

TIMEOUT_SECS = 10
RETRIED_TIMEOUT_SECS = 6 * TIMEOUT_SECS


class Connector:
    """Each request waits on its way there and on its way back, while other threads move.

    `delays` are the seconds that such a wait is drawn from. The methods named in `unanswered` hang.
    """

    def __init__(self, consumer):
        self.delays = [0]
        self.unanswered = set()
        self.connection = None
        self._consumer = consumer
        self._cluster = consumer.cluster
        self._scheduler = consumer.scheduler

    def read(self, subscription_id, parameters):
        def open_stream():
            limit = self._scheduler.random.choice([1, 2, 3])
            stream = self._cluster.open(
                self._consumer, batch_limit=limit, max_uncommitted_events=8, batch_flush_timeout=0
            )
            self.connection = Connection(self._consumer, stream)
            return self.connection

        try:
            return self._exchange("read", open_stream, TIMEOUT_SECS)
        except BaseException:
            self.cut()
            raise

    def checkpoint(self, *arguments):
        request = lambda: self._cluster.checkpoint(*arguments)  # noqa: E731
        return self._exchange("checkpoint", request, TIMEOUT_SECS / 2)

    def get_cursors(self, subscription_id):
        return self._exchange("get_cursors", self._cluster.get_cursors, RETRIED_TIMEOUT_SECS)

    def stream_info(self, subscription_id):
        return self._exchange("stream_info", self._cluster.stream_info, RETRIED_TIMEOUT_SECS)

    def cut(self):
        if self.connection is not None:
            self.connection.close()

    def _exchange(self, name, request, timeout):
        deadline = self._cluster.now + min(timeout, deadlines.secs_left())
        self._travel(timeout + 1 if name in self.unanswered else None, deadline)
        try:
            return request()
        finally:
            self._travel(None, deadline)

    def _travel(self, delay, deadline):
        arrival = self._cluster.now + (delay or self._scheduler.random.choice(self.delays))
        self._scheduler.sleep(0)
        while (left := min(arrival, deadline) - self._cluster.now) > 0:
            self._scheduler.sleep(min(left, deadlines.POLL_SECS))
            deadlines.raise_if_stopped()
        if arrival > deadline:
            raise ConnectionFailedError("no answer in time")


class Connection:
    """A stream's socket. What Nakadi writes waits in it until the client reads it."""

    def __init__(self, consumer, stream):
        self.stream_id = stream.id
        self._consumer = consumer
        self._cluster = consumer.cluster
        self._stream = stream
        self._lines = deque()
        self._is_broken = False
        consumer.streams_by_age.append(stream.id)
        self._cluster.connections.append(self)
        self.fill()

    def fill(self):
        for key, slot in self._cluster.subscription.slots.items():
            if slot.owner == self.stream_id:
                self._consumer.resumed_after[slot.owner, key].add(slot.committed)
        for line in self._stream.take_lines(self._cluster.now).splitlines(keepends=True):
            if b'"events"' in line or b'"info"' in line:  # keep-alives would only cost time
                self._lines.append(line)

    def __iter__(self):
        while True:
            self._consumer.scheduler.block(lambda: self._is_broken or self._lines or self._is_over)
            if self._is_broken:
                raise ConnectionFailedError("the connection broke")
            if not self._lines:
                return
            batch = parse_line(line := self._lines.popleft())
            self._cluster.delivered(batch.cursor, self.stream_id)
            self._consumer.reset_lines_read += closing_reason(batch.note) == "cursors_reset"
            yield line

    def interrupt(self):
        self._is_broken = True

    def close(self):
        self._is_broken = True
        if self in self._cluster.connections:
            self._cluster.connections.remove(self)
            self._stream.close_gracefully()

    @property
    def _is_over(self):
        return self._stream.state is ServedStreamState.CLOSED
