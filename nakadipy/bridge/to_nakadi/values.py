"""Writes the values of a `NakadiSink` as `Publisher` would, and refuses those that are no event."""

from collections.abc import Callable
from typing import Any

import msgspec

from nakadipy.connector.publishing.envelopes import event_encoder, members_of, unfit_for_avro
from nakadipy.streams.errors import SerdeError, TopologyError
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.plain import Json, Serde

_OPENING_BRACE = ord("{")


class _EventJson(Json[Any]):
    """JSON in which a Decimal is a number. It sorts what the serde that it replaces would."""

    def __post_init__(self) -> None:
        self.classes: set[type] = set()
        """The classes of the models that it has written. The caller clears it."""
        self._encode = event_encoder(classes=self.classes)
        self._encode_sorted = event_encoder("deterministic", self.classes)

    def serialize(self, value: Any) -> bytes:
        try:
            return self._encode_sorted(value) if self.sort_keys else self._encode(value)
        except TypeError:  # msgspec sorts only dicts with str keys
            return self._encode(value)


def event_writer(
    serde: Serde, event_type: str, takes_avro: Callable[[], bool]
) -> Callable[[Any], bytes | None]:
    """A function that serializes a sink's values, and raises `SerdeError` for an unfit one.

    A value that got into the sink's topic would stop its bridge, and no fix of the code or reset
    of the application would take it out.

    Args:
        takes_avro: Asks whether the event type is Avro. Only a model that is unfit for Avro needs
            the answer, and then raises `TopologyError`, because a policy would skip every record.
    """
    # A subclass of the user's may write other bytes on purpose.
    if isinstance(serde, Json) and type(serde).__module__.startswith("nakadipy."):
        serde = _EventJson(sort_keys=serde.sort_keys or serde.shape is not None)
    dump = BoundSerde(serde, "value", f"NakadiSink {event_type!r}").dump

    is_well_formed = isinstance(serde, _EventJson)
    classes = serde.classes if isinstance(serde, _EventJson) else set()

    def write(value: Any) -> bytes | None:
        data: bytes | None = dump(value)
        while classes:
            if (complaint := unfit_for_avro(classes.pop())) and takes_avro():
                raise TopologyError(f"NakadiSink {event_type!r}: {complaint}")
        if data is None or (is_well_formed and data[0] == _OPENING_BRACE):
            return data
        try:
            data.decode()  # msgspec does not look into the members
            members_of(data)
        except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
            raise SerdeError(
                f"NakadiSink {event_type!r} takes only JSON objects, and this "
                f"{type(value).__name__} is not written as one ({error}). Make each value a dict "
                'or a model first, as in map_values(lambda value: {"value": value})'
            ) from None
        return data

    return write
