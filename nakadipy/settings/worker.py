"""How the handler is called, and what happens when it fails."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError
from nakadipy.settings.fields import (
    MEGABYTE,
    Count,
    EventTypeName,
    OptionalPath,
    Seconds,
    Switch,
    described,
    lower_case,
)
from nakadipy.settings.monitoring import MonitoringSettings


class WorkerSettings(MonitoringSettings):
    """The settings that say how the handler is called, and what happens when it fails.

    It has the settings for metrics and probes too. It takes its values and raises `SettingsError`
    as `Settings` does.
    """

    handler_max_attempts: Count = 3
    """How often a failing batch or event is tried before `on_error` applies. The default is 3."""
    handler_backoff_secs: Seconds | None = Field(default=None, description="seconds, above 0")
    """The wait after the handler's first failure, in seconds. The default is 0.7.

    Each further wait is twice as long. Up to half of a wait is taken off at random.
    """
    handler_max_backoff_secs: Seconds | None = Field(default=None, description="seconds, above 0")
    """The longest wait between two attempts of the handler. By default it is 10 seconds."""
    max_events_per_sec: float | None = Field(
        default=None, gt=0, le=1e9, description="a number above 0"
    )
    """The most events that the client gives to the handler in a second. No limit by default.

    Retries count too. The uncommitted limit and the batch size are lowered to what is handled well
    within the commit timeout at that rate.
    """
    on_error: Annotated[
        Literal["stop", "retry", "skip", "dead_letter"], BeforeValidator(lower_case)
    ] = Field(default="stop", description="stop, retry, skip or dead_letter")
    """What to do with a batch that has failed all its tries. The default is `stop`.

    `stop` ends the client with the error, and `retry` goes on trying for ever. `skip` and
    `dead_letter` find the failing events, drop them or write them as dead letters, and go on.
    """
    max_failures_in_a_row: int = Field(default=10, ge=0, description="a whole number, 0 or more")
    """The most events in a row that are skipped or dead-lettered. The default is 10.

    When more fail, the client assumes an outage rather than bad events, and retries instead. 0
    means no limit.
    """
    dead_letter_path: OptionalPath = described(None, "the path of a file")
    """The JSON Lines file to which dead letters are appended. Unset by default."""
    dead_letter_event_type: EventTypeName | None = Field(
        default=None, description="an event type's name"
    )
    """The Nakadi event type that gets the dead letters, in place of a file. Unset by default."""
    use_concurrent_worker: Switch = False
    """Whether different partitions, or keys, are handled at the same time. Off by default."""
    max_workers: Count = 16
    """The most calls of the handler that the concurrent worker makes at once. The default is 16."""
    max_streams: Count | None = Field(default=None, description="a whole number, 1 or more")
    """The most streams that the concurrent worker opens. By default, as many as help.

    With 1 it reads one stream, whose uncommitted limit does not depend on the handler's pace.
    """
    worker_buffer_size: Count = 10
    """How many batches the concurrent worker may queue for each thread. The default is 10.

    The threads share this room, so one thread's queue can be longer.
    """
    worker_buffer_bytes: Count = 64 * MEGABYTE
    """How many bytes of batches may wait for a handler or a bridge. 64 MB by default."""
    commit_strategy: Annotated[
        Literal["each_batch", "background"] | None, BeforeValidator(lower_case)
    ] = Field(default=None, description="each_batch or background")
    """When cursors are committed: `each_batch` or `background`.

    `each_batch` waits for every commit. `background` sends commits together while handling goes on.
    The default is `background` for the concurrent worker, and otherwise `each_batch`.
    """
    lag_interval_secs: float = Field(default=15, ge=0, le=3600, description="seconds, up to 3600")
    """The seconds between two requests for the lag. The default is 15, and 0 never asks.

    The lag is only asked for while someone reads the metrics.
    """

    @field_validator("dead_letter_event_type")
    @classmethod
    def _one_sink(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name and info.data.get("dead_letter_path"):
            raise ContradictionError("NAKADION_DEAD_LETTER_PATH is set too; keep one of them")
        return name

    def _cautions(self) -> Iterator[str]:
        yield from super()._cautions()
        has_sink = self.dead_letter_path or self.dead_letter_event_type
        if has_sink and self.on_error != "dead_letter":
            yield f"no dead letters are written, because NAKADION_ON_ERROR is {self.on_error}"

    @property
    def commits_in_background(self) -> bool:
        """Whether the commit strategy in force is `background`."""
        default = "background" if self.use_concurrent_worker else "each_batch"
        return (self.commit_strategy or default) == "background"
