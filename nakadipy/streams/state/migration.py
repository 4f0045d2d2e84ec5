"""Converts the entries of a store from the serdes of an earlier program to today's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.streams.errors import SerdeError, StateError
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.forms import with_defaults
from nakadipy.streams.serdes.plain import Envelopes, Serde
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.layouts import KeyValueLayout, WindowEntry, stamped, unstamped
from nakadipy.streams.state.provenance import contents_serde, entries_of
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.stores import Store
from nakadipy.support.text import printable


@dataclass(frozen=True)
class Migration:
    """The arguments of one call to `Topology.migrate`. The serdes read what is to be converted."""

    version: int
    convert: UserFunction
    convert_key: Callable[[Any], Any] | None
    key_serde: Serde
    value_serde: Serde


class _Converter:
    """Takes entries through one migration, and writes them for the serdes that come after it."""

    def __init__(self, spec: StoreSpec, migration: Migration, keys: Serde, values: Serde) -> None:
        location = f"store {spec.name!r}"
        self._spec = spec
        self._migration = migration
        self._convert = migration.convert.as_callable()
        self._old_keys = BoundSerde(migration.key_serde, "key", location)
        self._old_values = BoundSerde(migration.value_serde, "value", location)
        self._new_keys = BoundSerde(keys, "key", location)
        self._new_values = checked_serde(values, "value", location, must_be_readable=True)

    def converted(self, key: bytes, data: bytes) -> tuple[bytes, bytes]:
        try:
            return self._converted(key, data)
        except (MemoryError, SchemaRegistryError):
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, SerdeError) else printable(repr(error), 300)
            raise StateError(
                f"migration {self._migration.version} of store {self._spec.name!r} failed: "
                f"{reason}. The store is unchanged, so correct the migration and start again"
            ) from error

    def _converted(self, key: bytes, data: bytes) -> tuple[bytes, bytes]:
        old_key, convert_key = with_defaults(self._old_keys.load(key)), self._migration.convert_key

        def convert(old: bytes) -> bytes:
            if (value := self._old_values.load(old)) is None:  # a transducer's key that is done
                return old
            new = _present(self._convert(old_key, value))
            written: bytes = self._new_values.dump(new)
            self._new_values.load(written)  # afterwards the old value is gone
            return written

        outer = self._spec.value_serde
        data = outer.with_contents(data, convert) if isinstance(outer, Envelopes) else convert(data)
        return self._new_keys.dump(_present(convert_key(old_key)) if convert_key else old_key), data


def migrate(
    spec: StoreSpec, store: Store, migrations: Sequence[Migration], *, keys_may_change: bool
) -> int:
    """Rewrites each entry, with its timestamp and window, and returns how many there were.

    These are ordinary writes, so they reach the changelog and the backend with the next commit, or
    not at all.
    """
    targets = [(each.key_serde, each.value_serde) for each in migrations[1:]]
    targets.append((spec.key_serde, contents_serde(spec.value_serde)))
    converters = [_Converter(spec, it, *to) for it, to in zip(migrations, targets, strict=True)]
    entries = list(entries_of(store))
    results: dict[tuple[bytes, int, int], bytes | None] = {}
    for entry in entries:
        key, (data, timestamp_ms) = entry.key, unstamped(entry.stored)
        for converter in converters:
            key, data = converter.converted(key, data)
        if key != entry.key and not keys_may_change:
            raise StateError(
                f"the keys of store {spec.name!r} cannot be migrated, because their new bytes "
                "belong in other partitions. Keep the earlier key_serde, or run `nakadipy streams "
                "reset` to rebuild the state from the input"
            )
        if (place := (key, entry.time_ms, entry.rank)) in results:
            raise StateError(
                f"a migration of store {spec.name!r} makes one key of two, so an entry would be "
                "lost. The store is unchanged, so correct the migration and start again"
            )
        results[place] = stamped(data, timestamp_ms)
    for entry in entries:
        if entry[:3] not in results:
            _put(store, entry, None)
    for place, stored in results.items():
        _put(store, WindowEntry(*place, b""), stored)
    return len(entries)


def _put(store: Store, at: WindowEntry, stored: bytes | None) -> None:
    if isinstance(store.layout, KeyValueLayout):
        store.layout.put(at.key, stored)
    else:
        store.layout.put(at.key, at.time_ms, at.rank, stored)


def _present(result: Any) -> Any:
    """None is far more often a forgotten `return` than a wish to delete."""
    if result is None:
        raise ValueError("its function returned None")
    return result
