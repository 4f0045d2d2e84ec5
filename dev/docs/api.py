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

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.inspect import signature, stringify_signature
from sphinx.util.typing import stringify_annotation

import nakadipy
from dev import ROOT
from dev.docs import docstrings
from nakadipy.connector.admin.event_types import EventTypes
from nakadipy.connector.admin.subscriptions import Cursors, Subscriptions
from nakadipy.settings import SettingsGroup

_MARKER = re.compile(r"^<!-- api: ([\w.]+) -->$", re.MULTILINE)
_SURFACE = (ROOT / "tests" / "public_surface.txt").read_text()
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
        if inspect.ismodule(found):
            continue  # a package has a marker of its own
        if (
            package is not nakadipy
            and each in nakadipy.__all__
            and found is getattr(nakadipy, each)
        ):
            yield _directive(f"py:class:: {each}", f"The same as :py:obj:`nakadipy.{each}`.")
        elif inspect.isclass(found):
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

    exported = {*importlib.import_module(package).__all__, *nakadipy.__all__}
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
    owners = (
        each for each in kind.__mro__ if name in {*vars(each), *inspect.get_annotations(each)}
    )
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
        entry = _described(
            f"py:attribute:: {name}{_type_option(kind, name)}",
            path,
            docstrings.of_attribute(kind, name),
        )
    if part := _PARTS.get(path):
        entry += textwrap.indent("\n".join(_methods_of_part(path, part)), "   ")
    return entry


def _type_option(kind: type, name: str) -> str:
    for base in docstrings.our_bases(kind):
        if annotation := inspect.get_annotations(base).get(name):
            return f"\n   :type: {stringify_annotation(annotation, 'smart')}"
    return ""


def _methods_of_part(path: str, part: type) -> Iterator[str]:
    attribute = path.rpartition(".")[2]
    for name in _members(path):
        method = getattr(part, name)
        if not method.__doc__:
            docstrings.report_missing(f"{path}.{name}")
        arguments = stringify_signature(signature(method, bound_method=True))
        head = f"py:method:: {attribute}.{name}{arguments}"
        text = docstrings.as_rest(inspect.getdoc(method) or "")
        yield "\n" + _directive(head, text)


def expand(app: Sphinx, docname: str, source: list[str]) -> None:
    def reference(marker: re.Match[str]) -> str:
        return "```{eval-rst}\n" + "\n".join(_package(marker[1])) + "```"

    source[0] = _MARKER.sub(reference, source[0])


def convert(
    app: Sphinx, what: str, name: str, found: object, options: object, lines: list[str]
) -> None:
    lines[:] = docstrings.as_rest("\n".join(lines)).split("\n")


def keep_members_out_of_contents(
    app: Sphinx, domain: str, what: str, content: nodes.Element
) -> None:
    if what in ("attribute", "method", "property"):
        content.parent["no-contents-entry"] = True


def setup(app: Sphinx) -> None:
    app.connect("source-read", expand)
    app.connect("autodoc-process-docstring", convert)
    app.connect("object-description-transform", keep_members_out_of_contents)
