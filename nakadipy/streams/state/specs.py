"""Store specs: what a topology declares about a store, before any task opens it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias

from nakadipy.streams.calendars import Calendar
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
    """The declaration of a store. Each task opens its own partition of the store from it.

    Get one from `key_value_store`, `window_store` or `session_store`, and list it in a processor's
    `stores`.

    Attributes:
        kind: `"key-value"`, `"window"` or `"session"`.
        name: The store's name, which is unique in its topology.
        key_serde: The serde of its keys.
        value_serde: The serde of its values.
        backend: `"memory"`, `"rocksdb"`, a function that makes a `Backend`, or None for the
            default.
        changelog: The settings of its changelog topic, or None if it has none.
        retention_ms: How long windows or sessions are kept, or a key-value store's TTL. None is for
            ever.
        window_size_ms: The length of a window store's windows.
        duplicates: Whether a window store keeps several values for one key and window.
    """

    kind: Kind
    name: str
    key_serde: Serde
    value_serde: Serde
    backend: BackendChoice
    changelog: Mapping[str, str] | None
    retention_ms: int | None = None
    window_size_ms: int = 0
    duplicates: bool = False
    calendar: Calendar | None = None
    """Gives the windows' ends in place of their size. Only this package needs it."""

    @property
    def changelog_topic(self) -> str:
        """The name of the store's changelog, without the application's id."""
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
    """Declares a `KeyValueStore`, which holds one value for each key.

    Args:
        name: The store's name, by which processors and queries find it.
        key_serde: The serde of the keys. By default they are strings.
        value_serde: The serde of the values. By default they are JSON, and most values that JSON
            would change are refused. A tuple comes back as a list.
        ttl: How far stream time may pass the timestamp of the record that wrote an entry before the
            entry is removed. By default entries stay.
        backend: Where the entries are kept: `"memory"`, `"rocksdb"`, or a function of the store's
            name and the partition that returns a `Backend`. By default it is RocksDB on Kafka, and
            memory in the test driver.
        changelog: A dict of settings for the topic `<name>-changelog`, from which the store is
            restored, or False for no such topic.

    Raises:
        TopologyError: An argument is unfit.
    """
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
    """Declares a `WindowStore`, which holds a value for each key and window.

    Args:
        name: The store's name, by which processors and queries find it.
        window_size: The length of each window, from which scans work out a window's end.
        retention: A window is removed once the newest in its partition starts this much later.
        duplicates: Whether a `put` adds to a window's values instead of replacing its value.
        key_serde: As for `key_value_store`.
        value_serde: As for `key_value_store`.
        backend: As for `key_value_store`.
        changelog: As for `key_value_store`.

    Raises:
        TopologyError: The retention is shorter than a window, or another argument is unfit.
    """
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
    """Declares a `SessionStore`, which holds a value for each key, start and end.

    Args:
        name: The store's name, by which processors and queries find it.
        retention: A session is removed once the newest in its partition ends this much later.
        key_serde: As for `key_value_store`.
        value_serde: As for `key_value_store`.
        backend: As for `key_value_store`.
        changelog: As for `key_value_store`.

    Raises:
        TopologyError: An argument is unfit.
    """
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
    """Checks the arguments that all kinds of store share, and fills in the default serdes."""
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
