"""Keeps transactions small after one was lost to a slow step, so that some work is committed."""

import math
import time

_LAST_RATION = 100_000


class SlowStart:
    """Rations the records of a transaction: first one, and twice as many after each commit.

    Take a service that allows 100 calls, and then asks for a wait that no transaction survives.
    Going back to the last commit would spend its next 100 calls on the same records, for ever. The
    same goes for a batch, or a queue of calls, that takes longer than a transaction may.

    Attributes:
        has_waited: Whether a step has waited since the last commit. The loop sets it.
    """

    def __init__(self) -> None:
        self.has_waited = False
        self._ration: int | None = None
        self._taken = 0

    @property
    def is_on(self) -> bool:
        return self._ration is not None

    def clock(self) -> float:
        """The clock that a task reads after each record. It is past any deadline at the last."""
        assert self._ration is not None
        self._taken += 1
        return math.inf if self._taken >= self._ration else time.monotonic()

    def note_commit(self) -> None:
        if self._ration is not None and self._taken:
            self._ration = self._ration * 2 if self._ration < _LAST_RATION else None
        self.has_waited, self._taken = False, 0

    def note_loss(self, *, has_deferred_work: bool) -> None:
        if self.has_waited or has_deferred_work:
            self._ration = 1
        self.has_waited, self._taken = False, 0
