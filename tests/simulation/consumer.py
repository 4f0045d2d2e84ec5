"""A real `NakadiClient` with all its threads, whose handlers do what the test answers."""

from collections import defaultdict

from nakadipy import AfterBatchAction, Handler, NakadiClient, NakadiError
from tests.simulation.network import Connector

THREADS = 3


class Obedient(Handler):
    """Buffers what it holds back, as the manual says to, and does what the test answers."""

    def __init__(self, consumer):
        self.consumer = consumer
        self.cluster = consumer.cluster
        self.is_waiting = False
        self.answer = None
        self.next_tick = None
        self.held = []
        self._lost = []
        consumer.handlers.append(self)

    def handle(self, events, info):
        key = (info.cursor.event_type, info.cursor.partition)
        positions = [event["n"] for event in events]
        self.consumer.call_begins(key, positions, info)
        self.is_waiting = True
        self.consumer.scheduler.block(lambda: self.answer is not None)
        answer, self.answer, self.is_waiting = self.answer, None, False
        self.consumer.running.remove(key)
        if answer == "raise":
            if len(positions) == 1 and self.consumer.client.settings.on_error == "dead_letter":
                self.consumer.finished[info.stream_id, key].update(positions)
            raise ValueError
        if answer in (AfterBatchAction.RECONNECT, AfterBatchAction.ABORT):
            self._lost.append((key, positions, info))
            return answer
        self.consumer.finished[info.stream_id, key].update(positions)
        self.held.append((key, positions, info))
        if answer == "checkpoint":
            self._flush()
            return AfterBatchAction.CONTINUE_NO_CHECKPOINT
        if answer is not AfterBatchAction.CONTINUE_NO_CHECKPOINT:
            self._store([entry for entry in self.held if entry[0] == key])
        return answer

    def on_tick(self):
        tick, self.next_tick = self.next_tick, None
        if tick == "flush":
            self._flush()
        elif tick == "fail":  # as a flush does that empties its buffer before the write fails
            self._lost, self.held = self.held, []
            raise ValueError

    def on_stream_end(self):
        """It also tries to commit what it never stored, which the client must refuse."""
        lost, self._lost, self.held = self._lost, [], []
        for _, _, info in lost:
            info.checkpoint()

    def on_stop(self):
        self._flush()

    def _flush(self):
        for _, _, info in self._store(self.held)[::-1]:
            info.checkpoint()

    def _store(self, entries):
        self.held = [entry for entry in self.held if entry not in entries]
        for key, positions, info in entries:
            self.cluster.made_safe(key, positions, info.stream_id)
        return entries


class Consumer:
    """One process. It notes a violation whenever a call of its handlers is out of order."""

    handler_class = Obedient

    def __init__(self, cluster, scheduler, settings):
        self.cluster = cluster
        self.scheduler = scheduler
        self.connector = Connector(self)
        self.handlers = []
        self.is_killed = self.is_paused = False
        self.reset_lines_read = 0
        self.running = set()
        self.finished = defaultdict(set)
        self.resumed_after = defaultdict(set)
        self._newest_begun = {}
        self.client = NakadiClient(
            handler_factory=lambda: self.handler_class(self),
            settings=settings,
            connector=self.connector,
            dead_letter_sink=self._dead_letter if settings.on_error == "dead_letter" else None,
        )
        scheduler.process = self
        self.client.start()

    def run(self):
        self.scheduler.run(self)

    def answer(self, thread, answer):
        """Lets the thread's running call return, if it has one."""
        handler = self.handlers[thread % len(self.handlers)] if self.handlers else None
        if handler and handler.is_waiting:
            handler.answer = answer
            self.run()

    def pause(self):
        """A call that was about to begin may still do so."""
        self.client.pause()
        self.run()
        self.is_paused = True

    def resume(self):
        self.is_paused = False
        self.client.resume()

    def kill(self):
        """No further request gets out."""
        self.is_killed = True
        self.connector.cut()
        self.run()

    def stop(self):
        """A stop ends the client within a minute, however its requests fare."""
        self.scheduler.process = self  # a stop can start a timer
        self.client.stop()
        for _ in range(60):
            self.run()
            for thread in range(THREADS):
                self.answer(thread, AfterBatchAction.CONTINUE)
            if not self.client.is_running:
                break
            self.cluster.advance(1)
        else:
            raise AssertionError("the consumer does not stop")
        assert isinstance(self.client._error, NakadiError | None), self.client._error
        self.kill()

    def call_begins(self, key, positions, info):
        if self.is_killed:
            return
        stream_id, line_number = info.stream_id, self.cluster.line_numbers[info.cursor.cursor_token]
        before = positions[0] - 1
        if key in self.running:
            self.cluster.violations.append(f"two calls at once for {key}")
        if line_number < self._newest_begun.get(key, 0):
            self.cluster.violations.append(f"an old batch of {key} follows a newer one")
        if not self._follows_on(key, before, stream_id):
            self.cluster.violations.append(f"event {positions[0]} of {key} is out of order")
        if self.is_paused:
            self.cluster.violations.append(f"a call for {key} began during a pause")
        self.running.add(key)
        self._newest_begun[key] = line_number

    def _follows_on(self, key, position, stream_id):
        return (
            position in self.finished[stream_id, key]
            or position in self.resumed_after[stream_id, key]
            or position <= self.cluster.highest_stored[stream_id, key]
        )

    def _dead_letter(self, letters):
        for letter in letters:
            key = (letter.cursor.event_type, letter.cursor.partition)
            position = int(letter.raw[5:-1])
            self.cluster.made_safe(
                key, [position], self.cluster.sent_on[letter.cursor.cursor_token]
            )
