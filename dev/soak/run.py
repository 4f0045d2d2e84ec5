"""One run: a round for each fault, in which its share of the events is published."""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from dev.soak import faults, records, resources
from dev.soak.consumers import GUEST, ROLES, STEADY, Consumers
from dev.soak.feed import BATCH_LIMIT, PARTITIONS, Feed
from nakadipy.local import LocalNakadi

_TICK_SECS = 0.02
_SAMPLE_SECS = 0.2
_TIMEOUT_SECS = 45
_BURST_SHARE = 0.4
_MIN_SAMPLES = 5


@dataclass(frozen=True)
class Plan:
    """The size and the seed of one consumer soak."""

    events: int = 5_000_000
    faults: int = 200
    round_secs: float = 1.4
    seed: int = 1
    keys: bool = False
    growth_mib: float = resources.ALLOWED_GROWTH.memory_mib


@dataclass
class Outcome:
    """What one consumer soak did, and the violations that it found."""

    events: int = 0
    seconds: float = 0
    standstill_secs: float = 0
    injected: Counter[str] = field(default_factory=Counter)
    exits: Counter[str] = field(default_factory=Counter)
    verdict: records.Verdict = field(default_factory=records.Verdict)
    trend: resources.Trend | None = None
    broker_peak_bytes: int = 0
    extra_streams: int = 0
    violations: list[str] = field(default_factory=list)


class _AbandonedError(Exception):
    """The run cannot reach its end."""


def soak(plan: Plan, folder: Path) -> Outcome:
    (folder / records.RECORDS_FILE).touch()
    with LocalNakadi() as nakadi:
        feed = Feed(nakadi, plan.events)
        settings = {
            "NAKADI_HOST": nakadi.url,
            "SUBSCRIPTION_ID": feed.subscription_id,
            "ACCESS_TOKEN_PATH": folder / faults.TOKEN_FILE,
            "BATCH_LIMIT": BATCH_LIMIT,
            "BATCH_FLUSH_TIMEOUT_SECS": 1,
            "COMMIT_TIMEOUT_SECS": faults.COMMIT_TIMEOUT_SECS,
            "MAX_SILENCE_SECS": 3,
            "MAX_BACKOFF_SECS": 1,
        }
        with closing(Consumers(folder, settings, feed.per_partition, keys=plan.keys)) as consumers:
            return _Run(plan, folder, nakadi, feed, consumers).to_the_end()


class _Run:
    def __init__(
        self, plan: Plan, folder: Path, nakadi: LocalNakadi, feed: Feed, consumers: Consumers
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._nakadi = nakadi
        self._feed = feed
        self._consumers = consumers
        self._injector = faults.Injector(nakadi, consumers, folder)
        self._outcome = Outcome(events=feed.total)
        self._samples: list[resources.Usage] = []
        self._started_at = self._sampled_at = time.monotonic()
        self._steady = consumers.start(STEADY)

    def to_the_end(self) -> Outcome:
        try:
            self._warm_up()
            for number, kind in enumerate(faults.schedule(self._plan.faults, self._plan.seed), 1):
                self._round(number, kind)
            self._drain()
        except _AbandonedError as error:
            self._outcome.violations.append(str(error))
            return self._judge(complete=False)
        return self._judge(complete=True)

    def _warm_up(self) -> None:
        """Alone, the steady consumer sees every partition, and so starts all of its threads."""
        self._publish(0.5)
        self._await("the first commits", lambda: self._feed.backlog == 0)
        for role in sorted(ROLES.keys() - {STEADY, GUEST}):
            self._consumers.start(role)
        running = self._consumers.running
        self._await("the consumers to start", lambda: all(each.has_started for each in running))
        self._publish(1)

    def _round(self, number: int, kind: str) -> None:
        """The fault comes just after a burst, so that it meets batches at every stage."""
        chance = random.Random(f"{self._plan.seed}-{number}")
        self._publish(number + _BURST_SHARE)
        time.sleep(chance.uniform(0, 0.05))
        self._strike(number, kind)
        began = time.monotonic()
        while (done := (time.monotonic() - began) / self._plan.round_secs) < 1:
            self._publish(number + _BURST_SHARE + done * (1 - _BURST_SHARE))
            self._tick()
        self._publish(number + 1)

    def _strike(self, number: int, kind: str) -> None:
        def struck() -> bool:
            # Seeded anew for each try, so that the number of tries makes no difference.
            chance = random.Random(f"{self._plan.seed}-{number}-{kind}")
            return faults.KINDS[kind](self._injector, chance)

        self._await(f"a chance for fault {number} ({kind})", struck)
        self._outcome.injected[kind] += 1
        with (self._folder / "faults.log").open("a") as fault_log:
            print(f"{time.time():.3f}", number, kind, file=fault_log)

    def _drain(self) -> None:
        follow_ups = self._injector.follow_ups
        self._await("the last commits", lambda: follow_ups.empty() and self._feed.backlog == 0)
        self._nakadi.faults.clear()
        for consumer in self._consumers.running:
            consumer.stop()
        self._await("the consumers to stop", lambda: not self._consumers.running)

    def _publish(self, rounds: float) -> None:
        share = rounds / (self._plan.faults + 1)
        self._await("the backlog to shrink", lambda: self._feed.publish_up_to(share))

    def _await(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECS
        while not condition():
            if time.monotonic() > deadline:
                raise _AbandonedError(
                    f"stuck: waited {_TIMEOUT_SECS} s for {what}, with {self._feed.committed} "
                    f"events committed and {self._feed.backlog} waiting"
                )
            self._tick()

    def _tick(self) -> None:
        time.sleep(_TICK_SECS)
        self._injector.follow_ups.run(blocking=False)
        self._consumers.watch()
        if self._consumers.violations:
            raise _AbandonedError("the run was cut short")
        if time.monotonic() >= self._sampled_at + _SAMPLE_SECS:
            self._sampled_at = time.monotonic()
            self._follow_commits(self._sampled_at)
            self._sample()

    def _follow_commits(self, now: float) -> None:
        """A later fault could free a stuck partition by chance, and so hide it."""
        self._feed.forget_committed(now)
        standstill = self._feed.standstill(now)
        self._outcome.standstill_secs = max(self._outcome.standstill_secs, standstill)
        if standstill > _TIMEOUT_SECS:
            raise _AbandonedError(f"stuck: a partition had no commit for {_TIMEOUT_SECS} s")

    def _sample(self) -> None:
        if self._steady.has_started and self._steady.asked_to_stop_at is None:
            with suppress(OSError, KeyError):  # it has just ended, which the next tick reports
                self._samples.append(resources.usage_of(self._steady.process.pid))

    def _judge(self, *, complete: bool) -> Outcome:
        outcome = self._outcome
        outcome.seconds = time.monotonic() - self._started_at
        outcome.exits = self._consumers.exits
        outcome.broker_peak_bytes = self._feed.peak_bytes
        self._consumers.close()
        outcome.extra_streams = self._consumers.count_extra_streams()
        written = records.read_records(self._folder / records.RECORDS_FILE)
        keys = records.KEYS_PER_PARTITION if self._plan.keys else 1
        outcome.verdict = records.check(
            written, PARTITIONS * keys, self._feed.per_partition // keys, complete=complete
        )
        outcome.violations += self._consumers.violations + outcome.verdict.violations
        if len(self._samples) >= _MIN_SAMPLES:
            outcome.trend = resources.trend(self._samples)
            outcome.violations += outcome.trend.violations(self._plan.growth_mib)
        return outcome
