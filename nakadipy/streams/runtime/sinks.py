"""Writes records to a topic."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from nakadipy.kafka.messages import Headers, as_headers
from nakadipy.streams.checks import is_name
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.runtime.code import Code, Fields
from nakadipy.streams.runtime.computed_topics import IN_KAFKA
from nakadipy.streams.runtime.plan import Sink
from nakadipy.streams.runtime.record_collector import Outgoing, RecordCollector
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.contextual import carrying, context_serde_in
from nakadipy.streams.serdes.windowed import WindowedKeys, window_bytes
from nakadipy.support.unrun import require_run

if TYPE_CHECKING:
    from nakadipy.service.lifecycle import Service


class SinkWriter:
    """Serializes the records that reach a sink, and chooses their topic and partition.

    Args:
        label: What errors call the sink.
    """

    def __init__(
        self, sink: Sink, collector: RecordCollector, label: str, services: Mapping[str, "Service"]
    ) -> None:
        self._label = label
        location = f"topic {sink.topic!r}" if isinstance(sink.topic, str) else "its topic"
        self._sink = sink
        self._topic = sink.topic if isinstance(sink.topic, str) else sink.topic.as_callable()
        self._collector = collector
        bind = checked_serde if sink.is_internal else BoundSerde
        self._keys = bind(sink.key_serde, "key", location)
        self._values = bind(sink.value_serde, "value", location)
        self._write_event = sink.endpoint and sink.endpoint.value_writer(
            sink.value_serde, services.get(sink.endpoint.topic)
        )
        self._windowed = sink.key_serde if isinstance(sink.key_serde, WindowedKeys) else None
        self._needs_context = any(map(context_serde_in, (sink.key_serde, sink.value_serde)))

    def write(self, code: Code, record: Fields) -> None:
        """Adds the statements that serialize a record, place it and send it."""
        this, is_computed = code.name_of("sink", self), not isinstance(self._topic, str)
        chosen = f"{this}._chosen({record.key}, {record.value})"
        topic, headers = code.name_of("topic", self._topic), record.headers
        if self._needs_context:
            topic = code.assign("topic", chosen) if is_computed else topic
            changed = code.variable("changed")
            with code.block(f"with {this}._in_context({headers}, {topic}) as {changed}"):
                key, value = self._write_dumps(code, record)
            headers = code.assign("headers", f"{code.name_of('as_headers', as_headers)}({changed})")
        else:
            key, value = self._write_dumps(code, record)
            topic = code.assign("topic", chosen) if is_computed else topic
        partition = None
        if self._sink.partitioner:
            partition = f"{this}._partitioned({topic}, {record.key}, {record.value})"
        elif self._windowed:  # so that a key's windows stay together
            place = code.name_of("partition_for", self._collector.partition_for)
            inner = f"{key}[:-{window_bytes(self._windowed)}]"
            partition = f"None if {key} is None else {place}({topic}, {inner})"
        partition = partition and code.assign("partition", partition)
        outgoing = Outgoing(partition, key, value, record.time_ms, headers)
        if isinstance(self._topic, str):
            self._collector.write_send(code, self._topic, outgoing)
        else:
            code.add(outgoing.sent(code, self._collector, topic))

    def _write_dumps(self, code: Code, record: Fields) -> tuple[str, str]:
        key = code.dump(self._keys, record.key)
        if self._write_event is None:
            return key, code.dump(self._values, record.value)
        return key, code.assign(
            "data", f"{code.name_of('dump', self._write_event)}({record.value})"
        )

    def _in_context(self, headers: Headers, topic: str) -> AbstractContextManager[Any]:
        is_fixed = isinstance(self._topic, str)
        return carrying(headers, None if is_fixed else topic.removeprefix(IN_KAFKA))

    def _partitioned(self, topic: str, key: Any, value: Any) -> int:
        choose, count = self._sink.partitioner, self._collector.partition_count(topic)
        assert choose is not None
        partition = choose(key, value, count)
        if type(partition) is not int or not 0 <= partition < count:
            require_run(TopologyError, f"the partitioner of {self._label}", choose, partition)
            raise ValueError(f"the partitioner chose {partition!r}, of {count} partitions")
        return partition

    def _chosen(self, key: Any, value: Any) -> str:
        assert not isinstance(self._topic, str)
        name = self._topic(key, value)
        if not is_name(name):
            raise ValueError(f"{name!r} cannot name a topic")
        return self._collector.computed_topic(name)
