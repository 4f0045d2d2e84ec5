"""The broker's state, behind one lock, with a method for each thing that a request can ask."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from nakadipy.local.access import Access
from nakadipy.local.event_types import binary, publishing, retention
from nakadipy.local.event_types.event_type import EventType, Rules
from nakadipy.local.event_types.log import NO_READER, PartitionKey, PartitionLog
from nakadipy.local.event_types.store import Store
from nakadipy.local.interference import Interference
from nakadipy.local.problems import ProblemError
from nakadipy.local.subscriptions import dead_letter_mode
from nakadipy.local.subscriptions import definitions as subscription_definitions
from nakadipy.local.subscriptions.low_level import LowLevelStream, starting_positions
from nakadipy.local.subscriptions.open_stream import OpenLowLevelStream, OpenStream
from nakadipy.local.subscriptions.registry import Registry
from nakadipy.local.subscriptions.slots import Slot
from nakadipy.local.subscriptions.stream_options import LowLevelOptions, StreamOptions
from nakadipy.local.subscriptions.subscription import StoredSubscription

_RESET_CHECK_SECS = 0.05


class Broker:
    """All event types and subscriptions of one embedded Nakadi. Any thread may call its methods.

    `changed` is the one lock, and also the condition on which threads wait for new events, commits
    and partition moves. It is reentrant, so a caller may hold it across several calls.
    """

    def __init__(self, max_bytes: int) -> None:
        self.changed = threading.Condition()
        self.access = Access()
        self.interference = Interference()
        self.serves_sandbox = False
        """Whether it also takes the requests that a sandbox diverts from the real Nakadi."""
        self.provided: set[str] = set()
        """The names of the event types that `provide_event_type` has created."""
        self.published: Counter[str] = Counter()
        """How many events each event type has got by `publish`."""
        self._open_streams: set[OpenStream] = set()
        self._store = Store(max_bytes)
        self._registry = Registry()

    def event_types(self) -> list[EventType]:
        with self.changed:
            return list(self._store.event_types.values())

    def event_type(self, name: str) -> EventType:
        with self.changed:
            return self._store.event_type(name)

    def create_event_type(self, request: dict[str, Any]) -> None:
        event_type = EventType(request, _timestamp())
        with self.changed:
            self._store.add(event_type)

    def provide_event_type(self, name: str) -> None:
        """Create a missing event type as one that adds metadata, and takes any event."""
        with self.changed:
            if name in self._store.event_types:
                return
            self.create_event_type(
                {
                    "name": name,
                    "owning_application": "nakadipy",
                    "category": "business",
                    "enrichment_strategies": ["metadata_enrichment"],
                    "schema": {"type": "json_schema", "schema": "{}"},
                }
            )
            # Even an open schema would refuse the metadata of a compacted event type.
            created = self.event_type(name)
            created.rules = Rules(created.definition, lambda event: None)
            self.provided.add(name)

    def update_event_type(self, name: str, request: dict[str, Any]) -> None:
        with self.changed:
            self.event_type(name).update(request, _timestamp())

    def add_schema(self, name: str, schema: dict[str, Any]) -> None:
        with self.changed:
            self.update_event_type(name, self.event_type(name).definition | {"schema": schema})

    def check_schema(self, name: str, text: str) -> dict[str, Any]:
        return self.event_type(name).check_schema(text, _timestamp())

    def delete_event_type(self, name: str) -> None:
        with self.changed:
            self.event_type(name)
            if self._subscriptions_to(name):
                raise ProblemError(409, f"Can't remove event type {name}, as it has subscriptions")
            del self._store.event_types[name]
            self.provided.discard(name)

    def prepare(
        self, name: str, body: bytes, flow_id: str, partition: str | None = None
    ) -> list[tuple[PartitionLog, publishing.Item]]:
        """Validate, partition and enrich a batch, and pair each event with the log that gets it.

        The checks are slow, so they run without the lock. `publish` then writes the batch.
        """
        event_type = self.event_type(name)
        if partition is not None and partition not in event_type.logs:
            raise ProblemError(422, f"non existing partition {partition}")
        items = publishing.prepare(
            event_type, body, flow_id=flow_id, now=_timestamp(), partition=partition
        )
        return [(event_type.logs[str(item.partition)], item) for item in items]

    def prepare_binary(
        self, name: str, body: bytes, flow_id: str
    ) -> list[tuple[PartitionLog, publishing.Item]]:
        """Do what `prepare` does, for a batch in Avro's binary form."""
        event_type = self.event_type(name)
        items = binary.prepare(event_type, body, flow_id=flow_id, now=_timestamp())
        return [(event_type.logs[str(item.partition)], item) for item in items]

    def append(
        self, events: Iterable[tuple[PartitionLog, bytes]], reader: str | None = None
    ) -> None:
        with self.changed:
            self._store.append(events, time.monotonic(), reader)
            self.changed.notify_all()

    def publish(
        self, name: str, batch: Iterable[tuple[PartitionLog, publishing.Item]], reader: str | None
    ) -> None:
        """Write a prepared batch. A redrive also joins the streams of its subscription."""
        with self.changed:
            events = [(log, item.stored) for log, item in batch]
            self.append(events, reader)
            if events:
                self.published[name] += len(events)
            if name == dead_letter_mode.REDRIVE and reader in self._registry.existing:
                self._registry.existing[reader].attach(self._logs_of(name), time.monotonic())

    def delete_events(self, name: str, body: bytes) -> None:
        """Write a tombstone for each event of a batch."""
        event_type = self.event_type(name)
        items = publishing.prepare_tombstones(event_type, body)
        self.append(((event_type.logs[str(item.partition)], b"") for item in items), NO_READER)

    def events(self, name: str) -> list[bytes]:
        with self.changed:
            return self._store.events(name)

    def expire_events(self) -> None:
        with self.changed:
            retention.expire(self._store.event_types.values(), time.monotonic())

    def subscription(self, subscription_id: str) -> StoredSubscription:
        with self.changed:
            return self._registry.get(subscription_id)

    def cached_subscription(self, subscription_id: str) -> StoredSubscription:
        """Return a subscription as most of Nakadi's requests find it, even if it was deleted."""
        with self.changed:
            return self._registry.cached(subscription_id, time.monotonic())

    def create_subscription(self, request: dict[str, Any]) -> tuple[StoredSubscription, bool]:
        """Return the subscription that the request describes, and whether it had to be created."""
        wanted = subscription_definitions.parse(request)
        with self.changed:
            for existing in self._registry.existing.values():
                if subscription_definitions.is_same(wanted, existing.definition):
                    return existing, False
            logs = self._store.logs_for_subscription(wanted["event_types"])
            positions = subscription_definitions.initial_positions(wanted, logs)
            definition = subscription_definitions.created(wanted, _timestamp())
            subscription = StoredSubscription(definition, logs, positions, self._keep_letter)
            self._registry.existing[subscription.id] = subscription
            self._provide_queue(definition)
            return subscription, True

    def subscriptions(self) -> list[StoredSubscription]:
        """Return all subscriptions, the newest first."""
        with self.changed:
            return list(reversed(self._registry.existing.values()))

    def update_subscription(self, subscription_id: str, request: dict[str, Any]) -> None:
        wanted = subscription_definitions.parse(request)
        with self.changed:
            subscription = self.subscription(subscription_id)
            subscription.definition = subscription_definitions.updated(
                subscription.definition, wanted, _timestamp()
            )
            self._provide_queue(subscription.definition)

    def delete_subscription(self, subscription_id: str) -> None:
        with self.changed:
            self._registry.delete(subscription_id, time.monotonic())
            self.changed.notify_all()

    def cursors(self, subscription_id: str) -> list[dict[str, str]]:
        with self.changed:
            return self.cached_subscription(subscription_id).cursors()

    def stats(self, subscription_id: str, *, time_lag: bool = False) -> list[dict[str, Any]]:
        with self.changed:
            subscription = self.cached_subscription(subscription_id)
            for name in subscription.definition["event_types"]:
                self.event_type(name)  # those of a deleted subscription may be gone
            return subscription.stats(time.monotonic(), time_lag=time_lag)

    def commit(
        self, subscription_id: str, stream_id: str, items: list[dict[str, str]]
    ) -> list[bool]:
        with self.changed:
            positions = [self._position(item) for item in items]
            if not positions:
                raise ProblemError(422, "Cursors are empty")
            subscription = self.cached_subscription(subscription_id)
            try:
                uuid.UUID(stream_id)
            except ValueError:
                raise ProblemError(
                    422, f"Stream id has to be valid UUID, but `{stream_id} was provided"
                ) from None
            self.changed.notify_all()
            self._check_connections(subscription)
            is_missed = self.interference.is_commit_missed
            try:
                return subscription.commit(stream_id, positions, time.monotonic(), is_missed)
            except ProblemError:
                if stream_id not in subscription.stream_ids:
                    self._registry.evict(subscription_id)
                raise

    def reset_cursors(self, subscription_id: str, offsets: Mapping[PartitionKey, str]) -> None:
        """Close the subscription's streams, wait until they are gone, and move its cursors."""
        with self.changed:
            subscription = self.subscription(subscription_id)
            for name, _ in offsets:
                self._store.event_type(name, status=422)
            positions = {key: subscription.log(key).position_of(at) for key, at in offsets.items()}
            self._check_connections(subscription)
            subscription.begin_reset(positions, time.monotonic())
            self.changed.notify_all()
            if positions:
                self._await_reset(subscription)

    def repartition(self, name: str, count: int, *, wait: bool) -> None:
        """Add partitions, close the streams that read the event type, and maybe wait for them."""
        with self.changed:
            self.event_type(name).repartition(count)
            readers = self._subscriptions_to(name)
            for subscription in readers:
                self._check_connections(subscription)
                subscription.repartition(self._logs_of(name), time.monotonic())
            self.changed.notify_all()
            if wait:
                for subscription in readers:
                    self._await_reset(subscription)

    def open_stream(self, subscription_id: str, options: StreamOptions) -> OpenStream:
        with self.changed:
            subscription = self.cached_subscription(subscription_id)
            if not self._store.event_types.keys() >= set(subscription.definition["event_types"]):
                raise ProblemError(503, "Failed to continue streaming")
            stream = subscription.open_stream(options, time.monotonic())
            self.changed.notify_all()
            opened = OpenStream(self.changed, subscription, stream, self._open_streams.discard)
            self._open_streams.add(opened)
            return opened

    def open_low_level_stream(
        self, name: str, cursors: str | None, parameters: dict[str, str]
    ) -> OpenLowLevelStream:
        with self.changed:
            if name not in self._store.event_types:
                raise ProblemError(404, "topic not found")
            start = starting_positions(self.event_type(name).logs, cursors)
            stream = LowLevelStream(LowLevelOptions.parse(parameters), start, time.monotonic())
            return OpenLowLevelStream(self.changed, stream)

    def open_streams(self, subscription_id: str | None) -> list[OpenStream]:
        with self.changed:
            if subscription_id is None:
                return list(self._open_streams)
            wanted = self._registry.get(subscription_id, or_deleted=True).id
            return [stream for stream in self._open_streams if stream.subscription_id == wanted]

    def force_hand_over(self, subscription_id: str | None) -> None:
        with self.changed:
            chosen = self._registry.all()
            if subscription_id is not None:
                chosen = [self._registry.get(subscription_id, or_deleted=True)]
            for subscription in chosen:
                subscription.force_hand_over(time.monotonic())
            self.changed.notify_all()

    def close(self) -> None:
        self.interference.close()
        with self.changed:
            for subscription in self._registry.all():
                subscription.end_streams()
            self.changed.notify_all()

    def _logs_of(self, name: str) -> dict[PartitionKey, PartitionLog]:
        return {(name, log.partition): log for log in self.event_type(name).logs.values()}

    def _provide_queue(self, definition: dict[str, Any]) -> None:
        """Create the letters' event type if this subscription is the first to need it."""
        mode = dead_letter_mode.DeadLetterMode.of(definition)
        if mode and mode.keeps_letters and dead_letter_mode.QUEUE not in self._store.event_types:
            self.create_event_type(dead_letter_mode.QUEUE_DEFINITION)

    def _keep_letter(self, slot: Slot, position: int) -> None:
        body = b"[%b]" % dead_letter_mode.letter(slot, position, _timestamp())
        name = dead_letter_mode.QUEUE
        self.publish(name, self.prepare(name, body, uuid.uuid4().hex), None)

    def _subscriptions_to(self, name: str) -> list[StoredSubscription]:
        return [
            each
            for each in self._registry.existing.values()
            if name in each.definition["event_types"]
        ]

    def _check_connections(self, subscription: StoredSubscription) -> None:
        """Look at the sockets before a request makes streams write, so that a write can fail.

        A stream's own thread looks too, but a client that hangs up and then commits is quicker.
        """
        for stream in list(self._open_streams):
            if stream.subscription_id == subscription.id:
                stream.check_connection()

    def _await_reset(self, subscription: StoredSubscription) -> None:
        while subscription.resetting:
            # The thread of a stream whose client does not read is slow to notice its deadline.
            self.changed.wait(_RESET_CHECK_SECS)
            if subscription.advance(time.monotonic()):
                self.changed.notify_all()

    def _position(self, cursor: Mapping[str, str]) -> tuple[PartitionKey, int]:
        name, partition = cursor["event_type"], cursor["partition"]
        # An unknown partition is refused later, after the checks that Nakadi makes first.
        logs = self._store.event_type(name, status=422).logs
        log = logs.get(partition) or PartitionLog(name, partition)
        return (name, partition), log.position_of(cursor["offset"])


def _timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
