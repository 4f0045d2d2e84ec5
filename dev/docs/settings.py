"""Replaces each `<!-- settings: CLASS -->` in a page with the settings that the class defines."""

import re
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from sphinx.application import Sphinx

from dev.docs import docstrings
from nakadipy.settings import BridgeSettings, SettingsGroup, StreamsAppSettings
from nakadipy.settings.kafka import Properties
from nakadipy.settings.sources import OTHER_SPELLINGS, PREFIX

_MARKER = re.compile(r"^<!-- settings: (\w+) -->$", re.MULTILINE)
_WIDEST = (BridgeSettings, StreamsAppSettings)
_GROUPS = {
    group.__name__: group
    for widest in _WIDEST
    for group in docstrings.our_bases(widest)
    if issubclass(group, SettingsGroup)
}


def _own_settings(group: type[SettingsGroup]) -> list[str]:
    inherited = {name for base in group.__bases__ for name in getattr(base, "model_fields", ())}
    return [name for name in group.model_fields if name not in inherited]


def _type_of(annotation: object) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_of(arguments[0])
    if origin in (Union, UnionType):
        return " | ".join(_type_of(each) for each in arguments if each is not NoneType)
    if origin is Literal:
        return " | ".join(dict.fromkeys(type(each).__name__ for each in arguments))
    if origin is tuple:
        return f"tuple[{_type_of(arguments[0])}, ...]"
    return annotation.__name__


def _default_of(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    if field.is_required():
        return "none, because the setting is required"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value}`" if value or value == 0 else "unset"


def _entry(group: type[SettingsGroup], name: str) -> str:
    field, variable = group.model_fields[name], PREFIX + name.upper()
    if not (text := docstrings.of_attribute(group, name)):
        docstrings.report_missing(f"{group.__name__}.{name}")
    if _type_of(field.annotation) == Properties.__name__:
        variable += "_*"
    facts = [f"In code: `{name}`, of type `{_type_of(field.annotation)}`"]
    if field.description:
        facts.append(f"Takes: {field.description}")
    facts.append(f"Default: {_default_of(field)}")
    facts += (
        f"Also spelled: `{PREFIX}{other.upper()}`"
        for other, meant in OTHER_SPELLINGS.items()
        if meant == name
    )
    return f"### `{variable}`\n\n{text}\n\n" + "".join(f"- {fact}\n" for fact in facts)


def expand(app: Sphinx, docname: str, source: list[str]) -> None:
    if not (listed := _MARKER.findall(source[0])):
        return
    for name, group in _GROUPS.items():
        if name not in listed and _own_settings(group):
            docstrings.log.warning("add <!-- settings: %s --> to the page", name, location=docname)

    def entries(marker: re.Match[str]) -> str:
        group = _GROUPS[marker[1]]
        return "\n".join(_entry(group, name) for name in _own_settings(group))

    source[0] = _MARKER.sub(entries, source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", expand)
