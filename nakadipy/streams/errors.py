"""What can go wrong with a topology, by what it takes to put it right."""

from nakadipy.errors import NakadiError


class StreamsError(NakadiError):
    """The root of the stream runtime's errors."""


class TopologyError(StreamsError):
    """The program asks for something impossible. No error policy covers it."""


class SerdeError(StreamsError):
    """A key or value does not fit its serde. It counts as an error of the step that made it."""


class DeserializationError(StreamsError):
    """A record of a source topic cannot be read, and the policy is to fail."""


class ProcessingError(StreamsError):
    """A step raised the error that is this one's `__cause__`, and the policy is to fail."""


class StateError(StreamsError):
    """A store cannot be used, or holds what the program cannot read. No error policy covers it."""


class QueryError(StreamsError):
    """A store cannot be read. `retry` says whether the same query may succeed later."""

    def __init__(self, reason: str, *, retry: bool) -> None:
        super().__init__(f"{reason}; try again" if retry else reason)
        self.retry = retry
