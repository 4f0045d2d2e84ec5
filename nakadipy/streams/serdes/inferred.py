"""The serde of an aggregate for which none was named, going by its initial value."""

from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.plain import Json, Serde, is_model


class InferredExact(Exact):
    """An `Exact` that the user did not ask for. It is for state only: `to` writes JSON instead."""


class _CheckedJson(Json[Any]):
    """Typed JSON that refuses a value that would not equal itself after a round trip."""

    def serialize(self, value: Any) -> bytes:
        data = super().serialize(value)
        kind: Any = type(value)
        if kind.__eq__ is not object.__eq__ and self.deserialize(data) != value:
            raise TypeError("it would come back changed; declare its fields' types in full")
        return data


def inferred_from(sample: object) -> Serde | None:
    """Returns a serde that keeps the type of this initial value, or None if plain JSON will."""
    if sample is None or type(sample) in (dict, list, str, int, float, bool):
        return None
    if is_model(type(sample)):
        return _CheckedJson(type(sample))
    is_named_tuple = hasattr(sample, "_fields")
    serde = InferredExact(type(sample)) if is_named_tuple else InferredExact()
    try:
        serde.serialize(sample)
    except TypeError:
        raise TopologyError(
            f"an aggregate that starts as a {type(sample).__name__} cannot be stored as it is; "
            "start from a dict or a dataclass, or give a value_serde"
        ) from None
    return serde
