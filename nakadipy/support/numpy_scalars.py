"""Takes numpy's numbers, booleans and strings for Python's, without ever importing numpy."""

import sys
from typing import Any

# By `dtype.kind`. Times are left out, since they would turn into numbers of an unstated unit.
_PLAIN_TYPES = {"b": bool, "i": int, "u": int, "f": float, "U": str}


def plain_scalar(value: Any) -> Any:
    """Returns Python's equal of a numpy scalar that has one, and any other value as it is."""
    scalar = getattr(sys.modules.get("numpy"), "generic", None)  # without numpy there is none
    if scalar is None or not isinstance(value, scalar):
        return value
    item = value.item()
    return item if type(item) is _PLAIN_TYPES.get(value.dtype.kind) else value
