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
from nakadipy.streams.transducers.stack import DONE, Transducer
from nakadipy.streams.transducers.stateless import checking, unless_none
from nakadipy.support.unrun import Use

_Result = tuple[Any, Iterable[Any]]
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class _Stateful(Transducer):
    """A transducer made of functions, for `initial`, `step` and `complete` in that order."""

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
    """Returns a transducer that passes on a key's first `count` values, and then ends the key.

    Raises:
        TopologyError: `count` is not an int of at least 0.
    """

    def step(left: int, value: Any) -> _Result:
        if left > 1:
            return left - 1, [value]
        return DONE, [value] if left == 1 else []

    return _Stateful(f"take({at_least(count, 0, 'the count of take')})", lambda key: count, step)


def take_while(predicate: Callable[[Any], object]) -> Transducer:
    """Returns a transducer that passes values on for as long as `predicate(value)` is true.

    The first value that fails is not passed on, and ends the key for good.
    """
    check = checking(predicate, "take_while", Use.VERDICT, "value")
    return _Stateful(
        "take_while", _nothing, lambda _, v: (None, [v]) if check(predicate(v)) else (DONE, [])
    )


def take_nth(nth: int) -> Transducer:
    """Returns a transducer that passes on a key's first value, and every `nth` after it.

    Raises:
        TopologyError: `nth` is not an int of at least 1.
    """

    def step(position: int, value: Any) -> _Result:
        return (position + 1) % nth, [value] if position == 0 else []

    return _Stateful(f"take_nth({at_least(nth, 1, 'the step of take_nth')})", _zero, step)


def drop(count: int) -> Transducer:
    """Returns a transducer that leaves out a key's first `count` values.

    Raises:
        TopologyError: `count` is not an int of at least 0.
    """

    def step(left: int, value: Any) -> _Result:
        return max(0, left - 1), [value] if left == 0 else []

    return _Stateful(f"drop({at_least(count, 0, 'the count of drop')})", lambda key: count, step)


def drop_while(predicate: Callable[[Any], object]) -> Transducer:
    """Returns a transducer that leaves out a key's values until `predicate(value)` is false.

    That value and all later ones are passed on.
    """

    def step(is_open: bool | None, value: Any) -> _Result:
        return (True, [value]) if is_open or not check(predicate(value)) else (None, [])

    check = checking(predicate, "drop_while", Use.VERDICT, "value")
    return _Stateful("drop_while", _nothing, step)


def halt_when(
    predicate: Callable[[Any], object], last: Callable[[Any], Any] | None = None
) -> Transducer:
    """Returns a transducer that passes values on until one meets a condition, which ends the key.

    Args:
        predicate: The condition, a function of the value.
        last: A function that makes a final output of the value that met the condition. Without it,
            that value gives no output.
    """

    def step(_: None, value: Any) -> _Result:
        if not check(predicate(value)):
            return None, [value]
        return DONE, [check_last(last(value))] if last else []

    check = checking(predicate, "halt_when", Use.VERDICT, "value")
    if last:
        check_last = checking(last, "halt_when", Use.VALUE, "value")
    return _Stateful("halt_when", _nothing, step)


def distinct() -> Transducer:
    """Returns a transducer that leaves out every value that its key has had before.

    The state grows by 16 bytes for each distinct value, and is read for every record. Use it in a
    window if a key has many.
    """

    def step(seen: bytes, value: Any) -> _Result:
        digest, at = _digest(value), -1
        while (at := seen.find(digest, at + 1)) >= 0:
            if at % _DIGEST_BYTES == 0:
                return seen, []
        return seen + digest, [value]

    return _Stateful("distinct", lambda key: b"", step)


def dedupe() -> Transducer:
    """Returns a transducer that leaves out a value if it equals the key's previous one."""

    def step(previous: bytes | None, value: Any) -> _Result:
        digest = _digest(value)
        return digest, [] if digest == previous else [value]

    return _Stateful("dedupe", _nothing, step)


def interpose(separator: Any) -> Transducer:
    """Returns a transducer that passes on `separator` before each value of a key but the first."""

    def step(has_begun: bool | None, value: Any) -> _Result:
        return True, [detached(separator), value] if has_begun else [value]

    return _Stateful("interpose", _nothing, step)


def map_indexed(function: Callable[[int, Any], Any]) -> Transducer:
    """Returns a transducer that replaces each value with `function(index, value)`.

    The index counts each key's values from 0.
    """
    check = checking(function, "map_indexed", Use.VALUE, "index", "value")
    return _Stateful(
        "map_indexed", _zero, lambda index, v: (index + 1, [check(function(index, v))])
    )


def keep_indexed(function: Callable[[int, Any], Any]) -> Transducer:
    """Returns a transducer that passes on `function(index, value)`, unless that is None.

    The index counts each key's values from 0, including those that give no output.
    """
    check = checking(function, "keep_indexed", Use.VALUE, "index", "value")
    return _Stateful(
        "keep_indexed", _zero, lambda index, v: (index + 1, unless_none(check(function(index, v))))
    )


def partition_by(function: Callable[[Any], Any]) -> Transducer:
    """Returns a transducer that makes lists of consecutive values with equal `function(value)`.

    A list is passed on when the next one begins, its window closes, or an earlier transducer ends
    the key.
    """

    def step(state: tuple[bytes, list[Any]] | None, value: Any) -> _Result:
        digest = _digest(check(function(value)))
        if state is None or state[0] != digest:
            return (digest, [value]), held(state)
        state[1].append(value)
        return state, []

    def held(state: tuple[bytes, list[Any]] | None) -> list[Any]:
        return [state[1]] if state else []

    check = checking(function, "partition_by", Use.VALUE, "value")
    return _Stateful("partition_by", _nothing, step, held)


def partition_all(size: int) -> Transducer:
    """Returns a transducer that gathers a key's values into lists of `size`.

    A shorter list is passed on only when its window closes, or an earlier transducer ends the key.

    Raises:
        TopologyError: `size` is not an int of at least 1.
    """

    def step(group: list[Any], value: Any) -> _Result:
        group.append(value)
        return ([], [group]) if len(group) == size else (group, [])

    name = f"partition_all({at_least(size, 1, 'the size of partition_all')})"
    return _Stateful(name, lambda key: [], step, lambda group: [group] if group else [])


def random_sample(probability: float, *, seed: int = 0) -> Transducer:
    """Returns a transducer that passes on each value with a given probability.

    The draws follow from the seed and the key, so a replay picks the same values.

    Args:
        probability: A number from 0 to 1.
        seed: Change it to get another sample.

    Raises:
        TopologyError: `probability` is outside that range.
    """

    def step(last_draw: bytes, value: Any) -> _Result:
        draw = _digest(last_draw)
        is_picked = int.from_bytes(draw) < probability * 256**_DIGEST_BYTES
        return draw, [value] if is_picked else []

    if not isinstance(probability, int | float) or not 0 <= probability <= 1:
        raise TopologyError(f"the probability of random_sample is {probability!r}; use 0 to 1")
    return _Stateful("random_sample", lambda key: _digest([seed, key]), step)


def _nothing(key: Any) -> None:
    return None


def _zero(key: Any) -> int:
    return 0


def _digest(value: Any) -> bytes:
    """Returns a hash to keep in place of a value. It is small, and no later step can change it."""
    return hashlib.blake2b(_canonical(value), digest_size=_DIGEST_BYTES).digest()


def _canonical(value: Any) -> bytes:
    """Returns bytes that are the same for dicts and sets in any order, and for 1 and 1.0."""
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
