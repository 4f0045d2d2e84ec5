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
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20]
        raise SettingsError([f"{path} is not valid JSON: {error}, at {found!r}"]) from None
    except (ValueError, RecursionError) as error:
        raise SettingsError([f"{path} is not valid JSON: {error}"]) from None
    if not isinstance(value, dict):
        raise SettingsError([f"{path} must hold one JSON object"])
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
