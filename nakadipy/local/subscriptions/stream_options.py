"""The parameters of a request for a stream."""

import random
from dataclasses import dataclass
from typing import Any, Self

from nakadipy.local.event_types.log import PartitionKey
from nakadipy.local.problems import ProblemError, integer, optional, required

_MAX_COMMIT_TIMEOUT = 60
_MAX_STREAM_TIMEOUT = 4200


@dataclass(frozen=True)
class StreamOptions:
    """A stream's limits and timeouts, with Nakadi's defaults filled in. Times are in seconds."""

    batch_limit: int
    max_uncommitted_events: int
    flush_timeout: int
    timespan: int
    stream_limit: int
    stream_timeout: int
    keep_alive_limit: int
    commit_timeout: int
    partitions: tuple[PartitionKey, ...]

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        batch_limit = integer(fields, "batch_limit", 1)
        commit_timeout = integer(fields, "commit_timeout", 0, bits=64)
        stream_timeout = _stream_timeout(fields)
        if batch_limit < 1:
            raise ProblemError(422, "batch_limit can't be lower than 1")
        if commit_timeout > _MAX_COMMIT_TIMEOUT:
            raise ProblemError(422, f"commit_timeout can not be more than {_MAX_COMMIT_TIMEOUT}")
        if commit_timeout < 0:
            raise ProblemError(422, "commit_timeout can not be less than 0")
        named: list[Any] = optional(fields, "partitions", list) or []
        return cls(
            batch_limit=batch_limit,
            max_uncommitted_events=integer(fields, "max_uncommitted_events", 10),
            flush_timeout=integer(fields, "batch_flush_timeout", 30),
            timespan=integer(fields, "batch_timespan", 0, bits=64),
            stream_limit=max(0, integer(fields, "stream_limit", 0, bits=64)),
            stream_timeout=stream_timeout,
            keep_alive_limit=integer(fields, "stream_keep_alive_limit", 0),
            commit_timeout=commit_timeout or _MAX_COMMIT_TIMEOUT,
            partitions=tuple(
                (required(item, "event_type", str), required(item, "partition", str))
                for item in named
            ),
        )


@dataclass(frozen=True)
class LowLevelOptions:
    """The limits and timeouts of a low-level stream, which Nakadi checks by rules of their own."""

    batch_limit: int
    flush_timeout: int
    stream_limit: int
    stream_timeout: int
    keep_alive_limit: int

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        options = cls(
            batch_limit=integer(fields, "batch_limit", 1),
            flush_timeout=integer(fields, "batch_flush_timeout", 0) or 30,
            stream_limit=integer(fields, "stream_limit", 0, bits=64),
            stream_timeout=_stream_timeout(fields),
            keep_alive_limit=integer(fields, "stream_keep_alive_limit", 0),
        )
        if options.stream_limit and options.stream_limit < options.batch_limit:
            raise ProblemError(422, "stream_limit can't be lower than batch_limit")
        if options.stream_timeout < options.flush_timeout:
            raise ProblemError(422, "stream_timeout can't be lower than batch_flush_timeout")
        if options.batch_limit < 1:
            raise ProblemError(422, "batch_limit can't be lower than 1")
        return options


def _stream_timeout(fields: dict[str, Any]) -> int:
    asked = integer(fields, "stream_timeout", 0, bits=64)
    if 0 < asked <= _MAX_STREAM_TIMEOUT:
        return asked
    return random.randrange(3000, _MAX_STREAM_TIMEOUT)
