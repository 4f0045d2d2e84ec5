"""Which subscription to read, and the parameters of its streams."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal
from uuid import UUID

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError, SettingsGroup
from nakadipy.settings.fields import (
    JAVA_INT_MAX,
    MEGABYTE,
    Events,
    EventTypeName,
    KeepAlives,
    Name,
    PartitionName,
    Seconds,
    Switch,
    WholeSeconds,
    comma_separated,
    lower_case,
    uuid_text,
)

if TYPE_CHECKING:
    from nakadipy.model import StreamParameters

# What Nakadi uses for a stream parameter that is not sent.
DEFAULT_FLUSH_TIMEOUT_SECS = 30
DEFAULT_COMMIT_TIMEOUT_SECS = 60
_LONGEST_STREAM_SECS = 4200


class StreamSettings(SettingsGroup):
    """Which subscription to read and how. This is all that a connector of your own needs."""

    owning_application: Name = None
    event_types: Annotated[tuple[EventTypeName, ...], BeforeValidator(comma_separated)] = Field(
        default=(), description="event type names, separated by commas"
    )
    consumer_group: Name = None
    read_from: Annotated[Literal["begin", "end"] | None, BeforeValidator(lower_case)] = Field(
        default=None, description="begin or end"
    )
    subscription_id: Annotated[str | UUID | None, BeforeValidator(uuid_text)] = Field(
        default=None, description="a UUID"
    )
    partitions: Annotated[tuple[PartitionName, ...], BeforeValidator(comma_separated)] = Field(
        default=(), description="pairs of event type and partition, such as orders:0,orders:1"
    )

    batch_limit: Events = None
    max_uncommitted_events: Events = None
    batch_flush_timeout_secs: WholeSeconds = None
    batch_timespan_secs: WholeSeconds = None
    stream_limit: Events = None
    stream_timeout_secs: WholeSeconds = None
    stream_keep_alive_limit: KeepAlives = None
    commit_timeout_secs: WholeSeconds = None
    max_line_bytes: int | None = Field(default=None, ge=1024, description="bytes, 1024 or more")

    wait_for_subscription: Switch = False
    stop_at_stream_end: Switch = False
    connect_max_attempts: int = Field(default=0, ge=0, description="a whole number, 0 or more")
    max_backoff_secs: Seconds = 30
    auth_retry_secs: Seconds = 300

    @field_validator("max_uncommitted_events")
    @classmethod
    def _window_holds_a_batch(cls, window: int | None, info: ValidationInfo) -> int | None:
        batch_limit = info.data.get("batch_limit") or 1
        if window and window < batch_limit:
            raise ContradictionError(
                f"it is below NAKADION_BATCH_LIMIT={batch_limit}, and Nakadi cuts every batch down "
                f"to this window; raise it to at least {batch_limit}, or leave it unset"
            )
        return window

    def _cautions(self) -> Iterator[str]:
        yield from super()._cautions()
        if self.subscription_id and self.event_types:
            yield "NAKADION_EVENT_TYPES is ignored, because a subscription id is given"
        if self.stream_limit and self.stream_limit < (self.batch_limit or 1):
            yield (
                f"NAKADION_STREAM_LIMIT={self.stream_limit} is below NAKADION_BATCH_LIMIT="
                f"{self.batch_limit}, so each stream ends before it has filled one batch"
            )
        if 0 < (self.stream_timeout_secs or 0) < (self.batch_flush_timeout_secs or 0):
            yield (
                "NAKADION_STREAM_TIMEOUT_SECS is below NAKADION_BATCH_FLUSH_TIMEOUT_SECS, "
                "so each stream ends before its flush timeout has passed once"
            )
        if (self.stream_timeout_secs or 0) > _LONGEST_STREAM_SECS:
            yield f"Nakadi ignores a NAKADION_STREAM_TIMEOUT_SECS above {_LONGEST_STREAM_SECS}"
        if self.commit_timeout > DEFAULT_COMMIT_TIMEOUT_SECS:
            yield (
                f"Nakadi refuses a NAKADION_COMMIT_TIMEOUT_SECS above "
                f"{DEFAULT_COMMIT_TIMEOUT_SECS}, unless its operator has raised that limit"
            )

    @property
    def commit_timeout(self) -> int:
        return self.commit_timeout_secs or DEFAULT_COMMIT_TIMEOUT_SECS

    @property
    def window(self) -> int:
        return self.max_uncommitted_events or min(self._derived_window(), JAVA_INT_MAX)

    def _derived_window(self) -> int:
        # Room to read ahead and for a handler to buffer, yet soon drained when a partition moves.
        return max(100, 10 * (self.batch_limit or 1))

    @property
    def line_limit(self) -> int:
        # An event can be 1 MB, and Nakadi may flush its whole 50 MB buffer as one batch.
        return self.max_line_bytes or max(64, 2 * (self.batch_limit or 1)) * MEGABYTE

    def stream_parameters(self) -> "StreamParameters":
        # Imported late, because a stream application loads this module but not the model.
        from nakadipy.model import EventType, PartitionId, StreamParameters

        pairs = (name.split(":") for name in dict.fromkeys(self.partitions))
        return StreamParameters(
            batch_limit=self.batch_limit or None,
            max_uncommitted_events=self.window,
            batch_flush_timeout=self.batch_flush_timeout_secs or None,
            batch_timespan=self.batch_timespan_secs or None,
            stream_limit=self.stream_limit or None,
            stream_timeout=self.stream_timeout_secs or None,
            stream_keep_alive_limit=self.stream_keep_alive_limit or None,
            commit_timeout=self.commit_timeout_secs or None,
            partitions=tuple((EventType(name), PartitionId(part)) for name, part in pairs),
        )
