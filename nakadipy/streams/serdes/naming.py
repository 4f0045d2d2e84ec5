"""Finds the serde for what a user passes as one: a name, a type or an object."""

from typing import Any, TypeAlias, get_origin

from typing_extensions import TypeVar

from nakadipy.streams.checks import unknown
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.contextual import ContextSerde, InTopic
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.inferred import UnnamedJson
from nakadipy.streams.serdes.plain import Bytes, Json, Number, Serde, String

T = TypeVar("T", default=Any)

SerdeLike: TypeAlias = Serde[T] | ContextSerde[T] | type[T] | str

STRING: Serde = String()
BYTES: Serde = Bytes()
JSON: Serde = Json()
STATE_JSON: Serde = UnnamedJson()
_NAMED: dict[str, Serde] = {
    "string": STRING,
    "bytes": BYTES,
    "short": Number("h"),
    "int": Number("i"),
    "long": Number("q"),
    "float": Number("f"),
    "double": Number("d"),
    "json": JSON,
    "exact": Exact(),
}


def serde(choice: SerdeLike[T]) -> Serde[T]:
    """Returns the serde that a `key_serde` or `value_serde` argument stands for.

    Args:
        choice: A name, a type or a serde. The names `"string"`, `"bytes"`, `"short"`, `"int"`,
            `"long"`, `"float"` and `"double"` give the bytes of Java's serdes. `"json"` is
            `Json()`, and `"exact"` is `Exact()`. `str` and `bytes` are the same as `"string"` and
            `"bytes"`, and any other type is JSON that is read as that type. An object with
            `serialize` and `deserialize` is returned as it is. A `ContextSerde` is wrapped in one
            that works only within a topology.

    Raises:
        TopologyError: The name is unknown, the type cannot be read from JSON, or the object is no
            serde.
    """
    if isinstance(choice, str):
        if choice not in _NAMED:
            raise unknown(choice, _NAMED, "serde", "A type or a serde object works too.")
        return _NAMED[choice]
    if isinstance(choice, type) and hasattr(choice, "deserialize") and hasattr(choice, "serialize"):
        raise TopologyError(f"a serde must be an instance; write {choice.__name__}()")
    if choice is str or choice is bytes:  # as JSON they would be quoted, which nobody means
        return STRING if choice is str else BYTES
    if isinstance(choice, type) or get_origin(choice) is not None:
        return Json(choice)  # type: ignore[arg-type]
    if isinstance(choice, ContextSerde):
        return InTopic(choice)
    if not isinstance(choice, Serde):
        raise TopologyError(
            f"a {type(choice).__name__} is no serde; give a name such as 'json', a type, "
            "or an object with serialize(value) and deserialize(data)"
        )
    return choice


def for_keys(choice: SerdeLike | None) -> Serde:
    """Returns the serde for keys: strings by default, and for plain JSON with sorted dicts."""
    chosen = STRING if choice is None else serde(choice)
    return Json(sort_keys=True) if chosen == JSON else chosen


def for_values(choice: SerdeLike | None, default: Serde = JSON) -> Serde:
    """Returns the serde for values, or `default` if none was chosen."""
    return default if choice is None else serde(choice)
