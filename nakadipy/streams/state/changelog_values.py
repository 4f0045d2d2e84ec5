"""The values of a changelog, which are a store's values marked with the kind of store.

A changelog's keys do not show what kind of store wrote them. So the upper half of each value's
first byte has the kind, and the lower half has the format.
"""

from collections.abc import Mapping
from operator import itemgetter

from nakadipy.streams.state.layouts import FORMAT, ChangelogEntries, other_format, other_kind
from nakadipy.streams.state.specs import StoreSpec

_KINDS = ("key-value", "window", "session", "window with duplicates")
"""A kind is stored as its index here."""


def kind_of(spec: StoreSpec) -> str:
    """Returns the name of a store's kind, as it is stored."""
    return f"{spec.kind} with duplicates" if spec.duplicates else spec.kind


def for_changelog(
    spec: StoreSpec, changes: Mapping[bytes, bytes | None]
) -> Mapping[bytes, bytes | None]:
    """Adds the kind of store to the first byte of each value."""
    if not (kind := _KINDS.index(kind_of(spec))):
        return changes
    first = bytes([kind << 4 | FORMAT])
    return {key: stored and first + stored[1:] for key, stored in changes.items()}


def from_changelog(spec: StoreSpec, entries: ChangelogEntries) -> ChangelogEntries:
    """Undoes `for_changelog`."""
    check_logged(spec, [logged for _, logged in entries])
    if not _KINDS.index(kind_of(spec)):
        return entries
    plain = bytes([FORMAT])
    return [(key, logged and plain + logged[1:]) for key, logged in entries]


def check_logged(spec: StoreSpec, values: list[bytes | None]) -> None:
    """Refuses a changelog's values of another format or kind now, not when their keys are read."""
    if not all(values) and b"" in values:
        raise other_format()
    for first in set(map(itemgetter(0), filter(None, values))):
        if first & 0x0F != FORMAT:
            raise other_format()
        if first >> 4 != _KINDS.index(kind_of(spec)):
            raise other_kind(spec.name)
