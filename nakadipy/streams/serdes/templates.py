"""Gives JSON back the types that an aggregate's initial value has in the same places.

JSON writes a Counter as it writes a dict. But an aggregate that starts with a Counter under
"items" is meant to have one there always, so nothing more needs to be stored.

This is for the types that JSON changes without a sign: kinds of dict, tuples and enums. Others,
such as a set or a Decimal, need the exact serde.
"""

import copy
import functools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import msgspec

from nakadipy.streams.serdes.differences import fields_of
from nakadipy.streams.serdes.plain import is_model

_new_dict, _fill = dict.__new__, dict.update


@dataclass(frozen=True)
class Template:
    """The type of one place in an initial value, and the templates of the places within it."""

    kind: type
    make: Callable[[Any], Any] | None = None
    """Makes that type of what JSON gives. None if JSON gives it already."""
    parts: dict[Any, "Template"] = field(default_factory=dict)
    """By key, index or field."""
    factory: Callable[[], Any] | None = None
    """A defaultdict's, which says what all of its values are."""

    def revive(self, plain: Any) -> Any:
        """Converts a value that was just decoded. What has another form stays as it is."""
        if self.kind is Counter and type(plain) is dict:  # the usual case, in the quickest way
            counter = _new_dict(Counter)
            _fill(counter, plain)
            return counter
        if type(plain) is dict and issubclass(self.kind, dict):
            for key, part in self._parts_of(plain).items():
                if key in plain:
                    plain[key] = part.revive(plain[key])
        elif type(plain) is list and issubclass(self.kind, list | tuple):
            parts = self.parts
            plain = [parts[at].revive(it) if at in parts else it for at, it in enumerate(plain)]
        elif type(plain) is self.kind and is_model(self.kind):
            self._change_fields(plain, Template.revive)
        elif not issubclass(self.kind, Enum):
            return plain
        return plain if self.make is None else _made(self.make, plain)

    def in_order(self, value: Any) -> Any:
        """Returns the value with a dict for each OrderedDict, whose moves msgspec would not see."""
        if not self.may_be_reordered:
            return value
        if isinstance(value, dict):
            parts = self._parts_of(value)
            return {k: parts[k].in_order(it) if k in parts else it for k, it in value.items()}
        if isinstance(value, list | tuple):
            parts = self.parts
            return [parts[at].in_order(it) if at in parts else it for at, it in enumerate(value)]
        if is_model(type(value)):
            value = copy.copy(value)
            self._change_fields(value, Template.in_order)
        return value

    def _change_fields(self, model: Any, change: Callable[["Template", Any], Any]) -> None:
        # These get past a frozen class.
        is_struct = isinstance(model, msgspec.Struct)
        assign: Any = msgspec.structs.force_setattr if is_struct else object.__setattr__
        for name, part in self.parts.items():
            assign(model, name, change(part, getattr(model, name)))

    def _parts_of(self, mapping: dict[Any, Any]) -> dict[Any, "Template"]:
        rest = self._rest
        return self.parts if rest is None else dict.fromkeys(mapping, rest) | self.parts

    @functools.cached_property
    def may_be_reordered(self) -> bool:
        """Whether `in_order` has anything to do."""
        has_part = any(part.may_be_reordered for part in self.parts.values())
        return has_part or self.kind is OrderedDict or self._rest is not None

    @functools.cached_property
    def _rest(self) -> "Template | None":
        """Made only when it is needed, because a factory may make defaultdicts without end."""
        return None if self.factory is None else template_of(self.factory())


def template_of(sample: Any) -> Template | None:
    """Returns the template of an initial value, or None if it has no type to give back."""
    kind = type(sample)
    if kind in (dict, Counter, OrderedDict, defaultdict):
        parts = _templates_of(sample)
    elif kind in (list, tuple) or (isinstance(sample, tuple) and hasattr(sample, "_fields")):
        parts = _templates_of(dict(enumerate(sample)))
    elif is_model(kind):
        parts = _templates_of(fields_of(sample))
    else:
        parts = {}
    make = _maker_of(sample)
    factory = sample.default_factory if kind is defaultdict else None
    return Template(kind, make, parts, factory) if make or parts else None


def _templates_of(samples: dict[Any, Any]) -> dict[Any, Template]:
    return {key: made for key, sample in samples.items() if (made := template_of(sample))}


def _maker_of(sample: Any) -> Callable[[Any], Any] | None:
    kind = type(sample)
    if kind is defaultdict:
        return lambda plain: defaultdict(sample.default_factory, plain)
    if kind in (Counter, OrderedDict, tuple) or isinstance(sample, Enum):
        return kind
    if isinstance(sample, tuple) and hasattr(sample, "_fields"):
        return kind._make  # type: ignore[no-any-return]
    return None


def _made(make: Callable[[Any], Any], plain: Any) -> Any:
    try:
        return make(plain)
    except (TypeError, ValueError):  # no member of the enum, or too long for the named tuple
        return plain
