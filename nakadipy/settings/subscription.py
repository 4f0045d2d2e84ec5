"""Which subscription to read, and the parameters of its streams."""

from collections.abc import Iterator
from dataclasses import InitVar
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
    Texts,
    WholeSeconds,
    comma_separated,
    described,
    lower_case,
    uuid_text,
)
from nakadipy.support.field_types import Takes

if TYPE_CHECKING:
    from nakadipy.model import StreamParameters

# What Nakadi uses for a stream parameter that is not sent.
DEFAULT_FLUSH_TIMEOUT_SECS = 30
DEFAULT_COMMIT_TIMEOUT_SECS = 60
_LONGEST_STREAM_SECS = 4200


class StreamSettings(SettingsGroup):
    """The settings that say which subscription to read, and how.

    A client that has a connector of your own needs no others. A stream parameter that is unset or 0
    is left to Nakadi, except for `max_uncommitted_events`. It takes its values and raises
    `SettingsError` as `Settings` does.
    """

    owning_application: Name = None
    """The application that owns the subscription. Unset by default.

    Without a `subscription_id`, this and `event_types` find the subscription, or create it.
    """
    event_types: Takes[
        Annotated[tuple[EventTypeName, ...], BeforeValidator(comma_separated)], Texts
    ] = described((), "event type names, separated by commas")
    """The event types of the subscription to find or create. None by default.

    The variable separates them with commas. They are ignored if there is a `subscription_id`.
    """
    consumer_group: Name = None
    """The consumer group of the subscription to find or create. Nakadi's default is `default`."""
    read_from: Annotated[Literal["begin", "end"] | None, BeforeValidator(lower_case)] = Field(
        default=None, description="begin or end"
    )
    """Where a subscription starts when it is created: `begin` or `end`.

    Nakadi's default is `end`, which skips the events that exist already.
    """
    subscription_id: Annotated[str | UUID | None, BeforeValidator(uuid_text)] = Field(
        default=None, description="a UUID"
    )
    """The UUID of the subscription to read. If unset, `event_types` finds the subscription."""
    partitions: Takes[
        Annotated[tuple[PartitionName, ...], BeforeValidator(comma_separated)], Texts
    ] = described((), "pairs of event type and partition, such as orders:0,orders:1")
    """The partitions to read, each as `EVENT_TYPE:PARTITION`. By default Nakadi picks a share."""

    batch_limit: Events = None
    """The most events in one batch. Nakadi's default of 1 costs a commit for every event."""
    max_uncommitted_events: Events = None
    """The uncommitted limit: how many events Nakadi may send ahead of the commits.

    It must hold a whole batch. By default it is ten batches and at least 100 events, and more for
    the concurrent worker, for background commits and for a bridge.
    """
    if TYPE_CHECKING:
        max_uncommited_events: InitVar[int | None] = None
    batch_flush_timeout_secs: WholeSeconds = None
    """The seconds after which Nakadi sends a batch that is not full. Nakadi's default is 30.

    A quiet stream sends a keep-alive just as often.
    """
    batch_timespan_secs: WholeSeconds = None
    """The span, in seconds of Nakadi's receiving time, by which batches are also cut.

    Such a batch can exceed `batch_limit`. By default batches are not cut by time.
    """
    stream_limit: Events = None
    """The number of events after which Nakadi ends a stream. By default there is no limit."""
    stream_timeout_secs: WholeSeconds = None
    """The seconds after which Nakadi ends a stream, up to 4200. By default about an hour."""
    stream_keep_alive_limit: KeepAlives = None
    """The number of keep-alives in a row after which Nakadi ends a stream. No limit by default."""
    commit_timeout_secs: WholeSeconds = None
    """The seconds that Nakadi waits for a commit before it ends the stream.

    Nakadi's default is 60, which is usually also its maximum.
    """
    max_line_bytes: int | None = Field(default=None, ge=1024, description="bytes, 1024 or more")
    """The longest line of a stream to accept, in bytes.

    By default it is 2 MB for each event of `batch_limit`, and at least 64 MB.
    """

    wait_for_subscription: Switch = False
    """Whether to wait for a subscription that does not exist, instead of failing. Off by default.

    With this on, a subscription that was found by its event types and then deleted is created anew.
    """
    stop_at_stream_end: Switch = False
    """Whether to stop when a stream reaches a bound, instead of opening the next. Off by default.

    The bounds are `stream_limit`, `stream_timeout_secs` and `stream_keep_alive_limit`. None of them
    means that all events were read: Nakadi also sends keep-alives at the uncommitted limit,
    and before it has fetched anything. To read all, use the client's `until_caught_up`.
    """
    connect_max_attempts: int = Field(default=0, ge=0, description="a whole number, 0 or more")
    """How many tries in a row may give no healthy stream before `RetryLimitError` is raised.

    With the default of 0 the client never gives up.
    """
    max_backoff_secs: Seconds = 30
    """The longest wait between two tries, in seconds. The default is 30."""
    auth_retry_secs: Seconds = 300
    """The seconds for which a missing or refused token is retried, once a token has worked.

    The default is 300.
    """

    @field_validator("max_uncommitted_events")
    @classmethod
    def _holds_a_batch(cls, limit: int | None, info: ValidationInfo) -> int | None:
        batch_limit = info.data.get("batch_limit") or 1
        if limit and limit < batch_limit:
            raise ContradictionError(
                f"it is below NAKADION_BATCH_LIMIT={batch_limit}, and Nakadi cuts every batch down "
                f"to this limit; raise it to at least {batch_limit}, or leave it unset"
            )
        return limit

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
        if self.stop_at_stream_end and self.stream_keep_alive_limit:
            yield (
                "NAKADION_STOP_AT_STREAM_END with NAKADION_STREAM_KEEP_ALIVE_LIMIT can stop with "
                "events left, because Nakadi also sends keep-alives while it waits for commits; "
                "to read all events, use `nakadipy run --until-caught-up` or until_caught_up=True"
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
        """The commit timeout in force, in seconds: the setting, or else Nakadi's default."""
        return self.commit_timeout_secs or DEFAULT_COMMIT_TIMEOUT_SECS

    @property
    def uncommitted_limit(self) -> int:
        """The uncommitted limit in force: `max_uncommitted_events`, or else a derived value."""
        return self.max_uncommitted_events or min(self._derived_uncommitted_limit(), JAVA_INT_MAX)

    @property
    def window(self) -> int:
        """The first release's name for `uncommitted_limit`."""
        return self.uncommitted_limit

    def _derived_uncommitted_limit(self) -> int:
        # Room to read ahead and for a handler to buffer, yet soon drained when a partition moves.
        return max(100, 10 * (self.batch_limit or 1))

    @property
    def line_limit(self) -> int:
        """The longest line to accept, in bytes: `max_line_bytes`, or else a derived value."""
        # An event can be 1 MB, and Nakadi may flush its whole 50 MB buffer as one batch.
        return self.max_line_bytes or max(64, 2 * (self.batch_limit or 1)) * MEGABYTE

    def stream_parameters(self) -> "StreamParameters":
        """The parameters with which to open a stream, under Nakadi's names."""
        # Imported late, because a stream application loads this module but not the model.
        from nakadipy.model import EventType, PartitionId, StreamParameters

        pairs = (name.split(":") for name in dict.fromkeys(self.partitions))
        return StreamParameters(
            batch_limit=self.batch_limit or None,
            max_uncommitted_events=self.uncommitted_limit,
            batch_flush_timeout=self.batch_flush_timeout_secs or None,
            batch_timespan=self.batch_timespan_secs or None,
            stream_limit=self.stream_limit or None,
            stream_timeout=self.stream_timeout_secs or None,
            stream_keep_alive_limit=self.stream_keep_alive_limit or None,
            commit_timeout=self.commit_timeout_secs or None,
            partitions=tuple((EventType(name), PartitionId(part)) for name, part in pairs),
        )
