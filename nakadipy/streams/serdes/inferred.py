"""The serdes of state for which none was named. An aggregate's goes by its initial value."""

import marshal
import math
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.contextual import InTopic
from nakadipy.streams.serdes.differences import Difference, differences
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.plain import Json, Serde, is_model
from nakadipy.streams.serdes.templates import Template, template_of
from nakadipy.support.long_numbers import LongNumber
from nakadipy.support.numpy_scalars import plain_scalar

_FINITE_SCALARS = frozenset({str, int, bool, type(None)})
_JSON_SCALARS = _FINITE_SCALARS | {float}


class UnnamedJson(Json[Any]):
    """JSON for state whose serde nobody named.

    It refuses a value that would not equal itself afterwards, but a tuple may become a list.
    """

    def serialize(self, value: Any) -> bytes:
        """Returns a value as JSON, or raises `TypeError` if that would change it."""
        kind = type(value)
        if kind in _FINITE_SCALARS or (kind is float and math.isfinite(value)):
            return self._encode(value)
        if kind not in (dict, list, tuple, float):
            if (plain := plain_scalar(value)) is not value:
                return self.serialize(plain)
            raise TypeError("JSON would bring it back as another type")
        back = self.decode(data := self._encode(value))
        if not _is_built_in(value) or (back != value and not _is_plain(value)):
            _refuse_changes(value, back)
        return data


class _TemplatedJson(Json[Any]):
    """The same bytes as `UnnamedJson`, read with the types of an aggregate's initial value."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, template: Template) -> None:
        super().__init__()
        self._template = template

    def serialize(self, value: Any) -> bytes:
        template = self._template
        data = self._encode(template.in_order(value) if template.may_be_reordered else value)
        if self.decode(data) != value and not _is_plain(value):
            _refuse_changes(value, self.deserialize(data))
        return data

    def deserialize(self, data: bytes) -> Any:
        return self._template.revive(self.decode(data))


class _InferredExact(Exact):
    """An `Exact` that the user did not ask for, and so takes numpy's scalars as JSON does."""

    def _has_changed(self, value: Any, back: Any) -> bool:
        return not all(map(is_plain_twin, differences(value, back)))

    def _pack_undeclared(self, value: Any) -> Any:
        plain = plain_scalar(value)
        return super()._pack_undeclared(value) if plain is value else self._pack(plain)

    def _json_of(self, name: str) -> Json | None:
        """It writes only one class, so another name is one that this class used to have."""
        return next(iter(self._types.values()), None)


class _CheckedJson(Json[Any]):
    """Typed JSON that refuses a value that would not equal itself after a round trip."""

    def __init__(self, sample: object) -> None:
        super().__init__(type(sample))
        template = template_of(sample)
        # Reviving costs time, so it is left out where the declared types are enough.
        self._template = template if template and not self._brings_back(sample) else None

    def serialize(self, value: Any) -> bytes:
        template = self._template
        data = super().serialize(value if template is None else template.in_order(value))
        kind: Any = type(value)
        is_equal = self.decode(data) == value or kind.__eq__ is object.__eq__
        if not is_equal and self.deserialize(data) != value:
            raise TypeError("it would come back changed; declare its fields' types in full")
        return data

    def deserialize(self, data: bytes) -> Any:
        value = self.decode(data)
        return value if self._template is None else self._template.revive(value)

    def _brings_back(self, sample: object) -> bool:
        try:
            back = self.decode(super().serialize(sample))
        except (TypeError, ValueError):  # the first write says what is wrong, and where
            return True
        return all(
            type(plain_scalar(each.part)) in _JSON_SCALARS for each in differences(sample, back)
        )


def inferred_from(sample: object) -> Serde | None:
    """Returns a serde that keeps the types of this initial value, or None if plain JSON will."""
    sample = plain_scalar(sample)
    if is_model(type(sample)):
        return _CheckedJson(sample)
    template = template_of(sample)
    if type(sample) in (dict, list, *_JSON_SCALARS):
        return None if template is None else _TemplatedJson(template)
    types = [type(sample)] if hasattr(sample, "_fields") else []
    serde = _InferredExact(*types)
    try:
        # A tuple that starts with numpy's scalars is stored as JSON, and its stores must open.
        (serde if template is None else Exact(*types)).serialize(sample)
    except TypeError:
        if template is not None:
            return _TemplatedJson(template)
        raise TopologyError(
            f"an aggregate that starts as a {type(sample).__name__} cannot be stored as it is; "
            "start from a dict or a dataclass, or give a value_serde"
        ) from None
    return serde


def for_output(serde: Serde | None) -> Serde | None:
    """Returns the serde with which `to` writes, or None for JSON if this one is only for state."""
    return None if isinstance(serde, _InferredExact | _TemplatedJson) else serde


def is_unchecked_shape(serde: Serde) -> bool:
    """Whether it reads values as a type, and can write what it could not read."""
    is_typed = isinstance(serde, Json | InTopic) and serde.shape is not None
    return is_typed and not isinstance(serde, _CheckedJson)


def is_conversion(difference: Difference) -> bool:
    """Whether a change is one that JSON is known for, or one to the type that the user declared."""
    part, back = difference.part, difference.back
    if difference.is_key or type(part) is type(back):
        return False
    if (plain := plain_scalar(part)) is not part:
        return all(map(is_conversion, differences(plain, back)))
    if isinstance(part, tuple | LongNumber):
        return isinstance(back, list | tuple | float)
    if isinstance(part, int | float) and isinstance(back, int | float):
        return type(part) in _JSON_SCALARS and part == back
    return (
        type(part) in (dict, list, *_JSON_SCALARS) and back is not None and not difference.is_lost
    )


def is_plain_twin(difference: Difference) -> bool:
    """Whether a scalar of numpy's has only come back as Python's equal of it."""
    plain = plain_scalar(difference.part)
    return plain is not difference.part and not differences(plain, difference.back)


def _is_built_in(value: Any) -> bool:
    """Whether it holds no subclass, such as a `Counter`. A search in Python would cost far more."""
    try:
        marshal.dumps(value, 2)
    except ValueError:
        return False
    return True


def _is_plain(value: Any) -> bool:
    """Whether JSON changes nothing in a value but its tuples, and kinds of dict or list."""
    if isinstance(value, dict):
        return all(type(key) is str for key in value) and all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in _FINITE_SCALARS or (type(value) is float and math.isfinite(value))


def _refuse_changes(value: Any, back: Any) -> None:
    for difference in differences(value, back):
        if difference.is_key and not isinstance(difference.part, str):
            raise TypeError("JSON would bring its dict's keys back as strings")
        if not is_conversion(difference):
            name = type(difference.part).__name__
            if name == type(difference.back).__name__ or name == "float":
                raise TypeError(str(difference))
            raise TypeError(f"JSON would bring the {name} in it back as another type")
