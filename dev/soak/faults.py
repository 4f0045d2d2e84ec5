"""The faults of a run, and their seeded order."""

import random
import sched
import secrets
from collections.abc import Callable
from pathlib import Path

from dev.soak.consumers import GUEST, STEADY, Consumer, Consumers
from dev.soak.records import SLOW_CALL_FILE, SLOW_SPELL_FILE
from nakadipy.local import LocalNakadi

COMMIT_TIMEOUT_SECS = 2
TOKEN_FILE = "token"

_SERVER_ERRORS = (500, 502, 503, 504)

KINDS: dict[str, Callable[["Injector", random.Random], bool]] = {}
"""Each returns False, having done nothing, if there is nothing to strike at the moment."""


def schedule(count: int, seed: int) -> list[str]:
    """No kind comes again before all have had their turn."""
    chance = random.Random(seed)
    kinds: list[str] = []
    while len(kinds) < count:
        kinds += chance.sample(list(KINDS), len(KINDS))
    return kinds[:count]


def _fault(method):
    return KINDS.setdefault(method.__name__, method)


class Injector:
    """Injects the consumer soak's faults, with one method for each kind."""

    def __init__(self, nakadi: LocalNakadi, consumers: Consumers, folder: Path) -> None:
        self.follow_ups = sched.scheduler()
        self._nakadi = nakadi
        self._faults = nakadi.faults
        self._consumers = consumers
        self._folder = folder
        self._replace_token()
        self._deliver_token()

    @_fault
    def kill(self, chance: random.Random) -> bool:
        return self._replace_consumer(Consumer.kill, chance)

    @_fault
    def leave(self, chance: random.Random) -> bool:
        return self._replace_consumer(Consumer.stop, chance)

    @_fault
    def join(self, chance: random.Random) -> bool:
        if any(consumer.role == GUEST for consumer in self._consumers.running):
            return False
        self._later(chance.uniform(3, 5), self._consumers.start(GUEST).stop)
        return True

    @_fault
    def short_pause(self, chance: random.Random) -> bool:
        return self._pause(_within_timeout(chance), chance)

    @_fault
    def long_pause(self, chance: random.Random) -> bool:
        return self._pause(_beyond_timeout(chance), chance)

    @_fault
    def slow_call(self, chance: random.Random) -> bool:
        """Only a call that outlives its stream could overlap with its own redelivery."""
        self._write(SLOW_CALL_FILE, str(_beyond_timeout(chance)))
        return True

    @_fault
    def cut(self, chance: random.Random) -> bool:
        return self._faults.cut_streams() > 0

    @_fault
    def stall(self, chance: random.Random) -> bool:
        return self._faults.stall_streams() > 0

    @_fault
    def brief_stall(self, chance: random.Random) -> bool:
        if struck := self._faults.stall_streams() > 0:
            self._later(_within_timeout(chance), self._faults.resume_streams)
        return struck

    @_fault
    def failed_commits(self, chance: random.Random) -> bool:
        self._faults.fail_commits(chance.choice(_SERVER_ERRORS), chance.randint(1, 12))
        return True

    @_fault
    def failed_but_stored_commits(self, chance: random.Random) -> bool:
        self._faults.fail_commits(chance.choice(_SERVER_ERRORS), chance.randint(1, 6), stored=True)
        return True

    @_fault
    def late_commit(self, chance: random.Random) -> bool:
        self._faults.delay_commits(chance.uniform(0.2, 1.5) * COMMIT_TIMEOUT_SECS, times=1)
        return True

    @_fault
    def failed_connects(self, chance: random.Random) -> bool:
        self._faults.fail_connects(chance.choice(_SERVER_ERRORS), chance.randint(1, 5))
        return self.cut(chance)  # or nobody would connect

    @_fault
    def token_rotation(self, chance: random.Random) -> bool:
        """The file lags behind the broker, so that there are 401s to get over."""
        self._replace_token()
        self._later(chance.uniform(0.1, 0.6), self._deliver_token)
        return True

    @_fault
    def missed_commit(self, chance: random.Random) -> bool:
        self._faults.miss_commits(chance.randint(1, 2))
        return True

    @_fault
    def reset_connections(self, chance: random.Random) -> bool:
        return self._faults.reset_connections() > 0

    @_fault
    def slow_spell(self, chance: random.Random) -> bool:
        """The backlog that builds up makes the concurrent consumers open extra streams."""
        self._write(SLOW_SPELL_FILE, "")
        self._later(chance.uniform(4, 6), (self._folder / SLOW_SPELL_FILE).unlink, True)
        return True

    @_fault
    def rebalance(self, chance: random.Random) -> bool:
        self._faults.rebalance()
        return True

    def _replace_consumer(self, end: Callable[[Consumer], None], chance: random.Random) -> bool:
        if victim := self._choose(chance, spare=(STEADY, GUEST)):
            end(victim)
            self._later(chance.uniform(0, 1.5), self._consumers.start, victim.role)
        return victim is not None

    def _pause(self, seconds: float, chance: random.Random) -> bool:
        if victim := self._choose(chance, spare=(GUEST,)):
            victim.pause()
            self._later(seconds, victim.resume)
        return victim is not None

    def _choose(self, chance: random.Random, spare: tuple[str, ...]) -> Consumer | None:
        running = sorted(self._consumers.running, key=lambda consumer: consumer.role)
        candidates = [each for each in running if each.undisturbed and each.role not in spare]
        return chance.choice(candidates) if candidates else None

    def _replace_token(self) -> None:
        self._token = secrets.token_hex()
        self._nakadi.accept_tokens(self._token)

    def _deliver_token(self) -> None:
        self._write(TOKEN_FILE, self._token)

    def _write(self, name: str, text: str) -> None:
        draft = self._folder / f"{name}.draft"
        draft.write_text(text)
        draft.replace(self._folder / name)

    def _later(self, seconds: float, action: Callable[..., object], *arguments: object) -> None:
        self.follow_ups.enter(seconds, 0, action, arguments)


def _within_timeout(chance: random.Random) -> float:
    return chance.uniform(0.1, 0.5) * COMMIT_TIMEOUT_SECS


def _beyond_timeout(chance: random.Random) -> float:
    return chance.uniform(1.2, 1.8) * COMMIT_TIMEOUT_SECS
