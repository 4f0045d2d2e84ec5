"""Writes records to a topic."""

from nakadipy.streams.checks import is_name
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import Record
from nakadipy.streams.runtime.plan import Sink
from nakadipy.streams.runtime.record_collector import RecordCollector
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.windowed import WindowedKeys
from nakadipy.support.unrun import require_run


class SinkWriter:
    """Serializes the records that reach a sink, and chooses their topic and partition."""

    def __init__(self, sink: Sink, collector: RecordCollector) -> None:
        location = f"topic {sink.topic!r}" if isinstance(sink.topic, str) else "its topic"
        self._sink = sink
        self._topic = sink.topic if isinstance(sink.topic, str) else sink.topic.as_callable()
        self._collector = collector
        bind = checked_serde if sink.is_internal else BoundSerde
        self._keys = bind(sink.key_serde, "key", location)
        self._dump_value = (
            bind(sink.value_serde, "value", location).dump
            if sink.endpoint is None
            else sink.endpoint.value_writer(sink.value_serde)
        )
        self._windowed = sink.key_serde if isinstance(sink.key_serde, WindowedKeys) else None

    def write(self, record: Record) -> None:
        key, value = self._keys.dump(record.key), self._dump_value(record.value)
        topic = self._topic
        if not isinstance(topic, str):
            name = topic(record.key, record.value)
            if not is_name(name):
                raise ValueError(f"{name!r} cannot name a topic")
            topic = self._collector.computed_topic(name)
        partition = None
        if choose := self._sink.partitioner:
            count = self._collector.partition_count(topic)
            partition = choose(record.key, record.value, count)
            if type(partition) is not int or not 0 <= partition < count:
                role = f"the partitioner of {self._sink.name}"
                require_run(TopologyError, role, choose, partition)
                raise ValueError(f"the partitioner chose {partition!r}, of {count} partitions")
        elif self._windowed and key is not None:  # so that a key's windows stay together
            partition = self._collector.partition_for(topic, self._windowed.without_window(key))
        self._collector.send(topic, partition, key, value, record.timestamp_ms, record.headers)
