"""Transducers: composable steps over the sequence of each key's values, as in Clojure.

Pass them to `Stream.transduce`. Each key has a state of its own, which is kept in a store. The
functions that they are given take the value, and never the key. Each raises `TopologyError` at once
if its function has the wrong parameters, or its number is out of range.

`stateless` and `stateful` have the ready-made transducers. `stack` has `Transducer`, the base class
for your own, and runs several as one step.

Example:
    from nakadipy.streams import StreamsBuilder, transducers
    from nakadipy.testing import TopologyTestDriver

    builder = StreamsBuilder()
    steps = transducers.dedupe(), transducers.partition_all(2)
    builder.stream("levels").transduce(*steps, name="pairs").to("out")

    with TopologyTestDriver(builder.build()) as driver:
        for level in (7, 7, 8):
            driver.send("levels", "tank", level)
        assert [record.value for record in driver.read("out")] == [[7, 8]]
"""

from nakadipy.streams.transducers.stack import DONE, Transducer
from nakadipy.streams.transducers.stateful import (
    dedupe,
    distinct,
    drop,
    drop_while,
    halt_when,
    interpose,
    keep_indexed,
    map_indexed,
    partition_all,
    partition_by,
    random_sample,
    take,
    take_nth,
    take_while,
)
from nakadipy.streams.transducers.stateless import cat, filter, keep, map, mapcat, remove, replace

__all__ = [
    "DONE",
    "Transducer",
    "cat",
    "dedupe",
    "distinct",
    "drop",
    "drop_while",
    "filter",
    "halt_when",
    "interpose",
    "keep",
    "keep_indexed",
    "map",
    "map_indexed",
    "mapcat",
    "partition_all",
    "partition_by",
    "random_sample",
    "remove",
    "replace",
    "take",
    "take_nth",
    "take_while",
]
