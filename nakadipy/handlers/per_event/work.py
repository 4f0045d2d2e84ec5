"""The units of an event handler's work: a batch, a run of its events, and one event's outcome."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from nakadipy.handlers.calling import StartedHandler
    from nakadipy.subscription.job import Job


class Outcome(msgspec.Struct, eq=False, gc=False):
    """What has become of one event. All deliveries of the event to this client share it."""

    digest: int
    """A hash of the event's bytes."""
    is_done: bool = False
    """Whether it has been handled or set aside."""
    attempts: int = 0
    failures: int = 0
    """Those of the attempts that count towards `HANDLER_MAX_ATTEMPTS`."""
    failing_since: float = 0
    """When the first of those ended."""
    retry_at: float = 0
    trouble: str | None = None
    """Why it is being retried, in words for the health."""


class Delivery(msgspec.Struct, eq=False):
    """One batch, as one stream has delivered it."""

    job: "Job"
    handler: "StartedHandler"
    outcomes: list[Outcome]
    size: int
    """About how many bytes it takes up while it waits."""
    taken_at: float
    runs_left: int = 0
    has_begun: bool = False


class Run(msgspec.Struct, eq=False):
    """Neighbouring events of a batch that have the same key. `index` is the next to be handled."""

    delivery: Delivery
    lane: Hashable
    index: int
    stop: int
    key_error: Exception | None = None
    """Why the run's one event has no key. Every attempt then fails with this error."""
    error: BaseException | None = None
    """What the last call has raised, for the event at `index`."""
    has_succeeded: bool = False
    """Whether a call has returned since the run was last started."""
    started_at: float = 0
    """When it was last started."""
    finishes_a_batch: bool = False
    """Whether it was started although its stream or the client is ending."""
    rank: int = 0
    """Its place in the order of arrival."""

    @property
    def outcome(self) -> Outcome:
        return self.delivery.outcomes[self.index]
