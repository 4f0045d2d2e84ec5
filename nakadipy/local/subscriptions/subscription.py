"""A subscription: its cursors, its streams, and who owns what."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress
from typing import Any

from nakadipy.local.event_types.log import PartitionKey, PartitionLog
from nakadipy.local.problems import ProblemError
from nakadipy.local.subscriptions.assignment import assign
from nakadipy.local.subscriptions.dead_letter_mode import DeadLetterMode
from nakadipy.local.subscriptions.slots import Slot
from nakadipy.local.subscriptions.stream_options import StreamOptions
from nakadipy.local.subscriptions.streams import ServedStream, ServedStreamState


class StoredSubscription:
    """The broker's side of a subscription: a slot for each partition, and the streams on them.

    `keep_letter` is given the slot and position of each event that the dead-letter mode sends to
    its queue, and may refuse it.
    """

    def __init__(
        self,
        definition: dict[str, Any],
        logs: Mapping[PartitionKey, PartitionLog],
        initial_positions: Mapping[PartitionKey, int],
        keep_letter: Callable[[Slot, int], None] = lambda slot, position: None,
    ) -> None:
        self.definition = definition
        self.id: str = definition["id"]
        self.slots: dict[PartitionKey, Slot] = {}
        """Empty until the first stream or reset. Only then is `read_from: end` given a position."""
        self._logs = dict(sorted(logs.items()))
        self._initial_positions = initial_positions
        self._keep_letter = keep_letter
        self._streams: dict[str, ServedStream] = {}
        self._reset_to: dict[PartitionKey, int] | None = None

    @property
    def partitions(self) -> list[PartitionKey]:
        return list(self._logs)

    @property
    def resetting(self) -> bool:
        return self._reset_to is not None

    @property
    def stream_ids(self) -> Collection[str]:
        return self._streams.keys()

    def afresh(self) -> "StoredSubscription":
        """Return this subscription as it was before its first stream."""
        return StoredSubscription(
            self.definition, self._logs, self._initial_positions, self._keep_letter
        )

    def log(self, key: PartitionKey) -> PartitionLog:
        event_type, partition = key
        if key in self._logs:
            return self._logs[key]
        if any(name == event_type for name, _ in self._logs):
            raise ProblemError(422, f"non existing partition {partition}")
        raise ProblemError(422, f"Event type does not belong to subscription: [{event_type}]")

    def open_stream(self, options: StreamOptions, now: float) -> ServedStream:
        self._check_named(options.partitions)
        self._initialise()
        self.advance(now)
        self._check_room(options.partitions)
        if self.resetting:
            raise ProblemError(409, "Resetting subscription cursors request is still in progress")
        for slot in self.slots.values():
            # What retention took is skipped. Only a cursor beyond the log is an error.
            slot.log.require_readable_after(max(slot.committed, slot.log.oldest - 1), 412)
        stream = ServedStream(options, self.slots.values(), now, DeadLetterMode.of(self.definition))
        self._streams[stream.id] = stream
        self._rebalance(now)
        return stream

    def advance(self, now: float) -> bool:
        """Apply the timeouts to every stream, and return whether partitions may have moved."""
        committed = self._commit_hidden(now) | self._skip_unprocessable(now)
        for stream in self._streams.values():
            stream.advance(now)
        closed = [
            key for key, stream in self._streams.items() if stream.state is ServedStreamState.CLOSED
        ]
        for key in closed:
            self._count_failures(self._streams.pop(key))
        if closed:
            self._rebalance(now)
        handed_over = self._hand_over(now)
        reset_is_due = self.resetting and not self._streams
        if reset_is_due:
            self._finish_reset(now)
        return bool(closed) or reset_is_due or committed or handed_over

    def begin_reset(self, positions: Mapping[PartitionKey, int], now: float) -> None:
        """Close every stream. `advance` moves the cursors once the last one is gone."""
        for key, position in positions.items():
            self.log(key).require_readable_after(position, 422)
        self._initialise()
        self.advance(now)
        if not positions:
            return
        if self.resetting:
            raise ProblemError(
                409, "Cursors reset is already in progress for provided subscription"
            )
        self._close_streams(dict(positions), now)

    def repartition(self, logs: Mapping[PartitionKey, PartitionLog], now: float) -> None:
        """Take in those of these partitions that are new, and close every stream as for a reset."""
        self._add_slots(logs)
        self._logs = dict(sorted({**self._logs, **logs}.items()))
        self._close_streams(self._reset_to or {}, now)

    def attach(self, logs: Mapping[PartitionKey, PartitionLog], now: float) -> None:
        """Stream these partitions too, as for a redrive. The stats and resets leave them out."""
        if self._add_slots(logs):
            self._rebalance(now)

    def force_hand_over(self, now: float) -> None:
        """Promise each partition to the next stream in turn, as `Faults.rebalance` describes.

        A stream that named its partitions takes no turn, and is promised its own again.
        """
        self.advance(now)
        ring = sorted(
            stream.id
            for stream in self._streams.values()
            if stream.state is ServedStreamState.STREAMING and not stream.options.partitions
        )
        successors = dict(zip(ring, ring[1:] + ring[:1], strict=True))
        for slot in self.slots.values():
            if holder := slot.next_owner or slot.owner:
                slot.promise_to(successors.get(holder, holder), now)
        self._hand_over(now)

    def commit(
        self,
        stream_id: str,
        positions: Sequence[tuple[PartitionKey, int]],
        now: float,
        is_missed: Callable[[], bool] = lambda: False,
    ) -> list[bool]:
        """Commit the positions, and return for each whether it moved its partition forward.

        If any of them is refused, none is committed. `is_missed` is asked for each partition that
        moves, and says whether the stream stops learning of that partition's commits.
        """
        self.advance(now)
        stream = self._streams.get(stream_id)
        if stream is None:
            raise ProblemError(422, f"Session with stream id {stream_id} not found")
        for (event_type, partition), position in positions:
            if (event_type, partition) not in self.slots:
                raise ProblemError(422, f"non existing partition {partition}")
            if self.slots[event_type, partition].owner != stream_id:
                raise ProblemError(
                    422,
                    f"Cursor T({event_type}:1:NULL)-P({partition})-O({position}) "
                    f"cannot be committed with stream id {stream_id}",
                )
        moved = [self.slots[key].store(position) for key, position in positions]
        # Nakadi stores each partition's cursor by itself, and the stream reacts to each in turn.
        for key in dict.fromkeys(key for key, _ in compress(positions, moved)):
            slot = self.slots[key]
            if stream.state is ServedStreamState.STREAMING and not slot.misses_commits:
                slot.misses_commits = is_missed()
            if not slot.misses_commits:
                stream.learn_of_commit(slot, now)
                stream.refill(now)
        self._hand_over(now)
        self.advance(now)
        return moved

    def end_streams(self) -> None:
        for stream in self._streams.values():
            stream.state = ServedStreamState.CLOSED

    def cursors(self) -> list[dict[str, str]]:
        return [slot.cursor(slot.committed) for slot in self.slots.values()]

    def lag(self) -> int:
        slots = (self.slots or self._first_slots()).values()
        return sum(min(slot.log.count, max(0, slot.log.newest - slot.committed)) for slot in slots)

    def uncommitted_tombstones(self) -> int:
        slots = (self.slots or self._first_slots()).values()
        return sum(slot.log.tombstones_after(slot.committed) for slot in slots)

    def stats(self, now: float, *, time_lag: bool) -> list[dict[str, Any]]:
        self.advance(now)
        partitions: dict[str, list[dict[str, Any]]] = {}
        for key in self._logs:
            described = {"partition": key[1], "state": "unassigned", "stream_id": ""}
            lag = self._slot_stats(self.slots[key], now, time_lag=time_lag) if self.slots else {}
            partitions.setdefault(key[0], []).append(described | lag)
        return [{"event_type": name, "partitions": items} for name, items in partitions.items()]

    def _slot_stats(self, slot: Slot, now: float, *, time_lag: bool) -> dict[str, Any]:
        lag = slot.log.newest - slot.committed
        stats: dict[str, Any] = {"unconsumed_events": lag}
        if time_lag:
            first = max(slot.committed + 1, slot.log.oldest)
            age = now - slot.log.time_of(first) if first <= slot.log.newest else 0
            stats["consumer_lag_seconds"] = int(age)
        if slot.owner is not None:
            direct = self._streams[slot.owner].options.partitions
            stats["state"] = "reassigning" if slot.next_owner else "assigned"
            stats["stream_id"] = slot.owner
            stats["assignment_type"] = "direct" if direct else "auto"
        return stats

    def _initialise(self) -> None:
        self.slots = self.slots or self._first_slots()

    def _first_slots(self) -> dict[PartitionKey, Slot]:
        return {key: Slot(log, self.id, self._start_of(key)) for key, log in self._logs.items()}

    def _add_slots(self, logs: Mapping[PartitionKey, PartitionLog]) -> bool:
        self._initialise()
        new = {key: Slot(log, self.id, -1) for key, log in logs.items() if key not in self.slots}
        self.slots.update(new)
        return bool(new)

    def _close_streams(self, reset_to: dict[PartitionKey, int], now: float) -> None:
        self._reset_to = reset_to
        for stream in self._streams.values():
            stream.close_gracefully("Resetting subscription cursors")
        self.advance(now)

    def _finish_reset(self, now: float) -> None:
        for key, position in (self._reset_to or {}).items():
            self.slots[key].committed = position
            self.slots[key].forget_failures()
            self.slots[key].give_to(None, now)
        self._reset_to = None

    def _start_of(self, key: PartitionKey) -> int:
        log = self._logs[key]
        edge = log.oldest - 1 if self.definition["read_from"] == "begin" else log.newest
        return self._initial_positions.get(key, edge)

    def _check_named(self, named: Sequence[PartitionKey]) -> None:
        if len(set(named)) < len(named):
            raise ProblemError(422, "Duplicated partition specified")
        if foreign := [key for key in named if key not in self._logs]:
            raise ProblemError(
                422,
                "Wrong partitions specified - some partitions don't belong to subscription: "
                + _listed(foreign),
            )

    def _check_room(self, named: Sequence[PartitionKey]) -> None:
        requests = [stream.options.partitions for stream in self._streams.values()]
        taken = {key for keys in requests for key in keys}
        if overlap := [key for key in named if key in taken]:
            raise ProblemError(
                409,
                "The following partitions are already requested by other stream(s) "
                f"of this subscription: {_listed(overlap)}",
            )
        if not named and requests.count(()) >= len(self.slots) - len(taken):
            raise ProblemError(
                409,
                f"No free slots for streaming available for subscription {self.id}. "
                f"Total slots: {len(self.slots)}",
            )

    def _commit_hidden(self, now: float) -> bool:
        """Commit past events meant for another subscription, since no consumer here will."""
        moved = False
        for slot in self.slots.values():
            last = slot.log.last_hidden_after(slot.settled, self.id)
            if slot.owner is not None and last > slot.settled and slot.store(last):
                moved = True
                if not slot.misses_commits:
                    self._streams[slot.owner].learn_of_commit(slot, now)
        return moved

    def _skip_unprocessable(self, now: float) -> bool:
        """Commit past the events that the dead-letter mode has given up on."""
        moved = False
        for slot in self.slots.values():
            if not slot.failures or slot.owner is None:
                continue
            stream = self._streams[slot.owner]
            mode = stream.dead_letter_mode
            if stream.state is ServedStreamState.STREAMING and mode and mode.gives_up_on(slot):
                moved |= self._skip_next(slot, stream, now, keep_letter=mode.keeps_letters)
        return moved

    def _skip_next(
        self, slot: Slot, stream: ServedStream, now: float, *, keep_letter: bool
    ) -> bool:
        upcoming = slot.buffered(slot.log.newest, 1)
        if not upcoming:
            return False
        try:
            if keep_letter:
                self._keep_letter(slot, upcoming[0])
        except ProblemError:
            stream.state = ServedStreamState.CLOSED  # and so will every later stream be
            return False
        slot.store(upcoming[0])
        stream.learn_of_commit(slot, now)
        return True

    def _count_failures(self, ended: ServedStream) -> None:
        # Nakadi counts in the closing state, so this mode never gets past an unreadable event.
        if ended.is_cut or not ended.dead_letter_mode:
            return
        for slot in self.slots.values():
            if slot.owner == ended.id and slot.outstanding:
                slot.failures += 1

    def _rebalance(self, now: float) -> None:
        plan = assign(
            {key: slot.next_owner or slot.owner for key, slot in self.slots.items()},
            {key for key, slot in self.slots.items() if slot.next_owner},
            {stream.id: stream.options.partitions for stream in self._streams.values()},
        )
        for key, holder in plan.items():
            slot = self.slots[key]
            if slot.owner not in self._streams:
                slot.give_to(holder, now)
            elif holder is None or holder == slot.owner:
                slot.next_owner, slot.hand_over_asked_at = None, math.inf
            else:
                slot.promise_to(holder, now)
        self._hand_over(now)

    def _hand_over(self, now: float) -> bool:
        ready = [slot for slot in self.slots.values() if slot.next_owner and not slot.outstanding]
        for slot in ready:
            slot.give_to(slot.next_owner, now)
        return bool(ready)


def _listed(keys: Sequence[PartitionKey]) -> str:
    return ", ".join(
        f"EventTypePartition{{eventType='{event_type}', partition='{partition}'}}"
        for event_type, partition in keys
    )
