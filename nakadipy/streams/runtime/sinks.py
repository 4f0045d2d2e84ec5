"""Writes records to a topic."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from nakadipy.kafka.messages import as_headers
from nakadipy.streams.checks import is_name
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import Record
from nakadipy.streams.runtime.computed_topics import IN_KAFKA
from nakadipy.streams.runtime.plan import Sink
from nakadipy.streams.runtime.record_collector import RecordCollector
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.contextual import carrying, context_serde_in
from nakadipy.streams.serdes.windowed import WindowedKeys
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
        self._dump_value = (
            bind(sink.value_serde, "value", location).dump
            if sink.endpoint is None
            else sink.endpoint.value_writer(sink.value_serde, services.get(sink.endpoint.topic))
        )
        self._windowed = sink.key_serde if isinstance(sink.key_serde, WindowedKeys) else None
        self._needs_context = any(map(context_serde_in, (sink.key_serde, sink.value_serde)))

    def write(self, record: Record) -> None:
        topic, headers = self._topic, record.headers
        if self._needs_context:
            computed = None
            if not isinstance(topic, str):
                topic = self._chosen(topic, record)
                computed = topic.removeprefix(IN_KAFKA)
            with carrying(headers, computed) as changed:
                key, value = self._keys.dump(record.key), self._dump_value(record.value)
            headers = as_headers(changed)
        else:
            key, value = self._keys.dump(record.key), self._dump_value(record.value)
            if not isinstance(topic, str):
                topic = self._chosen(topic, record)
        partition = None
        if choose := self._sink.partitioner:
            count = self._collector.partition_count(topic)
            partition = choose(record.key, record.value, count)
            if type(partition) is not int or not 0 <= partition < count:
                role = f"the partitioner of {self._label}"
                require_run(TopologyError, role, choose, partition)
                raise ValueError(f"the partitioner chose {partition!r}, of {count} partitions")
        elif self._windowed and key is not None:  # so that a key's windows stay together
            partition = self._collector.partition_for(topic, self._windowed.without_window(key))
        self._collector.send(topic, partition, key, value, record.timestamp_ms, headers)

    def _chosen(self, choose: Callable[[Any, Any], Any], record: Record) -> str:
        name = choose(record.key, record.value)
        if not is_name(name):
            raise ValueError(f"{name!r} cannot name a topic")
        return self._collector.computed_topic(name)
