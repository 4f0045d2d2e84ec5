"""The settings themselves. `.env.example` says what each one means."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit
from uuid import UUID

from pydantic import BeforeValidator, Field, SecretStr, ValidationInfo, field_validator

from nakadipy.errors import InvalidTokenError
from nakadipy.model import (
    DEFAULT_COMMIT_TIMEOUT_SECS,
    DEFAULT_FLUSH_TIMEOUT_SECS,
    EventType,
    PartitionId,
    StreamParameters,
    Token,
)
from nakadipy.settings.base import ContradictionError, SettingsGroup, check_token_url
from nakadipy.settings.fields import (
    JAVA_INT_MAX,
    Count,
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

_MEGABYTE = 1_000_000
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
        return self.max_line_bytes or max(64, 2 * (self.batch_limit or 1)) * _MEGABYTE

    def stream_parameters(self) -> StreamParameters:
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


class ConnectorSettings(StreamSettings):
    """Where Nakadi is and how to be let in, on top of `StreamSettings`."""

    # The empty default fails validation. It spares callers who rely on the variable a type error.
    nakadi_host: str = Field(
        default="",
        description="Nakadi's base URL, such as https://nakadi.example.org, "
        "with no password or query in it",
    )
    access_token_fixed: SecretStr | None = Field(
        default=None, description="one word of printable ASCII, with no 'Bearer' before it"
    )
    access_token_path: Path | None = Field(default=None, description="the path of a file")
    oauth_token_url: str | None = Field(
        default=None, description="the token endpoint's http(s) URL, with no password in it"
    )
    oauth_client_id: Name = None
    oauth_client_secret: SecretStr | None = Field(default=None, description="text")
    oauth_client_secret_path: Path | None = Field(default=None, description="the path of a file")
    oauth_scopes: Annotated[tuple[str, ...], BeforeValidator(comma_separated)] = Field(
        default=(), description="scopes, separated by commas or spaces"
    )
    oauth_credentials_in_body: Switch = False
    request_timeout_secs: Seconds = 10
    max_silence_secs: Seconds | None = Field(default=None, description="seconds, above 0")

    _token_url = field_validator("oauth_token_url")(check_token_url)

    @field_validator("nakadi_host")
    @classmethod
    def _base_url(cls, host: str) -> str:
        url = urlsplit(host)
        plain = host.isprintable() and not set(host) & set(" @?#\\")
        if not plain or url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("not a base URL")
        return host.rstrip("/")

    @field_validator("access_token_fixed")
    @classmethod
    def _sendable_token(cls, secret: SecretStr | None) -> SecretStr | None:
        try:
            return secret and SecretStr(Token(secret.get_secret_value()).reveal())
        except InvalidTokenError:
            raise ValueError("not a token") from None

    @field_validator("access_token_path")
    @classmethod
    def _one_token(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path and info.data.get("access_token_fixed"):
            raise ContradictionError("NAKADION_ACCESS_TOKEN_FIXED is set too; keep one of them")
        return path

    @field_validator("max_silence_secs")
    @classmethod
    def _outlasts_a_keep_alive(cls, limit: float | None, info: ValidationInfo) -> float | None:
        period = info.data.get("batch_flush_timeout_secs") or DEFAULT_FLUSH_TIMEOUT_SECS
        if limit and limit <= period:
            raise ContradictionError(
                f"a quiet stream sends a line only every {period} s (NAKADION_BATCH_FLUSH_TIMEOUT"
                "_SECS), and would be taken for dead; raise it above that, or leave it unset"
            )
        return limit


class MonitoringSettings(SettingsGroup):
    """Where metrics and probes are served, and how long a call may take before it fails them."""

    metrics_port: int | None = Field(default=None, ge=0, le=65535, description="a port number")
    metrics_host: str = Field(
        default="0.0.0.0", min_length=1, description="an address to listen on"
    )
    max_handler_secs: Seconds = 600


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
    worker_buffer_bytes: Count = 64 * _MEGABYTE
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


class _ConsumerSettings(StreamSettings, WorkerSettings):
    def _derived_window(self) -> int:
        batch_limit = self.batch_limit or 1
        least = super()._derived_window()
        if self.use_concurrent_worker:  # any wider, and one partition could fill the queues first
            return max(least, self.max_workers * self.worker_buffer_size * batch_limit)
        if self.commits_in_background:  # enough to go on while a commit is under way
            return max(1000, min(100 * batch_limit, 10_000), 20 * batch_limit)
        return least


class Settings(ConnectorSettings, _ConsumerSettings):
    """Every setting of a client, in one group."""


class ClientSettings(_ConsumerSettings):
    """What a client needs, whichever connector it has."""

    @field_validator("subscription_id")
    @classmethod
    def _names_a_subscription(cls, given: str | None, info: ValidationInfo) -> str | None:
        # A field that is absent from the data is invalid, and already has its own complaint.
        if given or all(info.data.get(key, True) for key in ("owning_application", "event_types")):
            return given
        raise ContradictionError(
            "expected the subscription's UUID; or set both NAKADION_OWNING_APPLICATION and "
            "NAKADION_EVENT_TYPES, to find or create one"
        )


class HttpClientSettings(Settings, ClientSettings):
    """What a client needs if it makes its own connector."""
