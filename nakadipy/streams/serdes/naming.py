"""From what a user names to a serde."""

from typing import Any, TypeAlias, get_origin

from typing_extensions import TypeVar

from nakadipy.streams.checks import unknown
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.plain import Bytes, Json, Number, Serde, String, UnnamedJson

T = TypeVar("T", default=Any)

SerdeLike: TypeAlias = Serde[T] | type[T] | str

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
    """The serde of that name, typed JSON for a type, or an object of your own as it is."""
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
    if not isinstance(choice, Serde):
        raise TopologyError(
            f"a {type(choice).__name__} is no serde; give a name such as 'json', a type, "
            "or an object with serialize(value) and deserialize(data)"
        )
    return choice


def for_keys(choice: SerdeLike | None) -> Serde:
    chosen = STRING if choice is None else serde(choice)
    return Json(sort_keys=True) if chosen == JSON else chosen


def for_values(choice: SerdeLike | None, default: Serde = JSON) -> Serde:
    return default if choice is None else serde(choice)
