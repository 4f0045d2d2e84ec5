"""The transducers that remember something of a key, if only that it is done."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic

from nakadipy.streams.checks import at_least
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import detached
from nakadipy.streams.signatures import taking
from nakadipy.streams.transducers.stack import DONE, Transducer
from nakadipy.streams.transducers.stateless import unless_none

_Result = tuple[Any, Iterable[Any]]
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class _Stateful(Transducer):
    name: str
    start: Callable[[Any], Any]
    advance: Callable[[Any, Any], _Result]
    flush: Callable[[Any], Iterable[Any]] | None = None

    @property
    def identity(self) -> str:
        return self.name

    def initial(self, key: Any) -> Any:
        return self.start(key)

    def step(self, state: Any, value: Any) -> _Result:
        return self.advance(state, value)

    def complete(self, state: Any) -> Iterable[Any]:
        return self.flush(state) if self.flush else ()


def take(count: int) -> Transducer:
    def step(left: int, value: Any) -> _Result:
        return left - 1 if left > 1 else DONE, [value] * (left > 0)

    return _Stateful(f"take({at_least(count, 0, 'the count of take')})", lambda key: count, step)


def take_while(predicate: Callable[[Any], object]) -> Transducer:
    """The first value that fails it ends the key for good."""
    taking(predicate, "take_while", "value")
    return _Stateful(
        "take_while", _nothing, lambda _, v: (None, [v]) if predicate(v) else (DONE, [])
    )


def take_nth(nth: int) -> Transducer:
    """The first value, and every `nth` after it."""

    def step(position: int, value: Any) -> _Result:
        return (position + 1) % nth, [value] * (position == 0)

    return _Stateful(f"take_nth({at_least(nth, 1, 'the step of take_nth')})", _zero, step)


def drop(count: int) -> Transducer:
    def step(left: int, value: Any) -> _Result:
        return max(0, left - 1), [value] * (left == 0)

    return _Stateful(f"drop({at_least(count, 0, 'the count of drop')})", lambda key: count, step)


def drop_while(predicate: Callable[[Any], object]) -> Transducer:
    def step(is_open: bool | None, value: Any) -> _Result:
        return (True, [value]) if is_open or not predicate(value) else (None, [])

    taking(predicate, "drop_while", "value")
    return _Stateful("drop_while", _nothing, step)


def halt_when(
    predicate: Callable[[Any], object], last: Callable[[Any], Any] | None = None
) -> Transducer:
    """The first value that meets it ends the key. `last` makes a final output of that value."""

    def step(_: None, value: Any) -> _Result:
        return (DONE, [last(value)] if last else []) if predicate(value) else (None, [value])

    for function in filter(None, (predicate, last)):
        taking(function, "halt_when", "value")
    return _Stateful("halt_when", _nothing, step)


def distinct() -> Transducer:
    """Each value once. The state grows by 16 bytes for each, so bound it with a window."""

    def step(seen: bytes, value: Any) -> _Result:
        digest, at = _digest(value), -1
        while (at := seen.find(digest, at + 1)) >= 0:
            if at % _DIGEST_BYTES == 0:
                return seen, []
        return seen + digest, [value]

    return _Stateful("distinct", lambda key: b"", step)


def dedupe() -> Transducer:
    """Leaves out a value that equals the one before it."""
    return _Stateful("dedupe", _nothing, lambda last, v: (now := _digest(v), [v] * (now != last)))


def interpose(separator: Any) -> Transducer:
    def step(has_begun: bool | None, value: Any) -> _Result:
        return True, [detached(separator), value] if has_begun else [value]

    return _Stateful("interpose", _nothing, step)


def map_indexed(function: Callable[[int, Any], Any]) -> Transducer:
    taking(function, "map_indexed", "index", "value")
    return _Stateful("map_indexed", _zero, lambda index, v: (index + 1, [function(index, v)]))


def keep_indexed(function: Callable[[int, Any], Any]) -> Transducer:
    taking(function, "keep_indexed", "index", "value")
    return _Stateful(
        "keep_indexed", _zero, lambda index, v: (index + 1, unless_none(function(index, v)))
    )


def partition_by(function: Callable[[Any], Any]) -> Transducer:
    """Lists of the neighbours for which `function` gives the same. One ends as the next begins."""

    def step(state: tuple[bytes, list[Any]] | None, value: Any) -> _Result:
        digest = _digest(function(value))
        if state is None or state[0] != digest:
            return (digest, [value]), held(state)
        state[1].append(value)
        return state, []

    def held(state: tuple[bytes, list[Any]] | None) -> list[Any]:
        return [state[1]] if state else []

    taking(function, "partition_by", "value")
    return _Stateful("partition_by", _nothing, step, held)


def partition_all(size: int) -> Transducer:
    """Lists of `size` values. A shorter one comes only when a window closes or the key is done."""

    def step(group: list[Any], value: Any) -> _Result:
        group.append(value)
        return ([], [group]) if len(group) == size else (group, [])

    name = f"partition_all({at_least(size, 1, 'the size of partition_all')})"
    return _Stateful(name, lambda key: [], step, lambda group: [group] if group else [])


def random_sample(probability: float, *, seed: int = 0) -> Transducer:
    """The draws follow from the seed and the key, so a replay picks the same values."""

    def step(last_draw: bytes, value: Any) -> _Result:
        draw = _digest(last_draw)
        return draw, [value] * (int.from_bytes(draw) < probability * 256**_DIGEST_BYTES)

    if not isinstance(probability, int | float) or not 0 <= probability <= 1:
        raise TopologyError(f"the probability of random_sample is {probability!r}; use 0 to 1")
    return _Stateful("random_sample", lambda key: _digest([seed, key]), step)


def _nothing(key: Any) -> None:
    return None


def _zero(key: Any) -> int:
    return 0


def _digest(value: Any) -> bytes:
    """Kept in place of a value: it is small, and no later step can change it."""
    return hashlib.blake2b(_canonical(value), digest_size=_DIGEST_BYTES).digest()


def _canonical(value: Any) -> bytes:
    """The same for dicts and sets in any order, and for 1 and 1.0, as Python's == has it."""
    parts: list[bytes]
    if isinstance(value, dict):
        kind, parts = "dict", sorted(_canonical([name, item]) for name, item in value.items())
    elif isinstance(value, set | frozenset):
        kind, parts = "set", sorted(map(_canonical, value))
    elif isinstance(value, list | tuple):
        kind, parts = "list", list(map(_canonical, value))
    elif type(value) is int or (type(value) is float and value.is_integer()):
        kind, parts = "number", [hex(int(value)).encode()]
    else:
        plain = value.model_dump() if isinstance(value, pydantic.BaseModel) else value
        kind, parts = type(value).__name__, [msgspec.msgpack.encode(plain, order="deterministic")]
    return msgspec.msgpack.encode([kind, parts])
