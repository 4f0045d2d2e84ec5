"""Finds the offsets after which reading begins with the first event of a given time.

Nakadi has no request for that, so each partition is bisected. But a partition is not quite sorted
by `received_at`: Nakadi stamps an event before it writes it, and a slow write is overtaken. The
bisection therefore looks for an event that is older than the time by more than any write takes.
All before that event is older than the time too. From there the events are read in order, up to
the first that is not older.

An offset is only ever moved on to an event that was seen to be older. So gaps, and whatever else
Nakadi does not show, can make a replay begin early but never late.
"""

import functools
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from datetime import UTC, datetime, timedelta

from nakadipy.connector.admin.cursor_arithmetic import BEGIN, CursorArithmetic
from nakadipy.connector.admin.event_times import EPOCH, BatchTimes, read_times
from nakadipy.connector.admin.event_types import EventTypes
from nakadipy.connector.http.api import Api
from nakadipy.errors import (
    ForbiddenError,
    InvalidResponseError,
    NoEventTypeError,
    OffsetUnavailableError,
    ServerError,
    SettingsError,
)
from nakadipy.resources import EventTypeDefinition, PartitionRange, is_compacted
from nakadipy.service.logs import get_logger

# Nakadi gives a write up after 35 s. The rest is for the clocks of its nodes.
_MAX_DISORDER = timedelta(seconds=40)
_EVENTS_WORTH_A_PROBE = 500  # reading so many costs less than opening another stream
_SCAN_BATCH_LIMIT = 100
_PROBE_QUIET_SECS = 2
_SCAN_QUIET_SECS = 5
_MAX_STREAM_LIMIT = 2**31 - 1
_THREADS = 8
_TRIES_AT_EXPIRY = 3
_NOT_IMPLEMENTED = 501
_REFUSED_ADVICE = (
    "Finding a time needs the right to read the event type, and Nakadi's low-level API "
    "(GET /event-types/NAME/events and the cursor operations). If its operator has closed that, "
    "give begin, end or an offset instead."
)


def past_moment(time: datetime | timedelta) -> datetime:
    """The moment that a time, or a span before now, stands for. It must have a zone and be past."""
    now = datetime.now(UTC)
    if isinstance(time, datetime) and time.utcoffset() is None:
        example = time.replace(tzinfo=UTC).isoformat()
        raise SettingsError([f"{time.isoformat()} has no time zone; add one, as in {example}"])
    age = time if isinstance(time, timedelta) else now - time
    if age < timedelta(0):
        raise SettingsError(
            [f"{time} is in the future, as it is {now:%Y-%m-%dT%H:%M:%SZ} now; give a past time"]
        )
    moment = now - min(age, now - EPOCH)
    # Nakadi cuts its times off at the millisecond, which must not make an event look too old.
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


def find_offsets(
    api: Api,
    event_types: EventTypes,
    moment: datetime,
    partitions: Iterable[tuple[str, PartitionRange]],
) -> dict[tuple[str, str], str]:
    """Search the partitions, each given with its event type, side by side.

    A partition whose oldest event is not older than `moment` gets `BEGIN`.
    """
    partitions = list(partitions)
    definitions = {name: event_types.get(name) for name in dict(partitions)}
    if undated := [name for name, found in definitions.items() if found.category == "undefined"]:
        raise SettingsError(
            [
                f"{name} has the category undefined, so Nakadi does not note when it receives its "
                "events; use a time only for other event types, and begin, end or an offset here"
                for name in undated
            ]
        )
    abandoned = threading.Event()
    with ThreadPoolExecutor(_THREADS, "nakadipy-time-search") as pool:
        try:
            searches = {
                (name, str(span.partition)): pool.submit(
                    _Search(api, definitions[name], span, moment, abandoned).run
                )
                for name, span in partitions
            }
            for search in as_completed(searches.values()):
                search.result()
        except (ForbiddenError, NoEventTypeError, InvalidResponseError, ServerError) as error:
            # The event types were found just now, so a 404 too is about the endpoint.
            if not isinstance(error, ServerError) or error.status == _NOT_IMPLEMENTED:
                error.remedy = _REFUSED_ADVICE
            raise
        finally:
            abandoned.set()  # so that an error or Ctrl-C does not wait for the other searches
    return {key: search.result() for key, search in searches.items()}


class _Search:
    """The search in one partition. `_offset` is that of the last event known to be too old."""

    def __init__(
        self,
        api: Api,
        definition: EventTypeDefinition,
        span: PartitionRange,
        moment: datetime,
        abandoned: threading.Event,
    ) -> None:
        self._api = api
        self._arithmetic = CursorArithmetic(api, retries=False)  # each step is retried as a whole
        self._event_type = definition.name
        self._is_compacted = is_compacted(definition)
        self._partition = span.partition
        self._newest = span.newest_available_offset
        self._moment = moment
        self._abandoned = abandoned
        self._offset = BEGIN
        self._is_dated = True

    def run(self) -> str:
        for _ in range(_TRIES_AT_EXPIRY - 1):
            try:
                return self._search()
            except OffsetUnavailableError:  # events have expired meanwhile
                self._offset, self._is_dated = BEGIN, True
        return self._search()

    def _search(self) -> str:
        if not (count := self._api.retry(self._events_left)):
            return self._newest
        self._bisect(count)
        # A batch has only its last event's offset, so the one that has the answer is read again.
        is_found = self._scan(_SCAN_BATCH_LIMIT) and self._scan(1)
        name = f"{self._event_type}:{self._partition}"
        if not self._is_dated:
            raise SettingsError(
                [
                    f"the event at {self._offset} of {name} has no received_at, and may be from "
                    "after that time; give a later time, begin or an offset"
                ]
            )
        # At the end of a compacted partition, that is just tombstones.
        if not (is_found or self._is_compacted) and self._api.retry(self._events_left):
            get_logger().warning(
                f"Nakadi shows no more events of {name}, although it has some; "
                "reading begins with those, even if they are older",
                after=self._offset,
            )
        return self._offset

    def _bisect(self, count: int) -> None:
        low, high = 0, count
        while high - low > _EVENTS_WORTH_A_PROBE:
            middle = (low + high) // 2
            batch = self._api.retry(functools.partial(self._probe, count - middle))
            if batch and self._pass(batch, self._moment - _MAX_DISORDER):
                low = middle + 1
            else:
                high = middle

    def _probe(self, back: int) -> BatchTimes | None:
        """Read the first event of the partition's last `back` positions."""
        shift = (self._partition, self._newest, -back)
        (after,) = self._arithmetic.shifted(self._event_type, [shift])
        with closing(self._read(after, 1, 1, _PROBE_QUIET_SECS)) as batches:
            return next(batches, None)

    def _scan(self, batch_limit: int) -> bool:
        """Pass the batches that are too old, and return whether one followed that is not."""

        def attempt() -> bool:
            if not (count := self._events_left()):
                return False
            with closing(self._read(self._offset, count, batch_limit, _SCAN_QUIET_SECS)) as batches:
                for batch in batches:
                    if not self._pass(batch, self._moment):
                        return True
                    if batch.offset == self._newest:  # with gaps, that comes before the limit
                        break
            return False

        return self._api.retry(attempt)

    def _pass(self, batch: BatchTimes, before: datetime) -> bool:
        """Move on past the batch if all its events are from before that time."""
        self._check_wanted()
        if any(time is not None and time >= before for time in batch.times):
            return False
        # Events without a time are from when the category was undefined, and so come first. It
        # takes a later event that is too old to show that they are too.
        self._offset, self._is_dated = batch.offset, batch.times[-1] is not None
        return True

    def _events_left(self) -> int:
        self._check_wanted()
        span = (self._partition, self._offset, self._newest)
        return max(0, *self._arithmetic.distances(self._event_type, [span]))

    def _read(
        self, after: str, limit: int, batch_limit: int, quiet_secs: int
    ) -> Generator[BatchTimes, None, None]:
        self._check_wanted()
        return read_times(
            self._api,
            self._event_type,
            self._partition,
            after,
            limit=min(limit, _MAX_STREAM_LIMIT),
            batch_limit=batch_limit,
            quiet_secs=quiet_secs,
        )

    def _check_wanted(self) -> None:
        if self._abandoned.is_set():
            raise CancelledError
