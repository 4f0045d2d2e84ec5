"""Reads JSON as a type of the user's: a dataclass, msgspec Struct, TypedDict or pydantic model."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, get_args

import msgspec
import msgspec.inspect
import pydantic

from nakadipy.support.fine_times import cutting_times, types_within
from nakadipy.support.long_numbers import (
    exact_validator,
    may_have_decimals,
    read_float,
    write_float,
)

UNFIT_SHAPE = (TypeError, NameError, pydantic.PydanticUserError)
"""What `json_decoder` raises for a type that it cannot read."""

_QUOTED_CHOICE = re.compile(r"^(Invalid (?:enum )?value) .*?( - at `\$[^`]*`)?$", re.DOTALL)


def json_decoder(shape: Any) -> Callable[[Any], Any]:
    """A function that decodes JSON as `shape`. Raises one of `UNFIT_SHAPE` if there can be none."""
    if mentions_pydantic(shape):
        return exact_validator(pydantic.TypeAdapter(shape))
    info = msgspec.inspect.type_info(shape)
    if isinstance(info, msgspec.inspect.CustomType):
        raise TypeError("it does not declare its fields")
    # A nested model gets its part as Python values, by when a plain float has lost its digits.
    float_hook = read_float if any(map(_is_model_with_decimals, types_within(info))) else None
    decoder = msgspec.json.Decoder(shape, dec_hook=_nested_model, float_hook=float_hook)
    return cutting_times(decoder.decode, info)


def mentions_pydantic(shape: Any) -> bool:
    """Whether the type is a pydantic model, or has one among its type arguments."""
    return hasattr(shape, "__pydantic_validator__") or any(map(mentions_pydantic, get_args(shape)))


def _is_model_with_decimals(info: msgspec.inspect.Type) -> bool:
    if not isinstance(info, msgspec.inspect.CustomType) or not mentions_pydantic(info.cls):
        return False
    return may_have_decimals(getattr(info.cls, "__pydantic_core_schema__", None))


_model_decoder = functools.lru_cache(maxsize=256)(json_decoder)
_encode_exactly = msgspec.json.Encoder(enc_hook=write_float).encode


def _nested_model(shape: Any, value: object) -> Any:
    """Decode a pydantic model that is a field of a type that msgspec reads, as its `dec_hook`."""
    if not mentions_pydantic(shape):
        raise TypeError(f"{name_of(shape)} cannot be read from JSON")
    try:
        return _model_decoder(shape)(_encode_exactly(value))
    except pydantic.ValidationError as error:
        # msgspec adds where the model is.
        raise ValueError(
            "; ".join(f"{'.'.join(at)}: {text}" for text, at in _faults(error))
        ) from None


def fault_of(error: Exception) -> str | None:
    """What a decoder found wrong, without the value, which may be confidential.

    Returns None if the error is not a decoder's.
    """
    if isinstance(error, pydantic.ValidationError):
        return "; ".join(f"{text} - at `{'.'.join(['$', *at])}`" for text, at in _faults(error))
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, msgspec.DecodeError):
        return _QUOTED_CHOICE.sub(r"\1\2", str(error))
    return None


def name_of(shape: Any) -> str:
    return shape.__name__ if isinstance(shape, type) else repr(shape)


def _faults(error: pydantic.ValidationError) -> Iterator[tuple[str, list[str]]]:
    for fault in error.errors(include_input=False, include_url=False):
        text = "Unknown tag" if fault["type"] == "union_tag_invalid" else fault["msg"]
        yield text, list(map(str, fault["loc"]))
