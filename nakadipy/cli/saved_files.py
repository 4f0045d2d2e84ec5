"""The small JSON files that commands read, and the form of a cursor export."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from nakadipy.errors import SettingsError
from nakadipy.model import Cursor
from nakadipy.support.text import decode_saved_text

_FORMAT = "nakadipy-cursors"
_VERSION = 1
_MAX_BYTES = 16 * 1024 * 1024


class _Saved(msgspec.Struct):
    event_type: str
    partition: str
    offset: str


class _Export(msgspec.Struct):
    version: int
    subscription_id: str
    cursors: list[_Saved]


def read_object(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError([f"cannot open {path}: {error.strerror}"]) from None
    if len(content) > _MAX_BYTES:
        raise SettingsError([f"{path} is over 16 MiB; is it the right file?"])
    if not (text := decode_saved_text(content).rstrip("\x1a")).strip():
        raise SettingsError([f"{path} is empty"])
    return _object_in(text, str(path))


def read_schema(path: Path) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return a file's schema, and the event type's definition if the file is a whole one.

    JSON Schema ignores what it does not know, so a definition would pass as one that admits all.
    """
    value: Any = read_object(path)
    definition = None
    is_named = "name" in value and value.keys() & {"schema", "category", "owning_application"}
    if is_named and not value.keys() & {"type", "properties"}:
        definition, value = value, value.get("schema")
    language = None
    # Nakadi wraps the schema's text in an object that names its language.
    if isinstance(value, dict) and _is_wrapper(value):
        if (language := value.get("type", "json_schema")) not in ("json_schema", "avro_schema"):
            raise SettingsError([f"{path} has a schema of type {language!a}; give a JSON Schema"])
        value = value.get("schema")
    if isinstance(value, str):
        value = _object_in(value, f"the schema in {path}")
    if not isinstance(value, dict):
        raise SettingsError([f"{path} is an event type's definition without a JSON Schema in it"])
    if language == "avro_schema" and value.get("type") != "record":
        raise SettingsError([f"{path} has no Avro record; give a JSON Schema or a record"])
    # As a JSON Schema, it would admit every event.
    if isinstance(value.get("fields"), list) and value.get("type") not in ("record", "object"):
        found = f"the type {value['type']!a}" if "type" in value else "no type"
        raise SettingsError([f'{path} has Avro\'s fields, but {found}; write "type": "record"'])
    return value, definition


def _is_wrapper(value: dict[str, Any]) -> bool:
    kind = value.get("type")
    return kind == "json_schema" or ("schema" in value and kind != "object")


def _object_in(text: str, origin: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20]
        raise SettingsError([f"{origin} is not valid JSON: {error}, at {found!r}"]) from None
    except (ValueError, RecursionError) as error:
        raise SettingsError([f"{origin} is not valid JSON: {error}"]) from None
    if not isinstance(value, dict):
        raise SettingsError([f"{origin} must hold one JSON object"])
    return value


def exported(subscription_id: str, cursors: Iterable[Cursor]) -> dict[str, object]:
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "subscription_id": subscription_id,
        "exported_at": datetime.now(UTC).replace(microsecond=0),
        "cursors": [_Saved(item.event_type, item.partition, item.offset) for item in cursors],
    }


def read_export(path: Path, subscription_id: str) -> dict[str, str]:
    """Return an export's offsets by `TYPE:ID`, refusing the export of another subscription."""
    export = _parse(path)
    if export.subscription_id.lower() != subscription_id:
        raise SettingsError(
            [
                f"{path} holds the cursors of another subscription, {export.subscription_id}, "
                f"not of {subscription_id}; name that one with --subscription"
            ]
        )
    offsets: dict[str, str] = {}
    for item in export.cursors:
        name = f"{item.event_type}:{item.partition}"
        if offsets.setdefault(name, item.offset) != item.offset:
            raise SettingsError([f"{path} has two offsets for {name}; keep one"])
    if not offsets:
        raise SettingsError([f"{path} holds no cursors"])
    return offsets


def _parse(path: Path) -> _Export:
    fields = read_object(path)
    if fields.get("format") != _FORMAT:
        raise SettingsError([f"{path} was not written by: nakadipy cursors export"])
    if isinstance(version := fields.get("version"), int) and version > _VERSION:
        raise SettingsError(
            [f"{path} has format version {version}, later than {_VERSION}; upgrade nakadipy"]
        )
    try:
        return msgspec.convert(fields, _Export)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SettingsError([f"{path} is damaged: {error}"]) from None
