"""Runs a topology in a test: the production tasks, with a log in memory and a clock to move."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import msgspec

from nakadipy.kafka.messages import HeadersLike, Message, as_headers
from nakadipy.model import require_several
from nakadipy.streams.checks import millis, unknown
from nakadipy.streams.endpoints import SourceEndpoint
from nakadipy.streams.errors import StreamsError, TopologyError
from nakadipy.streams.records import Record
from nakadipy.streams.runtime.in_process import InProcessRun
from nakadipy.streams.runtime.inputs import as_millis
from nakadipy.streams.serdes.contextual import carrying
from nakadipy.streams.serdes.naming import JSON, SerdeLike
from nakadipy.streams.state.queries import (
    ReadOnlyKeyValueStore,
    ReadOnlySessionStore,
    ReadOnlyWindowStore,
)
from nakadipy.streams.topology.topology import Topology
from nakadipy.support.sandbox import Sandbox


class TopologyTestDriver:
    """Runs a topology in a test, with no Kafka and no threads.

    The tasks are those of production, over a log in memory. Each call returns once all that follows
    from it has been processed. Use the driver in a `with` block, or call `close`.

    An error that would end the application, such as a `ProcessingError`, is raised from the call
    that causes it. After that, and after `close`, calls that process anything raise `StreamsError`.

    Args:
        topology: What to run.
        partitions: The number of partitions of every topic, or a dict of numbers by topic, with 1
            for the others. Several partitions show a missing `repartition`.
        wall_clock_ms: The wall clock's time at the start. Only `advance_wall_clock` moves it.
        rocksdb: Whether stores that choose no backend use RocksDB instead of memory. That needs the
            `kafka` extra.
        auto_commit: Whether each call ends with a commit, which empties the caches. Switch it off
            and call `commit` to see what a cache holds back.

    Raises:
        TopologyError: `topology` is no `Topology`, or cannot run with these partitions.

    Example:
        from nakadipy.streams import Record, StreamsBuilder
        from nakadipy.testing import TopologyTestDriver

        builder = StreamsBuilder()
        builder.stream("prices").filter(lambda price: price > 100).to("dear")

        with TopologyTestDriver(builder.build()) as driver:
            driver.send("prices", "pen", 2)
            driver.send("prices", "desk", 300, timestamp_ms=5)
            assert driver.read("dear") == [Record("desk", 300, 5)]
    """

    __test__ = False

    def __init__(
        self,
        topology: Topology,
        *,
        partitions: int | Mapping[str, int] = 1,
        wall_clock_ms: int = 0,
        rocksdb: bool = False,
        auto_commit: bool = True,
    ) -> None:
        if not isinstance(topology, Topology):
            raise TopologyError("the driver needs a Topology; call build() on a StreamsBuilder")
        self._wall_clock_ms = wall_clock_ms
        self._auto_commit = auto_commit
        self._unread: dict[str, list[Message]] = defaultdict(list)
        self._why_unusable: str | None = None
        """Why no more can be processed, as words that follow "this driver"."""
        with Sandbox():
            self._run = InProcessRun(
                topology.plan(),
                lambda message: self._unread[message.topic].append(message),
                lambda: self._wall_clock_ms,
                partitions=partitions,
                rocksdb=rocksdb,
                restartable=True,
            )

    @property
    def wall_clock_ms(self) -> int:
        """The time on the driver's wall clock, in milliseconds since 1970."""
        return self._wall_clock_ms

    @property
    def dropped(self) -> dict[str, int]:
        """How many records were dropped so far, by reason, such as `"late"` or `"null_key"`."""
        return dict(self._run.dropped)

    def send(
        self,
        topic: str,
        key: Any,
        value: Any,
        *,
        timestamp_ms: int | datetime | None = None,
        headers: HeadersLike = (),
        partition: int | None = None,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
    ) -> None:
        """Writes a record to an input topic, and processes it through the whole topology.

        Args:
            topic: A topic that the topology reads.
            key: The key, or None.
            value: The value, or None.
            timestamp_ms: The Kafka record's time, as milliseconds or an aware `datetime`. By
                default it is the wall clock's.
            headers: A dict, or pairs, of names and bytes or text.
            partition: Where to write it. By default the key decides, as with Java's producer.
            key_serde: How to write the key. By default it is the serde that the source reads with.
            value_serde: The same for the value. `"bytes"` lets a test send what cannot be read.

        Raises:
            TopologyError: The topology does not read this topic.
            ValueError: The topic has no such partition.
            SerdeError: The key or value does not fit its serde.
        """
        topics = self._run.plan.input_topics
        if topic not in topics:
            raise unknown(topic, topics, "input topic")
        count = self._run.partition_count(topic)
        if partition is not None and partition not in range(count):
            raise ValueError(
                f"topic {topic!r} has the partitions 0 to {count - 1}, not {partition}"
            )
        keys, values = self._run.plan.serdes_of(topic, key_serde, value_serde)
        time_ms = self._wall_clock_ms if timestamp_ms is None else as_millis(timestamp_ms)
        with carrying(as_headers(headers)) as sent:
            data = keys.dump(key), values.dump(value)
        number = self._run.default_partition(topic, data[0]) if partition is None else partition
        self._feed(Message(*data, time_ms, as_headers(sent), topic, number, -1), str(number))

    def publish(
        self, event_type: str, events: Iterable[Any], *, partition: str | int = "0"
    ) -> None:
        """Feeds events to a `NakadiSource`, which gives each its key, time and headers.

        An event with a `metadata.eid` gets the rest of Nakadi's metadata, at the wall clock's time.

        Args:
            event_type: The event type of one of the topology's sources.
            events: The events, each as an object that can be written as JSON, or as bytes.
            partition: The partition in Nakadi, which matters to `deliver`.

        Raises:
            TopologyError: The topology has no source for this event type.
            TypeError: `events` is a single event.
            ValueError: The source cannot make a record of an event.
        """
        endpoints = self._run.plan.endpoints
        sources = {name: it for name, it in endpoints.items() if isinstance(it, SourceEndpoint)}
        if event_type not in sources:
            raise unknown(event_type, sources, "NakadiSource")
        # Imported late, because a topology without a `NakadiSource` loads nothing of Nakadi's.
        from nakadipy.testing.metadata import with_metadata

        require_several(events)
        now = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self._wall_clock_ms)
        for event in events:
            data = event if isinstance(event, bytes) else JSON.serialize(event)
            data = with_metadata(data, event_type, str(partition), now=now)
            made = sources[event_type].as_message(data, self._wall_clock_ms, str(partition))
            number = self._run.default_partition(event_type, made.key)
            self._feed(msgspec.structs.replace(made, partition=number), str(partition))

    def hold(self, topic: str) -> None:
        """Lets a backlog build up: what is sent or published to the topic waits for `deliver`.

        Args:
            topic: A topic that the topology reads, or the event type of a `NakadiSource`.

        Raises:
            TopologyError: The topology does not read this topic.
        """
        plan = self._run.plan
        if topic not in plan.input_topics:
            raise unknown(topic, plan.input_topics, "input topic")
        with self._running():
            self._run.backlog.hold(topic, is_in_kafka=topic not in plan.endpoints)
            self._run.follow_backlog()

    def deliver(
        self, topic: str, partition: str | int | None = None, count: int | None = None
    ) -> None:
        """Processes what `hold` has kept waiting, unevenly, as Nakadi and Kafka deliver a backlog.

        Without a partition it delivers all, one whole partition after another, and ends the hold.

        Args:
            topic: The topic or event type that is held.
            partition: The partition to deliver. For a `NakadiSource` it is Nakadi's.
            count: How many of that partition's records to deliver. By default all.

        Raises:
            ValueError: The topic is not held, or `count` is given without a partition.
        """
        backlog = self._run.backlog
        if topic not in backlog.topics:
            raise ValueError(f"nothing of {topic!r} waits; call hold({topic!r}) before you send")
        if partition is None and count is not None:
            raise ValueError("count needs a partition")
        for origin in backlog.origins(topic) if partition is None else [str(partition)]:
            with self._running():
                for message in backlog.take(topic, origin, count):
                    self._write(message)
                self._run.follow_backlog()
        if partition is None:
            with self._running():
                backlog.release(topic)
                self._run.follow_backlog()

    def read(
        self,
        topic: str,
        *,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
    ) -> list[Record]:
        """Returns the records written to a topic since it was last read, in the order written.

        Args:
            topic: Any topic that the topology uses. Internal topics go without the application's
                id. A computed topic named like one of those, or like an event type, is
                `"kafka:<name>"`.
            key_serde: How to read the keys. By default it is the serde of the topic's source or
                sink, and bytes for a dead-letter topic or a changelog.
            value_serde: The same for the values.

        Raises:
            TopologyError: The topology has no such topic.
            SerdeError: A record does not fit the serdes. The records then stay unread.
        """
        keys, values = self._run.plan.serdes_of(topic, key_serde, value_serde)
        records: list[Record] = []
        for message in self._unread[topic]:
            with carrying(message.headers):
                key, value = keys.load(message.key), values.load(message.value)
            records.append(Record(key, value, message.timestamp_ms, message.headers))
        del self._unread[topic]
        return records

    def read_raw(self, topic: str) -> list[Message]:
        """Returns what `read` would, but as bytes and with each record's partition and offset.

        Raises:
            TopologyError: The topology has no such topic.
        """
        self._run.plan.serdes_of(topic, None, None)
        return self._unread.pop(topic, [])

    def advance_wall_clock(self, duration: timedelta) -> None:
        """Moves the wall clock on, and runs the wall-clock punctuators that fall due.

        Stream time moves too if the topology has `advance_on_idle`.

        Raises:
            TopologyError: The duration is negative, or not a whole number of milliseconds.
        """
        step_ms = millis(duration, "the duration", least=0)
        with self._running():
            self._wall_clock_ms += step_ms

    def close_windows(self) -> None:
        """Moves stream time to its end, so that everything that waits for it is emitted.

        Final results, suppressed updates and unmatched join records come out. Stream-time
        punctuators are called with that time too. Every window is closed afterwards.
        """
        with self._running():
            self._run.close_windows()

    def commit(self) -> None:
        """Empties the caches, and writes the changelogs. With `auto_commit`, every call does so."""
        with self._running():
            self._run.commit()

    def restart(self, topology: Topology | None = None, *, keep_folder: bool = False) -> None:
        """Commits, and goes on as a new instance would: from the changelogs, with new processors.

        Global stores stay as they are.

        Args:
            topology: A later version of the program to go on with. By default it is the same.
            keep_folder: Whether the RocksDB files stay, as in a restart on the same machine.
        """
        with self._running():
            self._run.restart(
                self._run.plan if topology is None else topology.plan(), keep_folder=keep_folder
            )

    def kv_store(self, name: str) -> ReadOnlyKeyValueStore[Any, Any]:
        """Returns a read-only view of all partitions of a key-value store.

        Raises:
            TopologyError: No store has this name, or it is of another kind.
        """
        return self._run.store(name, "key-value")  # type: ignore[no-any-return]

    def window_store(self, name: str) -> ReadOnlyWindowStore[Any, Any]:
        """Returns a read-only view of all partitions of a window store.

        Raises:
            TopologyError: No store has this name, or it is of another kind.
        """
        return self._run.store(name, "window")  # type: ignore[no-any-return]

    def session_store(self, name: str) -> ReadOnlySessionStore[Any, Any]:
        """Returns a read-only view of all partitions of a session store.

        Raises:
            TopologyError: No store has this name, or it is of another kind.
        """
        return self._run.store(name, "session")  # type: ignore[no-any-return]

    def close(self) -> None:
        """Closes the processors and the stores, and deletes the stores' files."""
        self._why_unusable = "is closed"
        with Sandbox():
            self._run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _feed(self, message: Message, origin: str) -> None:
        if message.topic in self._run.backlog.topics:
            self._run.backlog.add(message, origin)
            return
        with self._running():
            self._write(message)

    def _write(self, message: Message) -> None:
        self._run.send(
            message.topic,
            message.partition,
            message.key,
            message.value,
            message.timestamp_ms,
            message.headers,
        )

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Wraps a call, and then processes all that follows. An error in either ends the driver."""
        if self._why_unusable:
            raise StreamsError(f"this driver {self._why_unusable}; make a new one")
        self._why_unusable = "has failed, as the application would have"
        with Sandbox():  # a step may publish
            if self._run.backlog.topics:
                self._run.follow_backlog()
            yield
            self._run.process()
            self._run.tick()
            if self._auto_commit:
                self._run.commit()
        self._why_unusable = None
