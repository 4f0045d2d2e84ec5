"""Every public name says what it is. ruff checks functions and classes; this checks the rest."""

import ast
import inspect
import itertools
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from nakadipy.settings import SettingsGroup
from tests.helpers.command import ROOT
from tests.test_public_names import CONNECTORS_PARTS, PACKAGES, members_of

PUBLIC = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}
CLASSES = [*filter(inspect.isclass, PUBLIC.values()), *CONNECTORS_PARTS.values()]
ENTRY_POINTS = [
    *("Bridge", "Handler", "HandlerDriver", "HttpConnector", "LocalNakadi", "NakadiClient"),
    *("NakadiFixture", "NakadiSink", "NakadiSource", "Publisher", "ReverseBridge", "Settings"),
    *("StreamsApp", "StreamsBuilder", "Topology", "TopologyTestDriver", "call_handler", "run_all"),
]


def our_bases(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("nakadipy")]


def described_attributes(kind):
    """Those with a string below them, or a line under `Attributes:` or `Args:`."""
    for base in our_bases(kind):
        yield from re.findall(r"^ +(\w+): ", inspect.cleandoc(base.__doc__ or ""), re.MULTILINE)
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for statement, below in itertools.pairwise(definition.body):
            if isinstance(below, ast.Expr) and isinstance(statement, ast.Assign | ast.AnnAssign):
                yield (getattr(statement, "target", None) or statement.targets[0]).id


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_every_field_setting_and_member_is_described(kind):
    names = [member for member in members_of(kind) if "(" not in member]
    if not issubclass(kind, SettingsGroup):
        names = [name for name in names if not isinstance(getattr(kind, name, None), property)]
    assert set(names) - set(described_attributes(kind)) == set()


def test_ruff_asks_for_docstrings_in_every_module_that_defines_a_public_name(tmp_path):
    owners = [*filter(inspect.isfunction, PUBLIC.values())]
    owners += (base for kind in CLASSES for base in our_bases(kind))
    paths = {Path(*owner.__module__.split(".")).with_suffix(".py") for owner in owners}
    (tmp_path / "pyproject.toml").write_text((ROOT / "pyproject.toml").read_text())
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("def bare(): ...\n")
    command = [sys.executable, "-m", "ruff", "check", "--output-format", "concise"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert set(map(Path, re.findall(r"^(\S+?):\S+ D103", report, re.MULTILINE))) == paths


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_an_entry_point_has_an_example_that_uses_it_and_imports_what_exists(name):
    example = textwrap.dedent(inspect.getdoc(PUBLIC[name]).partition("Example:\n")[2])
    program = ast.parse(example)
    assert name in {node.id for node in ast.walk(program) if isinstance(node, ast.Name)}
    program.body = [node for node in program.body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(program, name, "exec"), {})
