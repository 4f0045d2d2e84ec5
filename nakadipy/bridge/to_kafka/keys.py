"""Which key an event gets."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from types import NoneType
from typing import Any, TypeAlias

import msgspec

from nakadipy.connector.admin.key_fields import key_paths, names_in
from nakadipy.errors import SettingsError
from nakadipy.resources import EventTypeDefinition, is_compacted
from nakadipy.support.text import printable
from nakadipy.support.unrun import require_run

KeyChoice: TypeAlias = str | Sequence[str] | Callable[[dict[str, Any]], str | bytes | int | None]
"""A field's path, several of them, or a function of the event."""
KeyChoices: TypeAlias = KeyChoice | Mapping[str, KeyChoice]

_SCALARS = (str, int, float, bool)
_NO_KEYS: Mapping[type, str] = {NoneType: "null", Decimal: "too large a number"}
# A quote or a backslash anywhere else in a user's path is part of a name, as in `driver's.id`.
_USES_QUOTING = re.compile(r"(^|\.)'|\\\.")


class NoKeyError(ValueError):
    """An event has no usable key."""


@dataclass(frozen=True)
class KeyRule:
    """How an event's key is found. With neither paths nor a function, events have no key."""

    paths: tuple[tuple[str, ...], ...] = ()
    function: Callable[[Any], object] | None = None

    @property
    def needs_whole_event(self) -> bool:
        """Whether the key is anything but one field's text, or none."""
        return self.function is not None or len(self.paths) > 1

    def key_of(self, event: Any) -> bytes | None:
        if self.function is not None:
            return _computed(self.function, event)
        if len(self.paths) == 1:
            value = _field(event, self.paths[0])
            return value.encode() if type(value) is str else msgspec.json.encode(value)
        if self.paths:
            return msgspec.json.encode([_field(event, path) for path in self.paths])
        return None


COMPACTION_KEY = KeyRule((("metadata", "partition_compaction_key"),))


@dataclass(frozen=True, kw_only=True)
class _OptionalKey(KeyRule):
    """Key fields that events need not have. Those that lack one get the key of `otherwise`."""

    otherwise: KeyRule

    def key_of(self, event: Any) -> bytes | None:
        try:
            return super().key_of(event)
        except NoKeyError:
            return self.otherwise.key_of(event)


def key_rule(choice: KeyChoice) -> KeyRule:
    if callable(choice):
        return KeyRule(function=choice)
    paths = [choice] if isinstance(choice, str) else choice
    if not isinstance(paths, Sequence) or not all(
        isinstance(path, str) and all(_given_names(path)) for path in paths
    ):
        raise SettingsError(
            [f"{choice!r} is no key; give a path such as customer.id, a list, or a function"]
        )
    return KeyRule(tuple(map(_given_names, paths)))


def path_text(names: Sequence[str]) -> str:
    """A path as a user would give it."""
    if not any("." in name or _USES_QUOTING.search(name + ".") for name in names):
        return ".".join(names)
    return ".".join("'" + re.sub(r"(['\\])", r"\\\1", name) + "'" for name in names)


def key_rules(choices: KeyChoices | None, texts: Sequence[str]) -> dict[str | None, KeyRule]:
    """The key rule for each event type that is named, and under None the one for all others.

    They come from the `key` argument's `choices`, or else from the `texts` of the setting.
    """
    if isinstance(choices, Mapping):
        return {name: key_rule(choice) for name, choice in choices.items()}
    if choices is not None:
        return {None: key_rule(choices)}
    paths: dict[str | None, list[str]] = {}
    for text in texts:
        name, _, path = text.rpartition("=")
        paths.setdefault(name or None, []).append(path)
    return {name: key_rule(listed) for name, listed in paths.items()}


def own_key_rule(definition: EventTypeDefinition) -> KeyRule:
    """The key by which Nakadi itself partitions or compacts the event type.

    An event type that is not partitioned by hash can have key fields left in its definition, which
    Nakadi asks of no event. They still key the events that have them, because its topic may
    already hold records under those keys.
    """
    otherwise = COMPACTION_KEY if is_compacted(definition) else KeyRule()
    paths = key_paths(definition)
    if not paths:
        return otherwise
    if definition.partition_strategy == "hash":
        return KeyRule(paths)
    return _OptionalKey(paths, otherwise=otherwise)


def compaction_key_if_any(event: Any) -> bytes | None:
    """For a run without Nakadi, where only an event shows that its event type is compacted."""
    try:
        return COMPACTION_KEY.key_of(event)
    except NoKeyError:
        return None


def _given_names(path: str) -> tuple[str, ...]:
    return tuple(names_in(path) if _USES_QUOTING.search(path) else path.split("."))


def _field(event: Any, path: tuple[str, ...]) -> Any:
    try:
        for name in path:
            event = event[name]
    except (KeyError, TypeError):
        raise NoKeyError(f"its key field {'.'.join(path)} is missing") from None
    if type(event) not in _SCALARS:
        what = _NO_KEYS.get(type(event), "an object or an array")
        raise NoKeyError(f"its key field {'.'.join(path)} is {what}")
    return event


def _computed(function: Callable[[Any], object], event: Any) -> bytes | None:
    try:
        key = function(event)
        if key is None or isinstance(key, bytes):
            return key
        if isinstance(key, str | int) and not isinstance(key, bool):
            return (key if isinstance(key, str) else str(key)).encode()
    except MemoryError:  # no fault of the event, so ON_ERROR must not set it aside
        raise
    except Exception as error:
        raise NoKeyError(f"the key function failed: {printable(repr(error), 300)}") from error
    # No fault of the event either: ON_ERROR would set every one aside.
    require_run(lambda fault: SettingsError([fault]), "the key function", function, key)
    raise NoKeyError(f"the key function gave a {type(key).__name__}, not a str, bytes or an int")
