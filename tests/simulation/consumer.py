"""The real session, queues and runner, with the test in place of their threads and sockets.

A handler call does run on a thread, but in lockstep: only one thread ever moves at a time.
"""

import queue
import threading
from collections import defaultdict, deque
from contextlib import suppress
from types import SimpleNamespace

import structlog

from nakadipy import AfterBatchAction, ConflictError, Handler, NakadiError, StreamGoneError
from nakadipy.connector.http.retries import RetryPolicy
from nakadipy.connector.stream.batches import parse_line
from nakadipy.connector.stream.notes import closing_reason
from nakadipy.dead_letters.policy import ErrorPolicy
from nakadipy.handlers.handler import handler_source
from nakadipy.handlers.queues import BatchQueues
from nakadipy.handlers.runner import Runner
from nakadipy.local.subscriptions.streams import ServedStreamState
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.waiting import StopToken
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.late_commits import LateCommits, read_stored_offsets
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.state import Ending

LANES = 2


class Lane(Handler):
    """Buffers what it holds back, as the manual says to, and does what the test answers."""

    def __init__(self, consumer):
        self.consumer = consumer
        self.cluster = consumer.cluster
        self.held = []
        self.thread = None
        self._answers = queue.SimpleQueue()
        self._paused = threading.Semaphore(0)
        self.started = None

    def begin(self, job):
        def run():
            with self.consumer.context.failing_on_error():
                self.consumer.runner.run(job, self.started)
            self.thread = None
            self._paused.release()

        self.thread = threading.Thread(target=run, name="nakadipy-simulated", daemon=True)
        self.thread.start()
        self._paused.acquire()

    def answer(self, answer):
        self._answers.put(answer)
        self._paused.acquire()

    def handle(self, events, info):
        key = (info.cursor.event_type, info.cursor.partition)
        positions = [event["n"] for event in events]
        self.consumer.call_begins(key, positions, info.stream_id)
        self._paused.release()
        answer = self._answers.get()
        self.consumer.running.remove(key)
        if answer == "raise":
            if len(positions) == 1 and self.consumer.context.settings.on_error == "dead_letter":
                self.consumer.finished[info.stream_id, key].update(positions)
            raise ValueError
        if answer in (AfterBatchAction.RECONNECT, AfterBatchAction.ABORT):
            return answer
        self.consumer.finished[info.stream_id, key].update(positions)
        self.held.append((key, positions, info))
        if answer == "checkpoint":
            self.on_tick()
            return AfterBatchAction.CONTINUE_NO_CHECKPOINT
        if answer is not AfterBatchAction.CONTINUE_NO_CHECKPOINT:
            self._store([entry for entry in self.held if entry[0] == key])
        return answer

    def on_tick(self):
        for _, _, info in self._store(self.held)[::-1]:
            info.checkpoint()

    def on_stream_end(self):
        self.held = []

    def _store(self, entries):
        self.held = [entry for entry in self.held if entry not in entries]
        for key, positions, info in entries:
            self.cluster.made_safe(key, positions, info.stream_id)
        return entries


class _Waits(StopToken):
    def __init__(self, cluster):
        super().__init__()
        self._cluster = cluster

    def wait(self, seconds):
        self._cluster.advance(1)  # not `seconds`, whose jitter no seed controls
        return self.requested


class Consumer:
    def __init__(self, cluster, settings):
        self.cluster = cluster
        self.context = context = ClientContext(
            settings, cluster, structlog.get_logger(), _Waits(cluster), clock=lambda: cluster.now
        )
        self.lanes = [Lane(self) for _ in range(LANES)]
        source = handler_source(None, iter(self.lanes).__next__)
        sink = SimpleNamespace(write=self._dead_letter)
        self.runner = Runner(
            context, source, EventLoop(), ErrorPolicy(context, sink), LateCommits(context)
        )
        for lane in self.lanes:
            lane.started = self.runner.start_handler()
        self.backlog = BatchQueues(LANES, 100, 10**6)
        self.session = None
        self.reset_lines_read = 0
        self.running = set()
        self.finished = defaultdict(set)
        self._streams_by_age = []
        self._newest_begun = {}
        self._resumed_after = defaultdict(set)
        self._tokens = {}
        self._stream = None
        self._socket = deque()

    def connect(self, batch_limit):
        with suppress(ConflictError):
            self._stream = stream = self.cluster.open(
                self, batch_limit=batch_limit, max_uncommitted_events=8, batch_flush_timeout=0
            )
            connection = SimpleNamespace(stream_id=stream.id, interrupt=lambda: None)
            patience = RetryPolicy(300, self.context.clock, proven=True)
            self.session = StreamSession(self.context, "s", connection, patience)
            self._streams_by_age.append(stream.id)

    def receive(self):
        """Nakadi writes what is due. It waits in the socket until it is read."""
        if self.session is not None:
            for key, slot in self.cluster.subscription.slots.items():
                if slot.owner == self._stream.id:
                    self._resumed_after[slot.owner, key].add(slot.committed)
            self._socket.extend(self._stream.take_lines(self.cluster.now).splitlines())

    def read(self):
        if (session := self.session) is None:
            return
        self.receive()
        while self._socket:
            batch = parse_line(self._socket.popleft())
            self.cluster.delivered(batch.cursor, session.stream_id)
            self._tokens[batch.cursor.cursor_token] = session.stream_id
            if batch.raw_events and session.ending is None:
                self.backlog.put(session.receive(batch))
            if reason := closing_reason(batch.note):
                self.reset_lines_read += reason == EndReason.CURSORS_RESET
                session.end(Ending(EndReason(reason)))
        if self._stream.state is ServedStreamState.CLOSED:
            session.end(Ending(EndReason.CLOSED_BY_SERVER))
        if session.ending is not None:
            self.hang_up()

    def hang_up(self):
        if (session := self.session) is None:
            return
        session.end(Ending(EndReason.CONNECTION_LOST))
        self._stream.close_gracefully()
        self._socket.clear()
        for _ in range(self.backlog.mark_end(session, LANES)):
            session.retain()
        self.flush()
        session.release()
        self.session = None

    def flush(self):
        if self.session is not None:
            with suppress(StreamGoneError):
                self.session.flush()

    def note_stored_cursors(self):
        if self.session is not None:
            read_stored_offsets(self.context, self.session)

    def begin_calls(self):
        for number, waiting in enumerate(self.backlog.queues):
            lane = self.lanes[number]
            while waiting and lane.thread is None:
                if isinstance(item := self.backlog.take(number), Job):
                    lane.begin(item)
                else:
                    lane.started.hook("on_stream_end")
                    item.release()

    def end(self, *, killed):
        """The process is over. One that was killed gets no further request out."""
        if killed:
            self.cluster.unreachable_for.update(self._streams_by_age)
        self.context.stop.request()
        for lane in self.lanes:
            while lane.thread is not None:
                lane.answer(AfterBatchAction.RECONNECT if killed else AfterBatchAction.CONTINUE)
        self.hang_up()
        assert isinstance(self.context.failure, NakadiError | None), self.context.failure

    def call_begins(self, key, positions, stream_id):
        age = self._streams_by_age.index(stream_id)
        before = positions[0] - 1
        if key in self.running:
            self.cluster.violations.append(f"two calls at once for {key}")
        if age < self._newest_begun.get(key, 0):
            self.cluster.violations.append(f"an old stream's batch of {key} follows a newer one's")
        if not self._follows_on(key, before, stream_id):
            self.cluster.violations.append(f"event {positions[0]} of {key} is out of order")
        self.running.add(key)
        self._newest_begun[key] = age

    def _follows_on(self, key, position, stream_id):
        return (
            position in self.finished[stream_id, key]
            or position in self._resumed_after[stream_id, key]
            or position <= self.cluster.highest_stored[stream_id, key]
        )

    def _dead_letter(self, letters):
        for letter in letters:
            key = (letter.cursor.event_type, letter.cursor.partition)
            position = int(letter.raw[5:-1])
            self.cluster.made_safe(key, [position], self._tokens[letter.cursor.cursor_token])
