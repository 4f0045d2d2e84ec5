"""A serde at work in one place, which its errors name."""

from typing import Any

import pydantic

from nakadipy.streams.errors import SerdeError
from nakadipy.streams.serdes.plain import Serde
from nakadipy.text import printable

_MAX_REASON_CHARS = 300


class Placed:
    """None stays None in both directions."""

    def __init__(self, serde: Serde, role: str, place: str) -> None:
        self._serialize = serde.serialize
        self._deserialize = serde.deserialize
        self._role = role
        self._place = place

    def dump(self, value: Any) -> Any:
        if value is None:
            return None
        try:
            data = self._serialize(value)
            if type(data) is not bytes:
                raise TypeError(f"its serde returned a {type(data).__name__}, not bytes")
        except Exception as error:
            raise SerdeError(
                f"a {self._role} of type {type(value).__name__} cannot be written to "
                f"{self._place}: {_reason(error)}. Give that step a {self._role}_serde that fits"
            ) from None
        return data

    def load(self, data: bytes | None) -> Any:
        try:
            return None if data is None else self._deserialize(data)
        except Exception as error:
            raise SerdeError(
                f"a {self._role} of {self._place} does not fit its {self._role}_serde: "
                f"{_reason(error)}"
            ) from None


def _reason(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):  # its own text quotes the value
        faults = error.errors(include_input=False, include_url=False)
        text = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    else:
        text = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    return printable(text or type(error).__name__, _MAX_REASON_CHARS)
