"""A store's provenance, which says what wrote it, and the check that today's serdes read it."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple, Self

from nakadipy.streams.errors import SerdeError
from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.serdes import forms
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.plain import Envelopes, Serde
from nakadipy.streams.state.layouts import KeyValueLayout, WindowEntry, unstamped
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.stores import Store

NOTE = "provenance"
"""The label of the note that has the provenance, in a store without a changelog."""
LAST_VERSION = 1023

_BITS = (4, 4, 16, 20, 9, 10)
"""The width of each field of a `Provenance` in its stored number, from the lowest bit up."""
_ENTRIES_FROM_EACH_END = 5000
"""A task's start holds up the whole instance, so it cannot read all of a large store."""


class Provenance(NamedTuple):
    """What wrote a store. It is stored as one number, since a task has little room for it.

    Attributes:
        keys: The family of the key serde, as an index into `forms.FAMILIES`.
        values: The same for the value serde.
        key_fields: A checksum of the key serde's classes. If it changes, the keys are looked at.
        value_fields: The same for the values.
        order: A checksum of the order of fields that are stored by position.
        version: That of the last migration, or 0.
    """

    keys: int
    values: int
    key_fields: int
    value_fields: int
    order: int
    version: int

    @classmethod
    def of(cls, key_serde: Serde, value_serde: Serde, version: int = 0) -> Self:
        serdes = key_serde, value_serde
        families = (forms.FAMILIES.index(forms.family_of(serde)) for serde in serdes)
        whole = (*families, *map(forms.fields_checksum, serdes), forms.order_checksum(*serdes))
        return cls(*(it % 2**bits for it, bits in zip((*whole, version), _BITS, strict=True)))

    @classmethod
    def from_number(cls, number: int) -> Self:
        return cls(*((number >> sum(_BITS[:at])) % 2**bits for at, bits in enumerate(_BITS)))

    def as_number(self) -> int:
        return sum(field << sum(_BITS[:at]) for at, field in enumerate(self))

    def conflict_with(self, new: "Provenance") -> str | None:
        """Says why the new serdes cannot be right, if that shows without reading any entry."""
        for role, was, now in (("key", self.keys, new.keys), ("value", self.values, new.values)):
            if was != now:
                return f"its {role}_serde was {_family_name(was)}, and is now {_family_name(now)}"
        has_same_fields = (self.key_fields, self.value_fields) == (new.key_fields, new.value_fields)
        if has_same_fields and self.order != new.order:
            return "fields that are stored by position have changed places"
        return None


def entries_of(store: Store, *, reverse: bool = False) -> Iterator[WindowEntry]:
    """Yields the entries of any kind of store. Those of a key-value store have no time or rank."""
    layout = store.layout
    if isinstance(layout, KeyValueLayout):
        return (WindowEntry(key, 0, 0, stored) for key, stored in layout.scan(b"", None, reverse))
    return layout.by_time(0, LAST_TIME, reverse)


def is_empty(store: Store) -> bool:
    return next(entries_of(store), None) is None


def contents_serde(serde: Serde) -> Serde:
    """Returns the serde of the user's values in a store that has this value serde."""
    return serde.inner if isinstance(serde, Envelopes) else serde


def misreading(
    spec: StoreSpec, store: Store, *, has_new_keys: bool, most: int = _ENTRIES_FROM_EACH_END
) -> str | None:
    """Tries the serdes of a spec on the store's first and last entries, and says what is amiss."""
    serde = contents_serde(spec.value_serde)
    keys, values = BoundSerde(spec.key_serde, "key", "it"), BoundSerde(serde, "value", "it")
    renamed: list[str] = []

    def examine(data: bytes) -> bytes:
        rewritten = values.dump(forms.with_defaults(values.load(data)))
        if rewritten not in (data, None) and (name := forms.renamed_field(serde, data, rewritten)):
            renamed.append(name)
        return data

    ends = (islice(entries_of(store, reverse=reverse), most) for reverse in (False, True))
    for entry in chain.from_iterable(ends):
        data = unstamped(entry.stored)[0]
        try:
            key = keys.load(entry.key)
            if has_new_keys and keys.dump(forms.with_defaults(key)) != entry.key:
                return "its key_serde now gives a stored key other bytes, and would not find it"
            if isinstance(spec.value_serde, Envelopes):
                spec.value_serde.with_contents(data, examine)
            else:
                examine(data)
        except SerdeError as error:
            return str(error)
        if renamed:
            return f"its values have a field `{renamed[0]}`, which seems to have been renamed"
    return None


def _family_name(index: int) -> str:
    if index >= len(forms.FAMILIES):
        return "one of a later nakadipy"
    return repr(forms.FAMILIES[index]) if index else "one of your own"
