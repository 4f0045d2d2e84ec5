"""Prints a store's entries as JSON Lines, for `streams show`."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from nakadipy.cli.streams.printing import as_json, json_line, printing_results
from nakadipy.errors import NakadiError, SettingsError
from nakadipy.streams import Windowed
from nakadipy.streams.checks import unknown
from nakadipy.streams.runtime.plan import Plan
from nakadipy.streams.state.provenance import entries_of
from nakadipy.streams.state.stores import KeyValueStore, Store


def require_store(plan: Plan, name: str) -> None:
    if name not in plan.stores:
        problem = unknown(name, plan.stores, "store", "A table has one if it has a name.")
        raise SettingsError([str(problem)])


def print_entries(name: str, partitions: Iterable[tuple[int, Store]], key: str | None) -> None:
    """Print all entries, or those of one key. That it has none is an error."""
    is_found = False
    with printing_results():
        for number, store in partitions:
            for fields in _entries(store, key):
                is_found = True
                sys.stdout.write(json_line({"partition": number, **fields}) + "\n")
        sys.stdout.flush()
    if key is not None and not is_found:
        raise NakadiError(f"store {name!r} has nothing for the key {key!r}")


def _entries(store: Store, wanted: str | None) -> Iterator[dict[str, Any]]:
    for entry in entries_of(store):
        is_plain = isinstance(store, KeyValueStore)
        key = store.codec.load_key(entry.key) if is_plain else store.window_of(entry)  # type: ignore[union-attr]
        if wanted is None or _is_key(key, wanted):
            value, timestamp_ms, _ = store.codec.load(entry.stored)
            yield {"key": as_json(key), "value": as_json(value), "timestamp_ms": timestamp_ms}


def _is_key(key: object, wanted: str) -> bool:
    """Whether the text names this key as it is printed, or the key within its window.

    Comparing bytes would be quicker. But not every serde can write what JSON gives, and one with a
    schema registry would register a schema.
    """
    if isinstance(key, Windowed) and _is_key(key.key, wanted):
        return True
    shown = key if isinstance(key, str) else json.loads(bytes(as_json(key)))
    if isinstance(shown, str):
        return shown == wanted
    with suppress(ValueError):
        return bool(shown == json.loads(wanted))
    return False
