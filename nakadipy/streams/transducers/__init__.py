"""Clojure's transducers, for `Stream.transduce`. Each key has a sequence, and a state, of its own.

Their functions take the value alone.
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
