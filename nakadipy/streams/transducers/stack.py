"""What a transducer is, and how a stack of them runs over one key's state."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final

from nakadipy.streams.errors import SerdeError, StateError, TopologyError
from nakadipy.streams.records import detached
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.plain import Envelopes, Serde
from nakadipy.streams.signatures import refuse_async, taking
from nakadipy.support.text import printable
from nakadipy.support.unrun import Use, require_run

_FINGERPRINT_BYTES = 8
_NOT_OUTPUTS = (str, bytes, dict)


class _Done(Enum):
    DONE = "done"


DONE: Final = _Done.DONE
"""What `Transducer.step` returns as the state to end a key's sequence.

The later transducers then pass on what they hold, and the key's further values are ignored.
"""


class Transducer(ABC):
    """A step that turns a sequence of values into another, one value at a time.

    Subclass it and write `step`. One instance serves all keys, so everything that it remembers must
    be in the state, and nothing on `self`. The state may hold what `Exact` can store, and the
    classes in `transduce(types=...)`.

    Attributes:
        is_stateful: Set it to False if the state is never used. A stack of only such transducers
            needs no store and no repartitioning, unless it is windowed.
    """

    is_stateful = True

    @property
    def identity(self) -> str:
        """A text that stands for the meaning of the state. By default it is the class's name.

        State that was stored under another identity is refused with a `StateError`. Override it to
        include any parameter or version on which the state depends.
        """
        return type(self).__name__

    def initial(self, key: Any) -> Any:
        """Returns the state for a key's first value. By default it is None.

        Args:
            key: The record's key, which is a `Windowed` in a windowed stream.
        """
        return None

    @abstractmethod
    def step(self, state: Any, value: Any) -> tuple[Any, Iterable[Any]]:
        """Takes one value of a key.

        Args:
            state: What `initial` or the last call for this key returned.
            value: The next value.

        Returns:
            A tuple of the new state, or `DONE` to end the key, and the values to pass on.
        """

    def complete(self, state: Any) -> Iterable[Any]:
        """Returns the values that a state still holds, when no more will come. By default, none.

        It is called when a window closes, or when an earlier transducer ends the key.
        """
        return ()


@dataclass(frozen=True)
class StoredStates(Envelopes):
    """The value serde of a stack's store."""

    inner: Serde

    def with_contents(self, data: bytes, change: Callable[[bytes], bytes]) -> bytes:
        """Changes the list of states. A stack without state has stored nothing."""
        return data and data[:_FINGERPRINT_BYTES] + change(data[_FINGERPRINT_BYTES:])


class Stack:
    """Several transducers that run as one step, with one stored state for each key.

    That state is a fingerprint of their identities, followed by the list of their states, or by
    None once the key is done.
    """

    def __init__(self, steps: Sequence[Transducer], serde: Exact) -> None:
        if not steps:
            raise TopologyError("transduce needs at least one step, such as transducers.dedupe()")
        for step in steps:
            if not isinstance(step, Transducer):
                name = getattr(step, "__name__", type(step).__name__)
                raise TopologyError(
                    f"{name} is no transducer; call it, or wrap it in transducers.map"
                )
            taking(step.step, f"{step.identity}.step", "state", "value")
            taking(step.initial, f"{step.identity}.initial", "key")
            refuse_async(step.complete, f"{step.identity}.complete")
        self.steps = tuple(steps)
        self._serde = serde
        self._shape = ", ".join(step.identity for step in steps)
        self._fingerprint = hashlib.blake2b(
            self._shape.encode(), digest_size=_FINGERPRINT_BYTES
        ).digest()
        self.is_stateful = any(step.is_stateful for step in steps)

    def take(self, key: Any, stored: bytes | None, value: Any) -> tuple[bytes | None, list[Any]]:
        """Runs one value through the stack, and returns the key's new state and the outputs."""
        states = (
            [step.initial(key) for step in self.steps] if stored is None else self._load(stored)
        )
        outputs: list[Any] = []
        if states is not None and not self._push(states, 0, [value], outputs):
            self._complete(states, outputs)
            states = None
        return self._dump(states) if self.is_stateful else b"", outputs

    def flush(self, stored: bytes) -> list[Any]:
        """Returns the outputs that a state still holds, for a window that closes."""
        outputs: list[Any] = []
        if self.is_stateful and (states := self._load(stored)) is not None:
            self._complete(states, outputs)
        return outputs

    def _push(
        self, states: list[Any], index: int, values: Iterable[Any], outputs: list[Any]
    ) -> bool:
        """Runs values through the steps from `index` on. Returns False if one of those is done.

        It goes depth first, so that a step that is done stops even an endless supply of values.
        """
        if index == len(self.steps):
            outputs.extend(values)
            return True
        step = self.steps[index]
        for value in values:
            result = step.step(states[index], value)
            if type(result) is not tuple or len(result) != 2 or isinstance(result[1], _NOT_OUTPUTS):
                require_run(TopologyError, step.identity, step.step, result, Use.VALUE)
                raise TypeError(f"{step.identity}.step must return (state, [outputs])")
            states[index], passed = result
            if step.is_stateful:  # they may be parts of its state
                passed = map(detached, passed)
            if not self._push(states, index + 1, passed, outputs) or states[index] is DONE:
                return False
        return True

    def _complete(self, states: list[Any], outputs: list[Any]) -> None:
        """Pushes what each step holds through the later ones, unless it or one of them is done."""
        for index, step in enumerate(self.steps):
            if not any(state is DONE for state in states[index:]):
                held = step.complete(states[index])
                require_run(TopologyError, step.identity, step.complete, held, Use.VALUE)
                self._push(states, index + 1, held, outputs)

    def _dump(self, states: list[Any] | None) -> bytes:
        try:
            return self._fingerprint + self._serde.serialize(states)
        except (TypeError, ValueError, RecursionError) as error:
            raise SerdeError(
                f"the state of [{self._shape}] would not come back as it is: "
                f"{printable(str(error), 300)}. List its classes in transduce(types=[...])"
            ) from None

    def _load(self, stored: bytes) -> list[Any] | None:
        if not self.is_stateful and not stored:
            return [None] * len(self.steps)
        if not stored.startswith(self._fingerprint):
            raise StateError(
                f"the stored state is not that of the steps [{self._shape}]. Put the earlier steps "
                "back, or give transduce a new name to start every key afresh"
            )
        try:
            return self._serde.deserialize(stored[_FINGERPRINT_BYTES:])  # type: ignore[no-any-return]
        except Exception as error:
            raise StateError(
                f"the state of [{self._shape}] cannot be read: {type(error).__name__}. Its classes "
                "must be in transduce(types=[...]), and still fit what was stored"
            ) from None
