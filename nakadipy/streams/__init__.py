"""Stream processing in the manner of Kafka Streams.

Describe a topology with `StreamsBuilder`, or node by node with `Topology`. Run it on Kafka with
`StreamsApp`, or in a test with `nakadipy.testing.TopologyTestDriver`.

A program passes through the packages in this order:

- `dsl` has the streams and tables. Each call on them adds nodes to a graph.
- `topology` holds that graph, checks it, and cuts it into the sub-topologies of a plan.
- `operators` has what the DSL's steps do, and `transducers` the steps of `Stream.transduce`.
- `runtime` makes a task of each sub-topology and partition, and moves records through it.
- `state` has the tasks' stores, and `serdes` turns keys and values into bytes.
- `cluster` runs the tasks on Kafka for `app`: it assigns, restores, polls and commits.

Nothing here knows of Nakadi. A `NakadiSource` or `NakadiSink` plugs in through `endpoints`.
"""

from typing import TYPE_CHECKING

from nakadipy.kafka.errors import KafkaError, SchemaRegistryError, TopicError
from nakadipy.kafka.extra import require_extra
from nakadipy.kafka.messages import Message
from nakadipy.monitoring.health import AppState
from nakadipy.monitoring.metrics import ClockReading, StreamsMetrics
from nakadipy.settings.kafka import KafkaSettings, StreamsAppSettings
from nakadipy.streams import transducers
from nakadipy.streams.dsl.builder import StreamsBuilder
from nakadipy.streams.dsl.grouped import (
    CogroupedStream,
    GroupedStream,
    GroupedTable,
    WindowedCogroupedStream,
    WindowedStream,
)
from nakadipy.streams.dsl.stream import Stream
from nakadipy.streams.dsl.table import GlobalTable, Table
from nakadipy.streams.errors import (
    DeserializationError,
    LateRecordError,
    ProcessingError,
    QueryError,
    SerdeError,
    StateError,
    StreamsError,
    TopologyError,
)
from nakadipy.streams.records import Record, Windowed
from nakadipy.streams.runtime.failures import DeadLetterTopic, Failure
from nakadipy.streams.runtime.processor import Processor, ProcessorContext
from nakadipy.streams.runtime.punctuation import Schedule
from nakadipy.streams.serdes import Exact, Json, Serde, WindowedKeys, serde
from nakadipy.streams.serdes.contextual import ContextSerde, SerdeContext
from nakadipy.streams.serdes.schemas import Avro, JsonSchema, Protobuf
from nakadipy.streams.state.backend import Backend
from nakadipy.streams.state.queries import (
    ReadOnlyKeyValueStore,
    ReadOnlySessionStore,
    ReadOnlyWindowStore,
)
from nakadipy.streams.state.specs import StoreSpec, key_value_store, session_store, window_store
from nakadipy.streams.state.stores import KeyValueStore, SessionStore, WindowStore
from nakadipy.streams.topology.topology import Topology
from nakadipy.streams.windows import Hopping, JoinWindow, Session, Sliding, Tumbling
from nakadipy.support.lazy import lazy_names

if TYPE_CHECKING:
    from nakadipy.streams.app import StreamsApp
    from nakadipy.streams.cluster.assignment import Instance
else:  # these need the `kafka` extra, which a test of a topology does not
    _lazily, __dir__ = lazy_names(globals(), "app")

    def __getattr__(name):
        if name in __all__:
            require_extra()
        return _lazily(name)


__all__ = [
    "AppState",
    "Avro",
    "Backend",
    "ClockReading",
    "CogroupedStream",
    "ContextSerde",
    "DeadLetterTopic",
    "DeserializationError",
    "Exact",
    "Failure",
    "GlobalTable",
    "GroupedStream",
    "GroupedTable",
    "Hopping",
    "Instance",
    "JoinWindow",
    "Json",
    "JsonSchema",
    "KafkaError",
    "KafkaSettings",
    "KeyValueStore",
    "LateRecordError",
    "Message",
    "ProcessingError",
    "Processor",
    "ProcessorContext",
    "Protobuf",
    "QueryError",
    "ReadOnlyKeyValueStore",
    "ReadOnlySessionStore",
    "ReadOnlyWindowStore",
    "Record",
    "Schedule",
    "SchemaRegistryError",
    "Serde",
    "SerdeContext",
    "SerdeError",
    "Session",
    "SessionStore",
    "Sliding",
    "StateError",
    "StoreSpec",
    "Stream",
    "StreamsApp",
    "StreamsAppSettings",
    "StreamsBuilder",
    "StreamsError",
    "StreamsMetrics",
    "Table",
    "TopicError",
    "Topology",
    "TopologyError",
    "Tumbling",
    "WindowStore",
    "Windowed",
    "WindowedCogroupedStream",
    "WindowedKeys",
    "WindowedStream",
    "key_value_store",
    "serde",
    "session_store",
    "transducers",
    "window_store",
]
