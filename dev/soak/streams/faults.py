"""The faults. Each leaves three or four instances alive, and the broker up."""

import random
import shutil
import signal
from collections.abc import Mapping, Sequence

from dev.kafka_broker import Broker
from dev.soak.streams.fleet import SESSION_SECS, TRANSACTION_SECS, Fleet, Instance

KINDS = ("kill", "pause", "lost_folder", "join", "leave", "broker_restart")
_WEIGHTS = dict(zip(KINDS, (6, 4, 3, 3, 3, 1), strict=True))


def schedule(
    count: int, seed: int, kinds: Sequence[str] = KINDS, weights: Mapping[str, int] = _WEIGHTS
) -> list[str]:
    """Each kind comes once before any comes twice."""
    rng = random.Random(seed)
    faults = rng.sample(kinds, len(kinds))
    deck = [kind for kind in kinds for _ in range(weights[kind])]
    while len(faults) < count:
        faults += rng.sample(deck, len(deck))
    return faults[:count]


class Faults:
    """Injects the streams soak's faults. Each kind is a method that returns a line for the log."""

    def __init__(self, fleet: Fleet, broker: Broker, rng: random.Random) -> None:
        self._fleet = fleet
        self._broker = broker
        self._rng = rng

    def kill(self) -> str:
        self._fleet.kill(victim := self._victim())
        return f"{victim.name}, now {self._fleet.start(victim.state_dir).name}"

    def lost_folder(self) -> str:
        self._fleet.kill(victim := self._victim())
        shutil.rmtree(victim.state_dir, ignore_errors=True)  # it may not have made it yet
        return f"{victim.name}, now {self._fleet.start(victim.state_dir).name}"

    def pause(self) -> str:
        """Some wake with their transaction still open, and only the group can fence those."""
        victim = self._victim()
        seconds = self._rng.uniform(SESSION_SECS + 0.5, TRANSACTION_SECS + 1)
        victim.process.send_signal(signal.SIGSTOP)
        self._fleet.watch(seconds)
        victim.process.send_signal(signal.SIGCONT)
        return f"{victim.name} for {seconds:.1f} s"

    def join(self) -> str:
        left = f", after {self.leave()} left" if len(self._fleet.running) > 3 else ""
        return self._fleet.start().name + left

    def leave(self) -> str:
        self._fleet.stop(victim := self._victim())
        if len(self._fleet.running) >= 3:
            return victim.name
        return f"{victim.name}, now {self._fleet.start(victim.state_dir).name}"

    def broker_restart(self) -> str:
        self._broker.kill()
        self._broker.start()
        return "by SIGKILL"

    def _victim(self) -> Instance:
        return self._rng.choice(self._fleet.running)
