"""Makes sure that what is written to a store or an internal topic comes back as it was."""

import copy
import time
from typing import Any, TypeVar

from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.service.logs import get_logger
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.differences import Difference, differences
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.inferred import is_conversion, is_plain_twin
from nakadipy.streams.serdes.plain import Bytes, Json, Number, Serde, String, Wrapping, is_model
from nakadipy.support.numpy_scalars import plain_scalar

S = TypeVar("S", bound=Serde)

_FIRST_WRITES = 1000
_SHARE_OF_TIME = 0.005
"""A comparison costs as much as several records do, so a busy store has only a sample checked."""
_MOST_SKIPPED = 498


def checked_serde(
    serde: Serde, role: str, location: str, *, must_be_readable: bool = False
) -> BoundSerde:
    """Returns a `BoundSerde` that reads back its first writes, and as many others as is cheap.

    A value that has changed is refused. If the change is one that the serde is there to make, it is
    only logged, once. So is a changed key, which still finds its entry and its partition.

    Args:
        must_be_readable: Whether to refuse a value that the serde cannot read at all. In a store it
            would end every start. In a topic it is a matter for `on_deserialization_error`.
    """
    serde = keeping_order(serde) if role == "value" else serde
    return BoundSerde(
        serde, role, location, _RoundTrip(serde, role, location, must_be_readable).check
    )


def rebound(bound: BoundSerde, serde: Serde) -> BoundSerde:
    """Returns a `BoundSerde` like this one, which is not a store's, for another serde."""
    return (checked_serde if bound.is_checked else BoundSerde)(serde, bound.role, bound.location)


class _RoundTrip:
    def __init__(self, serde: Serde, role: str, location: str, must_be_readable: bool) -> None:
        self._serde = serde
        self._core = innermost(serde)
        self._role = role
        self._location = location
        self._must_be_readable = must_be_readable
        self._to_check = _FIRST_WRITES
        self._skipped = 0
        self._checked_at = 0.0
        self._has_warned = False

    def check(self, value: Any, data: bytes) -> int:
        """Raises if a value has changed, and else returns how many writes need no check."""
        # If this one is refused and then skipped, no others like it may slip through.
        remaining, self._to_check = self._to_check, _FIRST_WRITES
        began = time.perf_counter()
        for difference in differences(value, self._read_back(value, data)):
            is_meant = self._is_meant(difference)
            if self._role == "value" and not is_meant:
                raise TypeError(str(difference))
            if (self._role == "value" or not is_meant) and not _is_declared(difference):
                self._warn(difference)
        self._to_check = max(0, remaining - 1)
        secs_per_write = max(1e-9, (began - self._checked_at) / (self._skipped + 1))
        self._checked_at = time.perf_counter()
        due = int((self._checked_at - began) / _SHARE_OF_TIME / secs_per_write)
        self._skipped = 0 if self._to_check else min(due, _MOST_SKIPPED)
        return self._skipped

    def _read_back(self, value: Any, data: bytes) -> Any:
        try:
            return self._serde.deserialize(data)
        except SchemaRegistryError:
            raise
        except Exception:
            if self._must_be_readable:
                raise
            return value

    def _is_meant(self, difference: Difference) -> bool:
        part, back, core = difference.part, difference.back, self._core
        if is_conversion(difference) or (is_model(type(part)) and isinstance(back, dict | list)):
            return True
        if isinstance(core, String | Bytes | Number):
            is_rounded = isinstance(core, Number) and core.code == "f" and isinstance(part, float)
            return is_rounded or bool(part == back)
        if isinstance(core, Json | Exact):  # a TypedDict is there to leave out other keys
            return difference.is_key and difference.is_lost and type(part) is str
        # A serde of the user's may round, or leave things out. But nobody means these.
        is_mapping = isinstance(part, dict) and type(back) is dict
        return not (is_mapping or (difference.is_key and not difference.is_lost))

    def _warn(self, difference: Difference) -> None:
        if not self._has_warned:
            self._has_warned = True
            get_logger().warning(
                f"a {self._role} does not come back as it was written",
                where=self._location,
                change=str(difference),
                advice=f"if later steps depend on that, give a {self._role}_serde that keeps it",
            )


def keeping_order(serde: S) -> S:
    """Returns a serde for values that leaves the keys of their dicts in their order.

    Typed JSON sorts them, which only keys need. The result reads and writes the same format.
    """
    if isinstance(serde, Json | Exact):
        return serde._keeping_order()  # type: ignore[return-value]
    if isinstance(serde, Wrapping) and isinstance(serde.inner, Json | Exact):
        twin = copy.copy(serde)
        object.__setattr__(twin, "inner", keeping_order(serde.inner))  # it may be frozen
        return twin
    return serde


def innermost(serde: Serde) -> Serde:
    """Returns the serde that the user chose, without those that the runtime has put around it."""
    return innermost(serde.inner) if isinstance(serde, Wrapping) else serde


def _is_declared(difference: Difference) -> bool:
    """Whether it is too plainly what was asked for to be worth a warning."""
    if is_plain_twin(difference):
        return True
    part, back = plain_scalar(difference.part), difference.back
    is_number = type(part) is not bool and isinstance(part, int | float) and type(back) is float
    return is_number or (type(part) is dict and is_model(type(back)))
