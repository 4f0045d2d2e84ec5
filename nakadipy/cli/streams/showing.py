"""Prints a store's entries as JSON Lines, for `streams show`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from nakadipy.cli.output import printing_results
from nakadipy.cli.streams.printing import as_json, json_line
from nakadipy.errors import NakadiError, SettingsError
from nakadipy.streams import Windowed
from nakadipy.streams.checks import unknown
from nakadipy.streams.runtime.plan import Plan
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.plain import Envelopes
from nakadipy.streams.state.codec import load_state
from nakadipy.streams.state.provenance import entries_of
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.stores import KeyValueStore, Store
from nakadipy.streams.state.versions import EarlierRows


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
    spec = store.codec.spec
    is_history, unwrap = isinstance(spec.value_serde, EarlierRows), _unwrapping(spec)
    # These use a window store only to keep their entries in the order of time.
    has_no_windows = is_history or (spec.duplicates and not spec.window_size_ms)
    for entry in entries_of(store):
        if has_no_windows or isinstance(store, KeyValueStore):
            key = store.codec.load_key(entry.key)
        else:
            key = store.window_of(entry)
        if wanted is not None and not _is_key(key, wanted):
            continue
        stored, timestamp_ms, _ = store.codec.load(entry.stored)
        times: dict[str, int | None] = {"timestamp_ms": timestamp_ms}
        if is_history:  # it does not say since when a key had no row
            times = {"timestamp_ms": timestamp_ms if stored else None, "until_ms": entry.time_ms}
        yield {"key": as_json(key), "value": as_json(unwrap(stored)), **times}


def _unwrapping(spec: StoreSpec) -> Callable[[Any], Any]:
    """A function that takes the user's value out of an entry that an operator has made."""
    if not isinstance(outer := spec.value_serde, Envelopes):
        return lambda value: value
    values = checked_serde(outer.inner, "value", f"store {spec.name!r}")
    return lambda data: load_state(values, outer.value_in(data))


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
