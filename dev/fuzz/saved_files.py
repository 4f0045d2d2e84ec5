"""Exported cursors and schema files as the commands read them, against Python's json."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged_json, one_of
from nakadipy import Cursor, SettingsError
from nakadipy.cli.saved_files import exported, read_export, read_schema

_SUBSCRIPTION = "038fc871-1d2c-4e2e-aa29-1579e8f2e71f"
_SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}


@contextmanager
def _file_of(data: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved.json")
        path.write_bytes(data)
        yield path


def _export(offsets: dict[str, str]) -> Any:
    cursors = [Cursor("orders", partition, offset, "") for partition, offset in offsets.items()]
    export = exported(_SUBSCRIPTION, cursors) | {"exported_at": "2026-03-01T09:30:00Z"}
    return msgspec.to_builtins(export)


def an_export_comes_back_however_it_was_saved(
    offsets: dict[str, str], encoding: str, ending: str
) -> None:
    text = (json.dumps(_export(offsets), indent=2) + "\n").replace("\n", ending)
    with _file_of(text.encode(encoding)) as path:
        read = read_export(path, _SUBSCRIPTION)
    assert read == {f"orders:{partition}": offset for partition, offset in offsets.items()}


def a_damaged_export_is_refused_or_has_every_cursor(data: bytes) -> None:
    with _file_of(data) as path, suppress(SettingsError):
        read = read_export(path, _SUBSCRIPTION)
        written = json.loads(data.decode(errors="replace").rstrip("\x1a"))
        assert written["version"] <= 1
        assert written["subscription_id"].lower() == _SUBSCRIPTION
        cursors = written["cursors"]
        assert read
        assert set(read.items()) == {
            (f"{it['event_type']}:{it['partition']}", it["offset"]) for it in cursors
        }


def a_schema_is_found_in_each_wrapping(document: dict[str, Any]) -> None:
    with _file_of(json.dumps(document).encode()) as path:
        assert read_schema(path) == (_SCHEMA, document if "name" in document else None)


def a_damaged_schema_file_is_refused_or_an_object(data: bytes) -> None:
    with _file_of(data) as path, suppress(SettingsError):
        assert isinstance(read_schema(path)[0], dict)


_OFFSETS = st.dictionaries(
    one_of("0", "1", "10"),
    one_of("BEGIN", "001-0001--1", "001-0001-000000000000000041"),
    min_size=1,
)
_WRAPPED = one_of(_SCHEMA, json.dumps(_SCHEMA)).map(
    lambda schema: {"type": "json_schema", "schema": schema}
)
_BARE_OR_WRAPPED = st.just(_SCHEMA) | _WRAPPED
_SCHEMA_FILES = _BARE_OR_WRAPPED | _BARE_OR_WRAPPED.map(lambda it: {"name": "orders", "schema": it})

CHECKS = [
    check(
        an_export_comes_back_however_it_was_saved,
        _OFFSETS,
        one_of("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"),
        one_of("\n", "\r\n"),
    ),
    check(a_damaged_export_is_refused_or_has_every_cursor, damaged_json(_OFFSETS.map(_export))),
    check(a_schema_is_found_in_each_wrapping, _SCHEMA_FILES),
    check(a_damaged_schema_file_is_refused_or_an_object, damaged_json(_SCHEMA_FILES)),
]
