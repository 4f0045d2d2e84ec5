"""The parameters that were chosen for one stream, and what the client means to do with it."""

from dataclasses import dataclass
from functools import cached_property

from nakadipy.model import StreamParameters
from nakadipy.settings.subscription import DEFAULT_COMMIT_TIMEOUT_SECS, DEFAULT_FLUSH_TIMEOUT_SECS


@dataclass(frozen=True)
class StreamPlan:
    """What a stream is opened with. `sizing` explains the kinds of stream, and makes their plans.

    Attributes:
        is_releasable: Whether Nakadi closes it once it has sent no events for `release_secs`.
        is_extra: Whether it reads one named partition, beside the client's main stream.
        backlog: For a releasable stream, the events that waited for it when it was planned.
        partition_count: How many partitions it will have, or 0 if that is not known.
    """

    parameters: StreamParameters
    is_releasable: bool = False
    is_extra: bool = False
    backlog: int = 0
    partition_count: int = 0

    @cached_property
    def uncommitted_limit(self) -> int:
        assert self.parameters.max_uncommitted_events is not None
        return self.parameters.max_uncommitted_events

    @cached_property
    def batch_limit(self) -> int:
        return self.parameters.batch_limit or 1

    @property
    def flush_secs(self) -> int:
        return self.parameters.batch_flush_timeout or DEFAULT_FLUSH_TIMEOUT_SECS

    @property
    def release_secs(self) -> int:
        """After how long without events Nakadi closes it, if it is releasable."""
        return self.flush_secs * (self.parameters.stream_keep_alive_limit or 1)

    @property
    def commit_timeout(self) -> int:
        return self.parameters.commit_timeout or DEFAULT_COMMIT_TIMEOUT_SECS
