"""What lies between a simulated client and the cluster: requests that take time, and streams."""

from collections import deque
from dataclasses import asdict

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
        self._consumer = consumer
        self._cluster = consumer.cluster
        self._scheduler = consumer.scheduler

    def read(self, subscription_id, parameters):
        opened = []

        def open_stream():
            asked = {name: value for name, value in asdict(parameters).items() if value}
            asked["partitions"] = [
                {"event_type": name, "partition": part} for name, part in parameters.partitions
            ]
            if not parameters.stream_keep_alive_limit:  # then the keep-alives do not matter
                asked["batch_flush_timeout"] = 0
            if not parameters.stream_limit:
                asked["batch_limit"] = self._scheduler.random.choice([1, 2, 3])
            opened.append(Connection(self._consumer, self._cluster.open(self._consumer, **asked)))
            return opened[0]

        try:
            return self._exchange("read", open_stream, TIMEOUT_SECS)
        except BaseException:
            for connection in opened:
                connection.cut()
            raise

    def checkpoint(self, *arguments):
        request = lambda: self._cluster.checkpoint(*arguments)  # noqa: E731
        return self._exchange("checkpoint", request, TIMEOUT_SECS / 2)

    def get_cursors(self, subscription_id):
        return self._exchange("get_cursors", self._cluster.get_cursors, RETRIED_TIMEOUT_SECS)

    def stream_info(self, subscription_id):
        return self._exchange("stream_info", self._cluster.stream_info, RETRIED_TIMEOUT_SECS)

    @property
    def connections(self):
        return [each for each in self._cluster.connections if each.consumer is self._consumer]

    def cut(self):
        for connection in self.connections:
            connection.cut()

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
        self.consumer = consumer
        self.stalled_until = 0
        self._cluster = consumer.cluster
        self._stream = stream
        self._lines = deque()
        self._is_broken = False
        self._cluster.connections.append(self)
        self.fill()

    def fill(self):
        for key, slot in self._cluster.subscription.slots.items():
            if slot.owner == self.stream_id:
                self.consumer.resumed_after[slot.owner, key].add(slot.committed)
        counts_keep_alives = self._stream.options.keep_alive_limit
        for line in self._stream.take_lines(self._cluster.now).splitlines(keepends=True):
            if b'"events"' in line or b'"info"' in line or counts_keep_alives:
                self._cluster.written(parse_line(line).cursor, self.stream_id)
                self._lines.append(line)

    def __iter__(self):
        while True:
            self.consumer.scheduler.block(lambda: self._is_broken or self._has_news)
            if self._is_broken:
                raise ConnectionFailedError("the connection broke")
            if not self._lines:
                return
            batch = parse_line(line := self._lines.popleft())
            self.consumer.reset_lines_read += closing_reason(batch.note) == "cursors_reset"
            yield line

    def interrupt(self):
        self._is_broken = True

    def close(self):
        """The client hangs up, which Nakadi learns only by writing."""
        self._is_broken = True
        if self in self._cluster.connections:
            self._cluster.connections.remove(self)
            self._stream.lose_client(reset=self.consumer.scheduler.random.random() < 0.5)

    def cut(self):
        """The network breaks, and Nakadi's next write is the only one to fail."""
        self.close()
        self._stream.close_gracefully()

    @property
    def _has_news(self):
        is_over = self._stream.state is ServedStreamState.CLOSED
        return self._cluster.now >= self.stalled_until and (self._lines or is_over)
