"""How the handler is called, and what happens when it fails."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError
from nakadipy.settings.fields import (
    MEGABYTE,
    Count,
    EventTypeName,
    Switch,
    lower_case,
)
from nakadipy.settings.monitoring import MonitoringSettings


class WorkerSettings(MonitoringSettings):
    """How the handler is called, and what happens when it fails."""

    handler_max_attempts: Count = 3
    on_error: Annotated[
        Literal["stop", "retry", "skip", "dead_letter"], BeforeValidator(lower_case)
    ] = Field(default="stop", description="stop, retry, skip or dead_letter")
    max_failures_in_a_row: int = Field(default=10, ge=0, description="a whole number, 0 or more")
    dead_letter_path: Path | None = Field(default=None, description="the path of a file")
    dead_letter_event_type: EventTypeName | None = Field(
        default=None, description="an event type's name"
    )
    use_concurrent_worker: Switch = False
    max_workers: Count = 16
    worker_buffer_size: Count = 10
    worker_buffer_bytes: Count = 64 * MEGABYTE
    commit_strategy: Annotated[
        Literal["each_batch", "background"] | None, BeforeValidator(lower_case)
    ] = Field(default=None, description="each_batch or background")
    lag_interval_secs: float = Field(default=15, ge=0, le=3600, description="seconds, up to 3600")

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
        default = "background" if self.use_concurrent_worker else "each_batch"
        return (self.commit_strategy or default) == "background"
