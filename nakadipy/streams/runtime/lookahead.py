"""What the plan says of a source's records before they are read, and the work that this spares."""

from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter

import msgspec

from nakadipy.kafka.messages import Message
from nakadipy.streams.records import Undecoded
from nakadipy.streams.runtime.plan import Node, Source, Step, Subtopology
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.naming import JSON
from nakadipy.streams.state.layouts import KeyValueLayout
from nakadipy.streams.state.task_state import TaskState

_FEWEST_KEYS = 16
_MOST_KEYS = 2000
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode
_key_of = attrgetter("key")


def _reached(name: str, part: Subtopology, passes: str) -> Iterator[Node]:
    """The nodes that a node's records come to, through the operations with this attribute."""
    for node in part.nodes:
        if not isinstance(node, Source) and name in node.parents:
            if isinstance(node, Step) and getattr(node.operation, passes):
                yield from _reached(node.name, part, passes)
            else:
                yield node


class CheckedOnly(BoundSerde):
    """Stands in for plain JSON whose values no step looks at.

    A value that is not JSON must still reach the error policy, and a null must still be dropped.
    Checking an object's syntax takes a third of the time of decoding it.
    """

    def __init__(self, in_full: BoundSerde) -> None:
        super().__init__(in_full.serde, in_full.role, in_full.location)
        decode, load = in_full.decode, in_full.load

        def check(data: bytes) -> object:
            # The check of the syntax does not look at the characters within a text.
            if data[:1] != b"{" or not data.isascii():
                return decode(data)
            try:
                _check_syntax(data)
            except Exception:
                return decode(data)  # for the error, which the decoder words differently
            return Undecoded(data, load)

        self.decode = check


def needs_values(source: Source, part: Subtopology) -> bool:
    """Whether anything looks at the source's values, or only decoding can check them."""
    if source.timestamp is not None or source.value_serde != JSON:
        return True
    ends = _reached(source.name, part, "passes_values")
    return not all(isinstance(it, Step) and it.operation.ignores_values for it in ends)


class ReadAhead:
    """Reads the entries for an input's next keys from RocksDB, which is faster for many at once.

    It covers the key-value stores in which every record of the input is looked up by its own key.

    Attributes:
        at: The offset from which on it wants to see the queue again.
    """

    def __init__(self, source: Source, part: Subtopology, state: TaskState) -> None:
        self.at = 0
        steps = (it for it in _reached(source.name, part, "passes_keys") if isinstance(it, Step))
        names = {it.stores[0] for it in steps if it.stores and it.operation.reads_by_key}
        self._layouts = [
            store.layout
            for name, store in state.stores.items()
            if name in names
            and isinstance(store.layout, KeyValueLayout)
            and state.specs[name].key_serde == source.key_serde
        ]

    def look_at(self, queue: Sequence[Message]) -> None:
        count = min(len(queue), _MOST_KEYS)
        self.at = queue[count - 1].offset + 1
        if self._layouts and count >= _FEWEST_KEYS:
            keys = dict.fromkeys(map(_key_of, islice(queue, count)))
            for layout in self._layouts:
                layout.read_ahead(keys)
