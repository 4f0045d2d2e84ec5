"""What a topology says about a store."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias

from nakadipy.streams.checks import checked_name, millis, one_of
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.naming import STATE_JSON, SerdeLike, for_keys, for_values
from nakadipy.streams.serdes.plain import Serde
from nakadipy.streams.signatures import taking
from nakadipy.streams.state.backend import BackendFactory

BackendChoice: TypeAlias = Literal["memory", "rocksdb"] | BackendFactory | None
"""None is RocksDB where there is a state folder, and memory where there is not."""
Changelog: TypeAlias = bool | Mapping[str, str | int]
"""False for none, or its topic's settings."""
Kind: TypeAlias = Literal["key-value", "window", "session"]


@dataclass(frozen=True)
class StoreSpec:
    kind: Kind
    name: str
    key_serde: Serde
    value_serde: Serde
    backend: BackendChoice
    changelog: Mapping[str, str] | None
    retention_ms: int | None = None
    """For a key-value store, its TTL."""
    window_size_ms: int = 0
    duplicates: bool = False

    @property
    def changelog_topic(self) -> str:
        return f"{self.name}-changelog"


def key_value_store(
    name: str,
    *,
    key_serde: SerdeLike | None = None,
    value_serde: SerdeLike | None = None,
    ttl: timedelta | None = None,
    backend: BackendChoice = None,
    changelog: Changelog = True,
) -> StoreSpec:
    """An entry is gone once stream time is `ttl` past the record that wrote it."""
    ttl_ms = None if ttl is None else millis(ttl, "ttl")
    return make_spec("key-value", name, key_serde, value_serde, backend, changelog, ttl_ms)


def window_store(
    name: str,
    *,
    window_size: timedelta,
    retention: timedelta,
    duplicates: bool = False,
    key_serde: SerdeLike | None = None,
    value_serde: SerdeLike | None = None,
    backend: BackendChoice = None,
    changelog: Changelog = True,
) -> StoreSpec:
    """With `duplicates`, a put adds to a window's values instead of replacing them."""
    size_ms = millis(window_size, "window_size")
    retention_ms = millis(retention, "retention, which must cover the window,", least=size_ms)
    return make_spec(
        "window",
        name,
        key_serde,
        value_serde,
        backend,
        changelog,
        retention_ms,
        size_ms,
        duplicates,
    )


def session_store(
    name: str,
    *,
    retention: timedelta,
    key_serde: SerdeLike | None = None,
    value_serde: SerdeLike | None = None,
    backend: BackendChoice = None,
    changelog: Changelog = True,
) -> StoreSpec:
    retention_ms = millis(retention, "retention")
    return make_spec("session", name, key_serde, value_serde, backend, changelog, retention_ms)


def make_spec(
    kind: Kind,
    name: str,
    key_serde: SerdeLike | None,
    value_serde: SerdeLike | None,
    backend: BackendChoice,
    changelog: Changelog,
    retention_ms: int | None = None,
    window_size_ms: int = 0,
    duplicates: bool = False,
) -> StoreSpec:
    if isinstance(backend, str):
        one_of(backend, ("memory", "rocksdb"), "backend")
    elif backend is not None:
        taking(backend, "backend", "store_name", "partition")
    return StoreSpec(
        kind,
        checked_name(name, "a store"),
        for_keys(key_serde),
        for_values(value_serde, STATE_JSON),
        backend,
        _topic_settings(changelog),
        retention_ms,
        window_size_ms,
        duplicates,
    )


def _topic_settings(changelog: Changelog) -> dict[str, str] | None:
    if isinstance(changelog, bool):
        return {} if changelog else None
    if not isinstance(changelog, Mapping):
        raise TopologyError("changelog must be True, False, or a dict of its topic's settings")
    return {name: str(value) for name, value in changelog.items()}
