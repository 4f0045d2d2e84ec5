"""A simulated client whose handler takes one event at a time, and has keys."""

from collections import Counter, defaultdict

from nakadipy import AfterBatchAction, EventHandler, Reject, Retry
from tests.simulation.consumer import Consumer

EVENT_KEYS = 3
SEEN = Counter()  # of all runs, to show that they have met what they are to test
# What the answers that are meant for a batch handler come to here. All others are a success.
FAILURES = {
    "raise": ValueError,
    AfterBatchAction.CONTINUE_NO_CHECKPOINT: Retry,
    AfterBatchAction.RECONNECT: lambda: Retry(after=70),
    AfterBatchAction.ABORT: Reject,
}


class ObedientWithKeys(EventHandler):
    def __init__(self, consumer):
        self.consumer = consumer
        self.is_waiting = False
        self.answer = self.stream_id = None
        consumer.handlers.append(self)

    def key(self, event):
        return event["n"] % EVENT_KEYS

    def handle(self, event, info):
        consumer, position = self.consumer, event["n"]
        self.stream_id = stream_id = consumer.stream_of_the_new_run() or self.stream_id
        key = (info.event_type, info.partition)
        consumer.event_begins(key, position, stream_id, info.attempt)
        if self.key(event) == consumer.failing_key:
            answer = AfterBatchAction.CONTINUE_NO_CHECKPOINT
        else:
            self.is_waiting = True
            consumer.scheduler.block(lambda: self.answer is not None)
            answer, self.answer, self.is_waiting = self.answer, None, False
        consumer.running.discard((key, self.key(event)))
        if answer in FAILURES:
            consumer.last_failures[key, position] = error = FAILURES[answer]()
            raise error
        consumer.cluster.made_safe(key, [position], stream_id)
        consumer.event_is_done(key, position, consumer.final_attempt(stream_id, info.attempt))


class KeyedConsumer(Consumer):
    """It notes a violation whenever a key's events overlap, or one overtakes another."""

    handler_class = ObedientWithKeys

    def __init__(self, *arguments):
        self.failing_key = None
        self.last_failures = {}
        self._known_calls = set()
        self._done = defaultdict(dict)  # each position's attempt, until the event is begun anew
        self._done_on = {}
        super().__init__(*arguments)

    def stream_of_the_new_run(self):
        """An event handler is not told its stream, so this looks at the client's own record."""
        running = {call for call in self.client._context.calls.running() if call.batch}
        new, self._known_calls = running - self._known_calls, running
        return new and self.cluster.sent_on[new.pop().batch.cursor_token]

    def event_begins(self, key, position, stream_id, attempt):
        if self.is_killed:
            return
        violations, lane = self.cluster.violations, (key, position % EVENT_KEYS)
        before, done = position - EVENT_KEYS, self._done[key]
        began_after = max(
            [at for at in self.resumed_after[stream_id, key] if at < position], default=-1
        )
        if lane in self.running:
            violations.append(f"two calls at once for {lane}")
        if before > began_after and before not in done:
            violations.append(f"event {position} of {key} has overtaken its key's {before}")
        if attempt > 1 and done.get(position) == attempt - 1:
            violations.append(f"event {position} of {key} is retried after its success")
        if self.is_paused:
            violations.append(f"a call for {key} began during a pause")
        SEEN["overlap"] += any(other == key for other, _ in self.running)
        SEEN["retry"] += attempt > 1
        SEEN["spared"] += before > began_after and self._done_on[key, before] != stream_id
        self._done_on[key, position] = stream_id
        done.pop(position, None)
        self.running.add(lane)

    def final_attempt(self, stream_id, attempt):
        """The number of a successful attempt, or None if a further attempt may follow it.

        Once another consumer has been seen, the client repeats finished events. It goes on counting
        the attempts of one whose call was still running when the next stream came.
        """
        sessions = self.client._context.sessions
        is_outdated = stream_id not in {session.stream_id for session in sessions.current}
        return None if is_outdated and sessions.others_seen_at >= 0 else attempt

    def event_is_done(self, key, position, attempt):
        self._done[key][position] = attempt

    def _dead_letter(self, letters):
        super()._dead_letter(letters)
        for letter in letters:
            key, position = (
                (letter.cursor.event_type, letter.cursor.partition),
                int(letter.raw[5:-1]),
            )
            if isinstance(self.last_failures[key, position], Retry):
                self.cluster.violations.append(f"event {position} of {key} asked for a retry")
            self.event_is_done(key, position, None)
