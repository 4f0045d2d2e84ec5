"""No event is lost, and a partition's batches are handled one at a time and in order."""

import functools
import random

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from nakadipy import AfterBatchAction, Settings
from tests.simulation.cluster import KEYS, Cluster
from tests.simulation.consumer import LANES, Consumer

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT
RECONNECT = AfterBatchAction.RECONNECT

keys = st.sampled_from(KEYS)
whose = st.sampled_from([0, 0, 0, 1])
lanes = st.integers(0, LANES - 1)
batch_limits = st.integers(1, 3)
answers = st.sampled_from(
    [CONTINUE, HOLD, "raise", "checkpoint", RECONNECT, CONTINUE, HOLD, "raise", *AfterBatchAction]
)


@functools.cache
def settings(on_error, commit_strategy):
    return Settings(
        nakadi_host="http://127.0.0.1",
        max_uncommitted_events=8,
        handler_max_attempts=1,
        max_failures_in_a_row=3,
        on_error=on_error,
        commit_strategy=commit_strategy,
    )


class TwoConsumers(RuleBasedStateMachine):
    consumers = ()

    @initialize(
        on_error=st.sampled_from(["dead_letter", "retry", "stop"]),
        strategy=st.sampled_from(["background", "each_batch"]),
        batch_limit=batch_limits,
    )
    def begin(self, on_error, strategy, batch_limit):
        self.cluster = Cluster()
        for key in KEYS:
            self.cluster.publish(key, 6)
        self.new_consumer = functools.partial(Consumer, self.cluster, settings(on_error, strategy))
        self.consumers = [self.new_consumer(), self.new_consumer()]
        self.run_until_it_waits(0, batch_limit)

    @rule(key=keys, count=st.integers(1, 4))
    def publish(self, key, count):
        self.cluster.publish(key, count)

    @rule(who=whose, batch_limit=batch_limits)
    def run_until_it_waits(self, who, batch_limit):
        if self.consumers[who].context.stop.requested:
            self.restart(who, killed=False)
        consumer = self.consumers[who]
        consumer.read()
        if consumer.session is None:
            consumer.connect(batch_limit)
            consumer.read()
        consumer.begin_calls()

    @rule(who=whose, lane=lanes, replies=st.lists(answers, min_size=1, max_size=4))
    def handler_returns(self, who, lane, replies):
        consumer = self.consumers[who]
        for reply in replies:
            if consumer.lanes[lane].thread is not None:
                consumer.lanes[lane].answer(reply)
                consumer.begin_calls()

    @rule(who=whose, seed=st.integers(0, 2**32))
    def busy_spell(self, who, seed):
        """Many calls in an even mix. Hypothesis's own draws lean towards repeating themselves."""
        choose = random.Random(seed).choice
        for _ in range(12):
            self.publish(choose(KEYS), 1)
            self.run_until_it_waits(who, choose([1, 2, 3]))
            if choose(range(8)) == 0:
                reset = (choose(KEYS), choose(range(-1, 6)), choose([True, False]))
                self.handlers_outlast_the_timeout(who, choose([None, reset]))
            reply = choose([CONTINUE, HOLD, "raise", "checkpoint"] * 4 + [RECONNECT])
            self.handler_returns(who, choose(range(LANES)), [reply])
            self.background_commit(who)

    @rule(who=whose, lane=lanes)
    def tick(self, who, lane):
        if (handler := self.consumers[who].lanes[lane]).thread is None:
            handler.started.hook("on_tick")

    @rule(who=whose)
    def background_commit(self, who):
        self.consumers[who].flush()

    @rule(seconds=st.sampled_from([1, 30, 61]), watchdogs_run=st.booleans())
    def time_passes(self, seconds, watchdogs_run):
        for consumer in self.consumers:
            consumer.receive()
            if watchdogs_run:
                consumer.note_stored_cursors()
        self.cluster.advance(seconds)

    @rule(who=whose, reset=st.none() | st.tuples(keys, st.integers(-1, 5), st.booleans()))
    def handlers_outlast_the_timeout(self, who, reset):
        """The steps that the other rules would seldom put together."""
        if reset and reset[2]:
            self.cluster.reset(*reset[:2])
        self.time_passes(61, watchdogs_run=True)
        if reset and not reset[2]:
            self.cluster.reset(*reset[:2])
        for lane in range(LANES):
            self.handler_returns(who, lane, [CONTINUE])

    @rule(key=keys, position=st.integers(-1, 5))
    def reset(self, key, position):
        self.cluster.reset(key, position)

    @rule()
    def rebalance(self):
        self.cluster.subscription.force_hand_over(self.cluster.now)
        self.cluster.advance()

    @rule(
        fault=st.sampled_from(["before storing", "after storing"]), times=st.sampled_from([1, 70])
    )
    def commits_fail(self, fault, times):
        self.cluster.commit_faults = [fault] * times

    @rule(who=whose)
    def cut(self, who):
        self.consumers[who].hang_up()

    @rule(who=whose, killed=st.booleans())
    def restart(self, who, killed):
        self.consumers[who].end(killed=killed)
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
                consumer.end(killed=True)

    def drain_with_a_slow_handler(self):
        """Wherever the run has left things, they come to an end once the faults stop."""
        self.cluster.commit_faults = []
        self.restart(1, killed=True)
        for _ in range(300):
            self.run_until_it_waits(0, batch_limit=3)
            self.handlers_outlast_the_timeout(0, reset=None)
            self.promises_hold()
            if not (self.cluster.subscription.lag() or self.cluster.subscription.resetting):
                return
        raise AssertionError("the consumer is stuck")


TestPromises = TwoConsumers.TestCase
# Shrinking a run takes minutes. Turn it on to study a failure.
TestPromises.settings = hypothesis.settings(
    max_examples=150,
    stateful_step_count=40,
    phases=[hypothesis.Phase.generate],
    report_multiple_bugs=False,
)
