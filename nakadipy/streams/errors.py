"""The errors of stream processing, told apart by what it takes to put them right."""

from nakadipy.errors import NakadiError
from nakadipy.support.clock import span_text, time_text


class StreamsError(NakadiError):
    """The root of the stream runtime's errors."""


class TopologyError(StreamsError):
    """The program asks for something impossible. No error policy covers it."""


class SerdeError(StreamsError):
    """A key or value does not fit its serde.

    When a value cannot be written, this counts as an error of the step that writes it, so
    `on_processing_error` decides what follows.
    """


class DeserializationError(StreamsError):
    """A record of a source topic cannot be read, and the policy is to fail."""


class ProcessingError(StreamsError):
    """A step raised an exception, and the policy is to fail. That exception is the `__cause__`."""


class LateRecordError(StreamsError):
    """A record has reached a step after its window has closed. `on_late_record` gets this error.

    Attributes:
        key: The record's key.
        timestamp_ms: The record's time.
        clock_ms: The time on the step's clock.
        enough_grace_ms: The least grace with which the step would have taken the record.
    """

    def __init__(self, key: object, timestamp_ms: int, clock_ms: int, enough_grace_ms: int) -> None:
        super().__init__(
            f"its time is {time_text(timestamp_ms)}, and the clock is at {time_text(clock_ms)}, "
            f"so it needed a grace of {span_text(enough_grace_ms)}"
        )
        self.key = key
        self.timestamp_ms = timestamp_ms
        self.clock_ms = clock_ms
        self.enough_grace_ms = enough_grace_ms


class StateError(StreamsError):
    """A store cannot be used, or holds what the program cannot read. No error policy covers it."""


class QueryError(StreamsError):
    """A store cannot be queried.

    Attributes:
        retry: Whether the same query may succeed later, as it may after a rebalance.
    """

    def __init__(self, reason: str, *, retry: bool) -> None:
        super().__init__(f"{reason}; try again" if retry else reason)
        self.retry = retry
