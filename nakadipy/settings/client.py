"""The combinations of groups that a client runs with."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError
from nakadipy.settings.connector import ConnectorSettings
from nakadipy.settings.subscription import DEFAULT_COMMIT_TIMEOUT_SECS, StreamSettings
from nakadipy.settings.worker import WorkerSettings

if TYPE_CHECKING:
    from nakadipy.model import StreamParameters

# A stream that Nakadi is closing must have all its events committed within one timeout.
_RATE_SHARE_OF_TIMEOUT = 1 / 3
_LEAST_EVENTS_PER_TIMEOUT = 1.5


class ConsumerSettings(StreamSettings, WorkerSettings):
    """The stream's and the worker's settings together, since the uncommitted limit needs both."""

    @field_validator("commit_timeout_secs")
    @classmethod
    def _outlasts_the_rate(cls, timeout: int | None, info: ValidationInfo) -> int | None:
        secs, rate = timeout or DEFAULT_COMMIT_TIMEOUT_SECS, info.data.get("max_events_per_sec")
        if rate and rate * secs < _LEAST_EVENTS_PER_TIMEOUT:
            raise ContradictionError(
                f"at NAKADION_MAX_EVENTS_PER_SEC={rate:g} an event would wait for too much of the "
                f"commit timeout of {secs} s; raise the rate above "
                f"{_LEAST_EVENTS_PER_TIMEOUT / secs:.3g}"
            )
        return timeout

    @property
    def uncommitted_limit(self) -> int:
        """The uncommitted limit in force, which `max_events_per_sec` may have lowered."""
        if (rate := self._rate_limit()) is None:
            return super().uncommitted_limit
        events_in_time = int(rate * self.commit_timeout * _RATE_SHARE_OF_TIMEOUT)
        return min(super().uncommitted_limit, max(1, events_in_time))

    @property
    def batch_size(self) -> int:
        """The most events in one batch: `batch_limit`, unless `max_events_per_sec` lowers it."""
        limit = self.batch_limit or 1
        if self.uncommitted_limit < super().uncommitted_limit:
            # A second batch can then be on its way while the first is handled.
            return min(limit, max(1, self.uncommitted_limit // 2))
        return limit

    def stream_parameters(self) -> "StreamParameters":
        """The parameters with which to open a stream, under Nakadi's names."""
        parameters = super().stream_parameters()
        return replace(parameters, batch_limit=parameters.batch_limit and self.batch_size)

    def _rate_limit(self) -> float | None:
        """The limit in force, in events per second. A bridge has none, whatever the setting."""
        return self.max_events_per_sec

    def _derived_uncommitted_limit(self) -> int:
        batch_limit = self.batch_limit or 1
        least = super()._derived_uncommitted_limit()
        if self.use_concurrent_worker:  # any higher, and one partition could fill the queues
            return max(least, self.max_workers * self.worker_buffer_size * batch_limit)
        if self.commits_in_background:  # enough to go on while a commit is under way
            return max(1000, min(100 * batch_limit, 10_000), 20 * batch_limit)
        return least


class Settings(ConnectorSettings, ConsumerSettings):
    """Every setting of a `NakadiClient`: those of `ConnectorSettings` and of `WorkerSettings`.

    A value given in code wins over its `NAKADION_*` variable, which wins over `.env`. The settings
    are checked when they are created, and cannot be changed afterwards.

    Args:
        _env_file: The env file to read in place of `.env`, or a list of them in which later files
            win, or None to read none. A missing file is skipped with a warning. A client, bridge
            or application that is given these settings takes its others from the same files.
        _env_file_encoding: The files' encoding, if it is not UTF-8, UTF-16 or UTF-32.
        **values: Settings by name.

    Raises:
        SettingsError: A value is faulty, missing or unknown. The error lists every fault.

    Example:
        from nakadipy import Settings

        settings = Settings(nakadi_host="https://nakadi.example.org", batch_limit=100)
        print(settings.on_error)
    """


class ClientSettings(ConsumerSettings):
    """The settings that a client needs with any connector. They must name a subscription."""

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
    """The settings that a client needs if it makes its own `HttpConnector`."""
