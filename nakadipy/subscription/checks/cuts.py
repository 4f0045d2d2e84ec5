"""Says where a subscription is stuck when its streams are cut at the same place again and again.

Nakadi stores an Avro payload that does not fit its schema, and then ends every stream that comes to
it, in the middle of that batch's line. The start of the line has the batch's cursor, which names
the place. A proxy may hold that half of a line back. The place is then worked out from the
partitions that have events left and did not deliver them.
"""

import functools
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from nakadipy.model import Cursor, SubscriptionId
from nakadipy.subscription.checks.check_queue import CheckQueue
from nakadipy.subscription.checks.lookups import Lookups, partition_name
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.support.clock import LogThrottle
from nakadipy.support.text import first_few

if TYPE_CHECKING:
    from nakadipy.subscription.context import ClientContext

_CUTS_UNTIL_STUCK = 3
_WAIT_SECS = 1.0
_MARGIN_SECS = 2.0
_REPEAT_SECS = 60
_ONE_AT_A_TIME = "NAKADION_BATCH_LIMIT=1 and NAKADION_MAX_UNCOMMITTED_EVENTS=1"
_CAUSE = "Nakadi does that at an event that it cannot send, such as a corrupt Avro payload"

_Scope: TypeAlias = PartitionKey | tuple[PartitionKey, ...]


@dataclass(frozen=True)
class Cut:
    """The end of a stream that neither side had announced."""

    subscription_id: SubscriptionId
    cursor: Cursor | None
    """That of the line which was cut, if enough of it came."""
    named: tuple[PartitionKey, ...]
    """The partition of an extra stream. It is empty for the main stream."""
    reached: Mapping[PartitionKey, str]
    """The offset of each partition's last whole line."""
    has_sent_events: bool
    life_secs: float

    @property
    def key(self) -> PartitionKey | None:
        return None if self.cursor is None else (self.cursor.event_type, self.cursor.partition)

    @property
    def scope(self) -> _Scope:
        """Without a cursor, only the cuts of streams with the same partitions can be compared."""
        return self.key or self.named

    def repeats(self, earlier: "Cut") -> bool:
        if self.cursor is None or earlier.cursor is None or (key := self.key) is None:
            shared = self.reached.keys() & earlier.reached.keys()
            if any(self.reached[key] != earlier.reached[key] for key in shared):
                return False
            return not self.has_sent_events or self.reached.keys() <= shared
        # A batch that is not full ends later each time, if events keep coming.
        begins_alike = self.reached.get(key) == earlier.reached.get(key)
        return self.cursor.offset == earlier.cursor.offset or begins_alike


@dataclass
class _Place:
    last_cut: Cut
    cuts: int = 0
    explanation: str | None = None
    shown_until: float = 0


class CutCheck:
    """Counts a client's cuts by place, over all of its streams. Any thread may use it."""

    def __init__(self, context: "ClientContext", lookups: Lookups | None) -> None:
        self._context = context
        self._lookups = lookups
        self._queue = CheckQueue(context, "the place at which streams are cut", _WAIT_SECS)
        self._places: dict[_Scope, _Place] = {}
        self._throttle = LogThrottle(_REPEAT_SECS)
        self._lock = threading.Lock()

    def explanation(self) -> str | None:
        """Where the client is stuck and how to get past, for as long as it seems to be."""
        now = time.monotonic()
        shown = (place for place in self._places.copy().values() if now < place.shown_until)
        return next(filter(None, (place.explanation for place in shown)), None)

    def partition_arrived(self, key: PartitionKey) -> None:
        """If this stream outlives the last one that was cut, the partition is no longer stuck."""
        scopes: tuple[_Scope, ...] = (key, (key,), ())
        for place in filter(None, map(self._places.get, scopes)):
            outlived_at = time.monotonic() + place.last_cut.life_secs + _MARGIN_SECS
            place.shown_until = min(place.shown_until, outlived_at)

    def stream_ended_otherwise(self, named: tuple[PartitionKey, ...]) -> None:
        """Cuts at no known place count only while they come in a row."""
        with self._lock:
            self._places.pop(named, None)

    def count(self, cut: Cut) -> None:
        with self._lock:
            place = self._places.get(cut.scope)
            if place is None or not cut.repeats(place.last_cut):
                place = self._places[cut.scope] = _Place(cut)
            place.last_cut = cut
            place.cuts += 1
            # Another consumer may get the partition, so only the next cut keeps this on show.
            next_cut_secs = self._context.settings.max_backoff_secs + 2 * cut.life_secs
            place.shown_until = time.monotonic() + next_cut_secs + 2 * _MARGIN_SECS
        if place.cuts < _CUTS_UNTIL_STUCK:
            return
        if self._lookups is not None:
            self._queue.run(functools.partial(self._look, self._lookups, place))
        if place.explanation is None and cut.key is not None and cut.cursor is not None:
            self._report_batch(place, cut.key, cut.cursor.offset, None)

    def _look(self, lookups: Lookups, place: _Place) -> None:
        cut = place.last_cut
        event_types = lookups.definition(cut.subscription_id).event_types
        stored = lookups.stored(cut.subscription_id)
        if (key := cut.key) is not None and cut.cursor is not None:
            skipped = lookups.distances({key: (stored[key], cut.cursor.offset)})[key]
            self._report_batch(place, key, cut.cursor.offset, skipped)
            return
        positions = stored | dict(cut.reached)
        owners = lookups.owners(cut.subscription_id)
        ours = [partition_name(key) for key in cut.named] or self._context.settings.partitions
        ranges = {key: span for name in event_types for key, span in lookups.ranges(name).items()}
        spans = {
            key: (positions[key], span.newest_available_offset)
            for key, span in ranges.items()
            if key in stored and (not ours or partition_name(key) in ours)
        }
        suspects = sorted(key for key, left in lookups.distances(spans).items() if left > 0)
        # A stream that has a partition now is not the one that was cut, unless Nakadi lags.
        suspects = [key for key in suspects if not owners.get(key)] or suspects
        if len(suspects) == 1:
            key = suspects[0]
            offset = lookups.next_offset(key, positions[key])
            skipped = lookups.distances({key: (stored[key], offset)})[key]
            self._report_position(place, key, offset, skipped)
        elif suspects:
            self._report_suspects(place, {key: positions[key] for key in suspects})

    def _report_batch(
        self, place: _Place, key: PartitionKey, offset: str, skipped: int | None
    ) -> None:
        what = "the event" if skipped == 1 else "the batch that ends"
        where = f"in {what} at event type {key[0]}, partition {key[1]}, offset {offset}"
        self._report_place(place, where, key, offset, skipped, is_exact=skipped == 1)

    def _report_position(self, place: _Place, key: PartitionKey, offset: str, skipped: int) -> None:
        where = f"before the batch that begins at event type {key[0]}, partition {key[1]}, "
        is_exact = skipped == 1 and self._context.settings.batch_size == 1
        self._report_place(
            place, f"{where}offset {offset}", key, offset, skipped, is_exact=is_exact
        )

    def _report_place(
        self,
        place: _Place,
        where: str,
        key: PartitionKey,
        offset: str,
        skipped: int | None,
        *,
        is_exact: bool,
    ) -> None:
        command = (
            f"nakadipy cursors reset --subscription {place.last_cut.subscription_id} "
            f"--partition {partition_name(key)} --to {offset}"
        )
        if is_exact:
            advice = f"To skip that one event, run `{command}`"
        else:
            advice = (
                f"To lose no other event, run with {_ONE_AT_A_TIME} until this message names a "
                "single one. Or skip all uncommitted events through that offset"
                f"{'' if skipped is None else f' ({skipped:,})'} with `{command}`"
            )
        fields = {"event_type": key[0], "partition": key[1], "offset": offset, "command": command}
        self._report(place, where, advice, fields)

    def _report_suspects(self, place: _Place, positions: Mapping[PartitionKey, str]) -> None:
        named = [f"{partition_name(key)} after {offset}" for key, offset in positions.items()]
        first = partition_name(next(iter(positions)))
        advice = (
            f"To find it, run on one partition at a time, as with NAKADION_PARTITIONS={first}, "
            f"and with {_ONE_AT_A_TIME}"
        )
        self._report(place, f"before the next batch of one of: {first_few(named)}", advice, {})

    def _report(self, place: _Place, where: str, advice: str, fields: Mapping[str, str]) -> None:
        if place.last_cut.cursor is None:
            advice = f"If other consumers fail too, wait for Nakadi or its proxy instead. {advice}"
        place.explanation = f"each stream is cut {where}. {_CAUSE}. {advice}"
        if place.cuts == _CUTS_UNTIL_STUCK and place.last_cut.key is not None:
            self._throttle.reset()  # a new place is news
        if self._throttle.due(place.last_cut.key):
            self._context.log.error(
                "the stream is cut at the same place again and again",
                cuts=place.cuts,
                **fields,
                detail=place.explanation,
            )
