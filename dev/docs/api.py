"""Replaces each `<!-- api: PACKAGE -->` in a page with the reference of that package.

A package's `__all__` says which names are public. `tests/public_surface.txt`, which a test keeps
complete, says which of their members and constructors are.
"""

import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.ext.napoleon import GoogleDocstring
from sphinx.util.inspect import signature, stringify_signature

from dev.docs import docstrings
from nakadipy.connector.admin.event_types import EventTypes
from nakadipy.connector.admin.subscriptions import Cursors, Subscriptions
from nakadipy.settings import SettingsGroup

_MARKER = re.compile(r"^<!-- api: ([\w.]+) -->$", re.MULTILINE)
_SURFACE = (Path(__file__).parents[2] / "tests" / "public_surface.txt").read_text()
# Users reach these classes only through an attribute, so that is where their methods are listed.
_PARTS = {
    "nakadipy.HttpConnector.event_types": EventTypes,
    "nakadipy.HttpConnector.subscriptions": Subscriptions,
    "nakadipy.HttpConnector.cursors": Cursors,
}


def _directive(head: str, *paragraphs: str) -> str:
    return f".. {head}\n\n" + textwrap.indent("\n\n".join(paragraphs), "   ") + "\n"


def _described(head: str, path: str, text: str) -> str:
    if not text:
        docstrings.report_missing(path)
    return _directive(head, docstrings.as_rest(text))


def _package(name: str) -> Iterator[str]:
    package = importlib.import_module(name)
    yield f".. py:module:: {name}\n"
    for each in sorted(package.__all__, key=lambda each: (each.endswith("Error"), each.lower())):
        found, path = getattr(package, each), f"{name}.{each}"
        if inspect.isclass(found):
            yield _class(path, found)
        elif inspect.isfunction(found):
            if not found.__doc__:
                docstrings.report_missing(path)
            yield _directive(f"autofunction:: {each}")
        else:
            yield _described(f"py:data:: {each}", path, docstrings.of_constant(each, found))


def _class(path: str, kind: type) -> str:
    package, _, name = path.rpartition(".")
    # A dataclass or named tuple without a docstring is given its signature as one.
    if not kind.__doc__ or kind.__doc__.startswith(f"{kind.__name__}("):
        docstrings.report_missing(path)
    head = f"{'autoexception' if issubclass(kind, BaseException) else 'autoclass'}:: {name}"
    if f"\n{path}(" not in _SURFACE:
        head += "()"  # hides the constructor
    if issubclass(kind, SettingsGroup):
        return _directive(head, "Its fields are described in :doc:`settings`.")

    exported = {*importlib.import_module(package).__all__, *importlib.import_module("nakadipy").__all__}
    bases = [base for base in docstrings.our_bases(kind)[1:] if base.__name__ in exported]
    body = [f"It extends :py:class:`.{bases[0].__name__}`."] if bases else []
    for member in _members(path):
        if not (bases and _is_inherited(kind, bases[0], member)):
            body.append(_member(f"{path}.{member}", kind))
    return _directive(head, *body)


def _members(path: str) -> list[str]:
    names = re.findall(rf"^{re.escape(path)}\.(\w+)", _SURFACE, re.MULTILINE)
    return list(dict.fromkeys(names))


def _is_inherited(kind: type, base: type, name: str) -> bool:
    owners = (each for each in kind.__mro__ if name in {*vars(each), *inspect.get_annotations(each)})
    return next(owners, None) in base.__mro__


def _member(path: str, kind: type) -> str:
    name = path.rpartition(".")[2]
    found = getattr(kind, name, None)
    is_property = isinstance(found, property | functools.cached_property)
    if is_property or inspect.isroutine(found):
        if not inspect.getdoc(found):
            docstrings.report_missing(path)
        entry = _directive(f"{'autoproperty' if is_property else 'automethod'}:: {name}")
    else:
        entry = _described(f"py:attribute:: {name}", path, docstrings.of_attribute(kind, name))
    if part := _PARTS.get(path):
        entry += textwrap.indent("\n".join(_methods_of_part(path, part)), "   ")
    return entry


def _methods_of_part(path: str, part: type) -> Iterator[str]:
    attribute = path.rpartition(".")[2]
    for name in _members(path):
        method = getattr(part, name)
        if not method.__doc__:
            docstrings.report_missing(f"{path}.{name}")
        bound = signature(method, bound_method=True)
        head = f"py:method:: {attribute}.{name}{stringify_signature(bound, unqualified_typehints=True)}"
        text = docstrings.as_rest(inspect.getdoc(method) or "")
        yield "\n" + _directive(head, str(GoogleDocstring(text)))


def expand(app: Sphinx, docname: str, source: list[str]) -> None:
    def reference(marker: re.Match[str]) -> str:
        return "```{eval-rst}\n" + "\n".join(_package(marker[1])) + "```"

    source[0] = _MARKER.sub(reference, source[0])


def convert(app: Sphinx, what: str, name: str, found: object, options: object, lines: list[str]) -> None:
    lines[:] = docstrings.as_rest("\n".join(lines)).split("\n")


def setup(app: Sphinx) -> None:
    app.connect("source-read", expand)
    app.connect("autodoc-process-docstring", convert, priority=100)  # before Napoleon
