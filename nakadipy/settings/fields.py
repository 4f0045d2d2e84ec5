"""The types that settings share. Each `description` says in an error what was expected."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeAlias
from uuid import UUID

from pydantic import Field, SecretStr

from nakadipy.support.field_types import Takes, default

JAVA_INT_MAX = 2**31 - 1
MEGABYTE = 1_000_000


def comma_separated(value: object) -> object:
    """Split a variable's text into a tuple. A sequence given in code passes unchanged."""
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return value


def lower_case(value: object) -> object:
    """Let a choice such as `begin` be written in any case."""
    return value.lower() if isinstance(value, str) else value


def uuid_text(value: object) -> str | None:
    """A UUID in its standard spelling. Raises `ValueError` if the value is not one."""
    return None if value is None else str(UUID(str(value)))


def described(value: object, description: str, **constraints: Any) -> Any:
    """The default and the description of a field whose type is a `Takes`."""
    return default(Field(value, description=description, **constraints))


def _stream_parameter(unit: str) -> Any:
    return Field(ge=0, le=JAVA_INT_MAX, description=f"a whole number of {unit}, 0 or more")


Events = Annotated[int | None, _stream_parameter("events")]
WholeSeconds = Annotated[int | None, _stream_parameter("seconds")]
KeepAlives = Annotated[int | None, _stream_parameter("keep-alives")]
Seconds = Annotated[float, Field(gt=0, le=86_400, description="seconds, above 0 and up to 86400")]
Count = Annotated[int, Field(ge=1, description="a whole number, 1 or more")]
Switch = Annotated[bool, Field(description="true or false")]
Name = Annotated[str | None, Field(min_length=1, description="a name")]
EventTypeName = Annotated[str, Field(pattern=r"^[\w.-]+$")]
PartitionName = Annotated[str, Field(pattern=r"^[\w.-]+:[^:\s]+$")]

AnyPath: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | Iterable[str]
"""Several texts, or one in which commas separate them."""
OptionalPath = Takes[Path | None, AnyPath | None]
Secret = Takes[SecretStr | None, str | SecretStr | None]
