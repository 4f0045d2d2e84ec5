"""The combinations of groups that a client runs with."""

from pydantic import ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError
from nakadipy.settings.connector import ConnectorSettings
from nakadipy.settings.subscription import StreamSettings
from nakadipy.settings.worker import WorkerSettings


class ConsumerSettings(StreamSettings, WorkerSettings):
    """The stream's and the worker's settings together, since the default window depends on both."""

    def _derived_window(self) -> int:
        batch_limit = self.batch_limit or 1
        least = super()._derived_window()
        if self.use_concurrent_worker:  # any wider, and one partition could fill the queues first
            return max(least, self.max_workers * self.worker_buffer_size * batch_limit)
        if self.commits_in_background:  # enough to go on while a commit is under way
            return max(1000, min(100 * batch_limit, 10_000), 20 * batch_limit)
        return least


class Settings(ConnectorSettings, ConsumerSettings):
    """Every setting of a `NakadiClient`: those of `ConnectorSettings` and of `WorkerSettings`.

    A value given in code wins over its `NAKADION_*` variable, which wins over `.env`.

    Args:
        _env_file: The env file or files to read in place of `.env`, or None to read none.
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
