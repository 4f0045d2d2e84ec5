"""Finds the descriptions that `__doc__` does not hold, and turns our Markdown habits into reST."""

import inspect
import re
import sys
import textwrap

from sphinx.ext.napoleon import GoogleDocstring
from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging

_CODE = re.compile(r"`([^`]+)`(\w)?")
_INDENTED = r"((?:\n(?: +.*)?)+)"

log = logging.getLogger(__name__)


def report_missing(name: str) -> None:
    """Fail the build, once all such names have been reported."""
    log.warning("the public name %s has no docstring; add one that first says what it is", name)


def our_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if base.__module__.startswith("nakadipy")]


def entries(kind: type, section: str) -> dict[str, str]:
    """The descriptions in a section of a class's own docstring, such as `Args`, by name."""
    found = re.search(rf"^{section}:{_INDENTED}", inspect.cleandoc(kind.__doc__ or ""), re.M)
    body = textwrap.dedent(found[1]) if found else ""
    pairs = re.findall(r"^(\w+): (.*(?:\n +.*)*)", body, re.M)
    return {name: inspect.cleandoc(text) for name, text in pairs}


def of_attribute(kind: type, name: str) -> str:
    """The string below an attribute, or else its entry in the docstring of its class or a base."""
    for base in our_bases(kind):
        listed = entries(base, "Args") | entries(base, "Attributes")
        if text := _string_below(base.__module__, base.__qualname__, name) or listed.get(name):
            return text
    return ""


def of_constant(name: str, value: object) -> str:
    """The string below a constant or a type alias, in whichever module defines it."""
    for module_name, module in list(sys.modules.items()):
        is_home = module_name.startswith("nakadipy") and vars(module).get(name) is value
        if is_home and (text := _string_below(module_name, "", name)):
            return text
    return ""


def _string_below(module: str, scope: str, name: str) -> str:
    lines = ModuleAnalyzer.for_module(module).find_attr_docs().get((scope, name), [])
    return "\n".join(lines).strip()


def as_rest(docstring: str) -> str:
    """A docstring as reST, without `Attributes`, since each attribute has an entry of its own."""
    prose, _, example = docstring.partition("Example:\n")
    prose = re.sub(rf"^Attributes:{_INDENTED}", "", prose, flags=re.M)
    # Napoleon would take the words before a colon for the result's type.
    prose = re.sub(r"^Returns:\n +", ":returns: ", prose, flags=re.M)
    prose = str(GoogleDocstring(_CODE.sub(_code_as_rest, prose)))
    if not example:
        return prose
    return f"{prose}\n.. rubric:: Example\n\n.. code-block:: python\n\n{example}\n"


def _code_as_rest(match: re.Match[str]) -> str:
    code, suffix = match.groups()
    # A name becomes a link if the reference has it, and otherwise stays plain code.
    marked = f":py:obj:`{code}`" if re.fullmatch(r"[A-Za-z][\w.]*\w", code) else f"``{code}``"
    return f"{marked}\\ {suffix}" if suffix else marked
