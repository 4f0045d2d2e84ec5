"""No event is lost, and a partition's batches, or a key's events, come singly and in order."""

import functools
import random

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from nakadipy import AfterBatchAction, Settings
from tests.simulation.cluster import KEYS, Cluster
from tests.simulation.consumer import THREADS, Consumer
from tests.simulation.keyed_consumer import EVENT_KEYS, SEEN, KeyedConsumer
from tests.simulation.threads import Scheduler

pytestmark = pytest.mark.slow

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT
RECONNECT = AfterBatchAction.RECONNECT

keys = st.sampled_from(KEYS)
whose = st.sampled_from([0, 0, 0, 1])
threads = st.integers(0, THREADS - 1)
answers = st.sampled_from(
    [CONTINUE, HOLD, "raise", "checkpoint", RECONNECT, CONTINUE, HOLD, "raise", *AfterBatchAction]
)


@functools.cache
def settings(on_error, commit_strategy, is_concurrent, limit, max_streams):
    return Settings(
        nakadi_host="http://127.0.0.1",
        subscription_id="00000000-0000-4000-8000-000000000000",
        max_uncommitted_events=limit,
        max_streams=max_streams,
        worker_buffer_size=3,
        handler_max_attempts=1,
        max_failures_in_a_row=3,
        max_backoff_secs=1,
        on_error=on_error,
        commit_strategy=commit_strategy,
        use_concurrent_worker=is_concurrent,
        max_workers=THREADS,
    )


class TwoConsumers(RuleBasedStateMachine):
    """A consumer moves only in the rules that run it. In between, it is as good as suspended."""

    consumer_class = Consumer
    consumers = ()
    moments_with_several_streams = 0

    @initialize(
        on_error=st.sampled_from(["dead_letter", "retry", "stop"]),
        strategy=st.sampled_from(["background", "each_batch"]),
        is_concurrent=st.sampled_from([True, True, False]),
        limit=st.sampled_from([8, None]),
        max_streams=st.sampled_from([THREADS, THREADS, None, 1]),
        seed=st.integers(0, 2**32),
    )
    def begin(self, on_error, strategy, is_concurrent, limit, max_streams, seed):
        self.cluster = Cluster()
        for key in KEYS:
            self.cluster.publish(key, 6)
        self.scheduler = Scheduler(lambda: self.cluster.now, random.Random(seed))
        chosen = settings(on_error, strategy, is_concurrent, limit, max_streams)
        self.new_consumer = functools.partial(
            self.consumer_class, self.cluster, self.scheduler, chosen
        )
        self.patches = self.scheduler.take_over_the_client()
        self.consumers = [self.new_consumer(), self.new_consumer()]
        self.run_for_a_moment(0)

    @rule(key=keys, count=st.integers(1, 4))
    def publish(self, key, count):
        self.cluster.publish(key, count)

    @rule(who=whose)
    def run_for_a_moment(self, who):
        if not self.consumers[who].client.is_running:
            self.restart(who, killed=False)
        for seconds in (0, 0.5, 0.5):
            self.cluster.advance(seconds)
            self.consumers[who].run()

    @rule(who=whose, thread=threads, replies=st.lists(answers, min_size=1, max_size=4))
    def handler_returns(self, who, thread, replies):
        for reply in replies:
            self.consumers[who].answer(thread, reply)

    @rule(who=whose, seed=st.integers(0, 2**32))
    def busy_spell(self, who, seed):
        """Many calls in an even mix. Hypothesis's own draws lean towards repeating themselves."""
        choose = random.Random(seed).choice
        for _ in range(12):
            self.publish(choose(KEYS), 1)
            self.run_for_a_moment(who)
            if choose(range(8)) == 0:
                reset = (choose(KEYS), choose(range(-1, 6)), choose([True, False]))
                self.handlers_outlast_the_timeout(who, choose([None, reset]))
            reply = choose([CONTINUE, HOLD, "raise", "checkpoint"] * 4 + [RECONNECT])
            self.handler_returns(who, choose(range(THREADS)), [reply])

    @rule(who=whose, seed=st.integers(0, 2**32))
    def backlog_for_a_slow_handler(self, who, seed):
        """It makes the consumer open extra streams, and later on give them back."""
        choose, consumer = random.Random(seed).choice, self.consumers[who]
        for key in KEYS:
            self.publish(key, 15)
        replies = choose([[CONTINUE], [CONTINUE] * 5 + [HOLD, HOLD, "checkpoint"]])
        for _ in range(choose([4, 12])):
            self.run_for_a_moment(who)
            for thread in range(THREADS):
                self.handler_returns(who, thread, [choose(replies)])
            TwoConsumers.moments_with_several_streams += len(consumer.connector.connections) > 1

    @rule(who=whose, which=st.integers(0, 2), seconds=st.sampled_from([None, 3, 70]))
    def one_connection_fails(self, who, which, seconds):
        """It breaks, or it stalls and then delivers what was written long ago."""
        if connections := self.consumers[who].connector.connections:
            connection = connections[which % len(connections)]
            if seconds is None:
                connection.cut()
            else:
                connection.stalled_until = self.cluster.now + seconds

    @rule(who=whose, seconds=st.sampled_from([2, 50, 130]))
    def pause(self, who, seconds):
        consumer = self.consumers[who]
        consumer.pause()
        for _ in range(10):
            self.handler_returns(who, 0, [CONTINUE])
            self.cluster.advance(seconds / 10)
            consumer.run()
        consumer.resume()

    @rule(who=whose, tick=st.sampled_from(["flush", "flush", "fail"]))
    def tick(self, who, tick):
        for handler in self.consumers[who].handlers:
            handler.next_tick = tick
        self.run_for_a_moment(who)

    @rule(seconds=st.sampled_from([1, 30, 61]), suspended=st.booleans())
    def time_passes(self, seconds, suspended):
        for _ in range(4):
            self.cluster.advance(seconds / 4)
            if not suspended:
                self.scheduler.run(*self.consumers)

    @rule(who=whose, reset=st.none() | st.tuples(keys, st.integers(-1, 5), st.booleans()))
    def handlers_outlast_the_timeout(self, who, reset):
        """The steps that the other rules would seldom put together."""
        if reset and reset[2]:
            self.cluster.reset(*reset[:2])
        for seconds in (25, 2, 14, 20):
            self.cluster.advance(seconds)
            self.consumers[who].run()
        if reset and not reset[2]:
            self.cluster.reset(*reset[:2])
        for thread in range(THREADS):
            self.handler_returns(who, thread, [CONTINUE])

    @rule(key=keys, position=st.integers(-1, 5))
    def reset(self, key, position):
        self.cluster.reset(key, position)

    @rule()
    def rebalance(self):
        self.cluster.subscription.force_hand_over(self.cluster.now)
        self.cluster.advance()

    @rule(
        fault=st.sampled_from(["before storing", "after storing", "missed"]),
        times=st.sampled_from([1, 70]),
    )
    def commits_fail(self, fault, times):
        self.cluster.commit_faults = [fault] * times

    @rule(who=whose, delays=st.sampled_from([[0], [0, 0.4], [0, 0, 0.4, 3, 20]]))
    def requests_take_time(self, who, delays):
        self.consumers[who].connector.delays = delays

    @rule(who=whose, request=st.sampled_from([None, "checkpoint", "get_cursors", "stream_info"]))
    def one_kind_of_request_hangs(self, who, request):
        self.consumers[who].connector.unanswered = {request}

    @rule(who=whose)
    def cut(self, who):
        self.consumers[who].connector.cut()

    @rule(who=whose, killed=st.booleans())
    def restart(self, who, killed):
        old = self.consumers[who]
        old.kill() if killed else old.stop()
        self.consumers[who] = self.new_consumer()

    @invariant()
    def promises_hold(self):
        assert self.cluster.violations == []

    def teardown(self):
        try:
            if self.consumers and not self.cluster.violations:
                self.drain_with_a_slow_handler()
        finally:
            for consumer in self.consumers:
                consumer.kill()
            if self.consumers:
                self.patches.close()

    def drain_with_a_slow_handler(self):
        """Wherever the run has left things, they come to an end once the faults stop.

        The statistics may hang: no commit depends on them.
        """
        self.cluster.commit_faults = []
        self.restart(1, killed=True)
        connector = self.consumers[0].connector
        connector.delays = [0]
        connector.unanswered = {self.scheduler.random.choice([None, "stream_info"])}
        for _ in range(300):
            self.run_for_a_moment(0)
            # A long backlog would take too long at one batch for each commit timeout.
            for _ in range(self.cluster.subscription.lag() // 20):
                self.run_for_a_moment(0)
                for thread in range(THREADS):
                    self.handler_returns(0, thread, [CONTINUE] * 4)
            self.handlers_outlast_the_timeout(0, reset=None)
            self.promises_hold()
            if not (self.cluster.subscription.lag() or self.cluster.subscription.resetting):
                return
        raise AssertionError("the consumer is stuck")


class TwoConsumersWithKeys(TwoConsumers):
    consumer_class = KeyedConsumer

    @rule(who=whose, seed=st.integers(0, 2**32))
    def one_key_is_retried_past_the_timeout(self, who, seed):
        choose, consumer = random.Random(seed).choice, self.consumers[who]
        consumer.failing_key = choose(range(EVENT_KEYS))
        for key in KEYS:
            self.publish(key, 4)
        for _ in range(30):
            self.cluster.advance(choose([0, 1, 9]))
            consumer.run()
            self.handler_returns(who, choose(range(THREADS)), [CONTINUE] * 2)
        consumer.failing_key = None


def simulate(machine, examples):
    # Shrinking a run takes minutes. Turn it on to study a failure.
    runs = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=40,
        phases=[hypothesis.Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(machine, settings=runs)


@pytest.mark.timeout(600)
def test_the_promises_hold(thorough):
    simulate(TwoConsumers, examples := 100 if thorough else 40)
    assert TwoConsumers.moments_with_several_streams > 0.3 * examples


@pytest.mark.timeout(600)
def test_the_promises_hold_for_each_key(thorough):
    simulate(TwoConsumersWithKeys, examples := 60 if thorough else 25)
    assert min(SEEN[what] for what in ("overlap", "retry", "spared")) > examples / 6
