"""To add to the surface, run `python -m tests.test_public_names`. Nothing may leave it."""

import enum
import importlib
import inspect
import re
import sys

import msgspec
import pytest
import typer

from nakadipy.cli.commands import app
from nakadipy.connector.admin.event_types import EventTypes
from nakadipy.connector.admin.subscriptions import Cursors, Subscriptions
from nakadipy.settings import SettingsGroup
from tests.helpers.command import ROOT

PINNED = ROOT / "tests" / "public_surface.txt"
PACKAGES = [
    importlib.import_module(f"nakadipy{name}")
    for name in ("", ".bridge", ".local", ".streams", ".streams.transducers", ".testing")
]
# Users get these from the library, so how they are made is not public.
HANDED_OUT = re.compile(
    r"(Stream|Table|Store|Context|Schedule|StoreSpec|BatchInfo|Faults|Error|Metrics)$"
)
BETWEEN_MODULES = {
    *("last_closed", "starts", "window_of", "without_window", "plan", "from_settings"),
    *("in_kafka", "services", "as_message", "changelog_topic", "remedy"),
    *("copy_progress", "origin_header", "for_table", "read_as", "value_writer"),
    *("calendar", "end_of"),
}
CONNECTORS_PARTS = {"event_types": EventTypes, "subscriptions": Subscriptions, "cursors": Cursors}


def parameters_of(function):
    """Names, order and kinds, and which may be left out. Annotations differ between Pythons."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return ""
    plain = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else ...
        )
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(plain)).replace("=Ellipsis", "=")


def members_of(kind):
    if issubclass(kind, enum.Enum):
        return [member.name for member in kind]
    if issubclass(kind, SettingsGroup):
        return sorted(kind.model_fields)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("nakadipy")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return [
        name
        + (parameters_of(member) if inspect.isroutine(member := getattr(kind, name, None)) else "")
        for name in sorted(names)
        if not name.startswith("_") and name not in BETWEEN_MODULES
    ]


def names_of(package):
    for name in sorted(package.__all__):
        found, path = getattr(package, name), f"{package.__name__}.{name}"
        if not inspect.isclass(found):
            yield path + (parameters_of(found) if inspect.isfunction(found) else "")
            continue
        is_ours = getattr(found.__init__, "__module__", "").startswith("nakadipy")
        is_made = (is_ours or issubclass(found, msgspec.Struct)) and not issubclass(
            found, SettingsGroup
        )
        yield path + (parameters_of(found) if is_made and not HANDED_OUT.search(name) else "")
        yield from (f"{path}.{member}" for member in members_of(found))


def commands_of(command, path):
    yield " ".join([path, *(each.opts[0] for each in command.params)])
    for name, below in sorted(getattr(command, "commands", {}).items()):
        yield from commands_of(below, f"{path} {name}")


def surface():
    names = [line for package in PACKAGES for line in names_of(package)]
    for name, kind in CONNECTORS_PARTS.items():
        names += (f"nakadipy.HttpConnector.{name}.{member}" for member in members_of(kind))
    return [*names, *commands_of(typer.main.get_command(app), "$ nakadipy")]


def extends(newer, older):
    """Whether a signature or command takes all that an older one took, in the same way."""
    if older.startswith("$"):
        old, new = older.split(), newer.split()
        options = [word for word in new if word.startswith("--") and word not in old]
        return [word for word in new if word not in options] == old
    if (keywords := re.search(r", \*\*\w+\)$", older)) and newer.endswith(keywords[0]):
        newer, older = (line.removesuffix(keywords[0]) + ")" for line in (newer, older))
    added = newer.removeprefix(older.removesuffix(")"))
    is_signature = older.endswith(")") and added != newer
    return is_signature and re.fullmatch(r"((, )?(\*|\w+=))+\)", added) is not None


def test_the_public_surface_is_what_is_pinned():
    """A line that has gained an optional argument stays, beside its successor."""
    current, pinned = surface(), PINNED.read_text().splitlines()
    assert [line for line in current if line not in pinned] == []
    earlier = [line for line in pinned if line not in current]
    assert [old for old in earlier if not any(extends(new, old) for new in current)] == []


@pytest.mark.parametrize(
    ("newer", "older", "is_compatible"),
    [
        ("f(a, *, b=, c=)", "f(a, *, b=)", True),
        ("f(*, a=)", "f()", True),
        ("f(a, *, b=, **more)", "f(a, **more)", True),
        ("f(a, *, b=)", "f(a, **more)", False),
        ("f(a, b)", "f(a)", False),
        ("f(b=, a=)", "f(a=)", False),
        ("$ run target --fast --quiet", "$ run target --quiet", True),
        ("$ run target --fast", "$ run target --quiet", False),
        ("$ run target more", "$ run target", False),
    ],
)
def test_only_optional_additions_count_as_extending(newer, older, is_compatible):
    assert extends(newer, older) is is_compatible


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_shows_and_no_other_loads(package):
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "Sequence")


def test_a_plain_import_still_reaches_the_modules(command):
    program = "import nakadipy; print(nakadipy.errors.NakadiError is nakadipy.NakadiError)"
    assert command.run("-c", program, program=sys.executable).out == "True\n"


if __name__ == "__main__":
    lines = surface()
    for old in sorted(set(PINNED.read_text().splitlines()) - set(lines)):
        successors = (index for index, new in enumerate(lines) if extends(new, old))
        lines.insert(next(successors, len(lines)), old)
    PINNED.write_text("".join(f"{line}\n" for line in lines))
