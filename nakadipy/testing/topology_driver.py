"""Runs a topology in a test: the production tasks, with a log in memory and a clock to move."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, Self

from nakadipy.kafka.messages import HeadersLike, Message, as_headers
from nakadipy.model import require_several
from nakadipy.streams.checks import millis, unknown
from nakadipy.streams.endpoints import SourceEndpoint
from nakadipy.streams.errors import StreamsError, TopologyError
from nakadipy.streams.records import Record
from nakadipy.streams.runtime.in_process import InProcessRun
from nakadipy.streams.runtime.inputs import as_millis
from nakadipy.streams.serdes.naming import JSON, SerdeLike
from nakadipy.streams.state.queries import (
    ReadOnlyKeyValueStore,
    ReadOnlySessionStore,
    ReadOnlyWindowStore,
)
from nakadipy.streams.topology.topology import Topology


class TopologyTestDriver:
    """`partitions` is one count for all topics, or counts by topic, with 1 for the others.

    Stores that choose no backend are in memory, unless `rocksdb`. Each call ends with a commit,
    which empties caches, unless `auto_commit` is off.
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
        self._over: str | None = None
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
        return self._wall_clock_ms

    @property
    def dropped(self) -> dict[str, int]:
        """How many records did not get through, by reason."""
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
        """Returns once it is through the whole topology. The serdes are its source's by default,
        and the timestamp is the wall clock's."""
        if topic not in (topics := self._run.plan.input_topics):
            raise unknown(topic, topics, "input topic")
        if partition is not None and partition not in range(
            count := self._run.partition_count(topic)
        ):
            raise ValueError(
                f"topic {topic!r} has the partitions 0 to {count - 1}, not {partition}"
            )
        keys, values = self._run.plan.serdes_of(topic, key_serde, value_serde)
        time_ms = self._wall_clock_ms if timestamp_ms is None else as_millis(timestamp_ms)
        message = keys.dump(key), values.dump(value), time_ms, as_headers(headers)
        with self._running():
            self._run.send(topic, partition, *message)

    def publish(self, event_type: str, events: Iterable[Any]) -> None:
        """As if they came through its `NakadiSource`, which gives them key, time and headers."""
        endpoints = self._run.plan.endpoints
        sources = {name: it for name, it in endpoints.items() if isinstance(it, SourceEndpoint)}
        if event_type not in sources:
            raise unknown(event_type, sources, "NakadiSource")
        require_several(events)
        for event in events:
            data = event if isinstance(event, bytes) else JSON.serialize(event)
            made = sources[event_type].as_message(data, self._wall_clock_ms)
            with self._running():
                self._run.send(event_type, None, made.key, data, made.timestamp_ms, made.headers)

    def read(
        self,
        topic: str,
        *,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
    ) -> list[Record]:
        """What was written since the last read, in that order. The serdes are its sink's by
        default; a dead-letter topic or a changelog gives bytes."""
        keys, values = self._run.plan.serdes_of(topic, key_serde, value_serde)
        records: list[Record] = [
            Record(
                keys.load(message.key),
                values.load(message.value),
                message.timestamp_ms,
                message.headers,
            )
            for message in self._unread[topic]
        ]
        del self._unread[topic]
        return records

    def read_raw(self, topic: str) -> list[Message]:
        """`read` as bytes, with each one's `partition` and `offset`."""
        self._run.plan.serdes_of(topic, None, None)
        return self._unread.pop(topic, [])

    def advance_wall_clock(self, duration: timedelta) -> None:
        step_ms = millis(duration, "the duration", least=0)
        with self._running():
            self._wall_clock_ms += step_ms

    def close_windows(self) -> None:
        """Move stream time to its end, so that all that waits for it is emitted."""
        with self._running():
            self._run.close_windows()

    def commit(self) -> None:
        with self._running():
            self._run.commit()

    def restart(self, topology: Topology | None = None, *, keep_folder: bool = False) -> None:
        """Commit, and go on as a new instance would: from the changelogs, with new processors.

        `topology` is a later version of the program. `keep_folder` leaves it the RocksDB files.
        """
        with self._running():
            self._run.restart(
                self._run.plan if topology is None else topology.plan(), keep_folder=keep_folder
            )

    def kv_store(self, name: str) -> ReadOnlyKeyValueStore[Any, Any]:
        return self._run.store(name, "key-value")  # type: ignore[no-any-return]

    def window_store(self, name: str) -> ReadOnlyWindowStore[Any, Any]:
        return self._run.store(name, "window")  # type: ignore[no-any-return]

    def session_store(self, name: str) -> ReadOnlySessionStore[Any, Any]:
        return self._run.store(name, "session")  # type: ignore[no-any-return]

    def close(self) -> None:
        self._over = "is closed"
        self._run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self._over:
            raise StreamsError(f"this driver {self._over}; make a new one")
        self._over = "has failed, as the application would have"
        yield
        self._run.process()
        self._run.tick()
        if self._auto_commit:
            self._run.commit()
        self._over = None
