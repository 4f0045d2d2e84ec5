"""The keyword arguments that the DSL's steps share."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeAlias, TypedDict

from typing_extensions import TypeVar

from nakadipy.streams.checks import unknown
from nakadipy.streams.records import K, V
from nakadipy.streams.serdes.naming import SerdeLike
from nakadipy.streams.state.specs import BackendChoice, Changelog

R = TypeVar("R", default=Any)
A = TypeVar("A", default=Any)
K2 = TypeVar("K2", default=Any)
V2 = TypeVar("V2", default=Any)

Function: TypeAlias = Callable[[K, V], R] | Callable[[V], R]
Function2: TypeAlias = Callable[[K, V, V2], R] | Callable[[V, V2], R]


class StateOptions(TypedDict, total=False):
    """The options of every step that has a store."""

    name: str
    """Names the step's store and topics. The default is numbered by the kind of step."""
    backend: BackendChoice
    changelog: Changelog


class InputOptions(StateOptions, total=False):
    """The options of a step whose serdes describe its input, not its result."""

    key_serde: SerdeLike
    value_serde: SerdeLike


class JoinOptions(InputOptions, total=False):
    """The options of a stream's joins."""

    other_value_serde: SerdeLike


class LookupOptions(JoinOptions, total=False):
    """The options of those of a stream's joins that take a table."""

    grace: timedelta


class _ResultOptions(StateOptions, total=False):
    key_serde: SerdeLike
    value_serde: SerdeLike
    cache: bool
    """Pass on only the last update of each key before a commit."""


class TableOptions(_ResultOptions, total=False):
    """The options of a step that makes a table. `Table` describes them."""

    ttl: timedelta


class ToTableOptions(TableOptions, total=False):
    """The options of `Stream.to_table`."""

    history: timedelta


class WindowOptions(_ResultOptions, total=False):
    """The options of a windowed aggregate. `WindowedStream` describes them."""

    retention: timedelta


def check_options(options: Mapping[str, object], allowed: type, step: str) -> None:
    """Raises `TopologyError` for an option that is not a key of the TypedDict `allowed`."""
    known = list(allowed.__annotations__)
    for name in options:
        if name not in known:
            raise unknown(name, known, f"option of {step} named")
