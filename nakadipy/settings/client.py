"""The combinations of groups that a client runs with."""

from pydantic import ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError
from nakadipy.settings.connector import ConnectorSettings
from nakadipy.settings.subscription import StreamSettings
from nakadipy.settings.worker import WorkerSettings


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
