"""Builds a Python function from lines of source. `engine` explains why, and shows a result.

Nothing of the user's is ever part of the source. A function, a serde or a topic's name is handed to
`Code.name_of`, and the source has only the name that comes back.
"""

import functools
import linecache
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from nakadipy.streams.records import Record, detached
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.plain import String
from nakadipy.support.unrun import ResultCheck


class Fields(NamedTuple):
    """A record that is not built: the names of the variables that hold its parts.

    A step gives its results new variables, so its own still have what it was given if it fails.
    """

    key: str
    value: str
    time_ms: str
    headers: str

    @property
    def record(self) -> str:
        """An expression that builds the record."""
        return f"Record({', '.join(self)})"


class Code:
    """The source of one function with these parameters, and the objects that it names.

    Args:
        objects: What the source may name by these keywords.

    Attributes:
        depth: How many blocks are open.
    """

    def __init__(self, parameters: str, **objects: object) -> None:
        self.depth = 1
        self._lines = [f"def fused({parameters}):"]
        self._objects = {"Record": Record, "detached": detached, **objects}
        self._names = 0
        self._encoded: dict[str, str] = {}
        """For a variable with a text that was loaded, the expression for its bytes."""

    def add(self, lines: str) -> None:
        """Adds statements. Several lines may have any indentation in common."""
        lines = textwrap.dedent(lines).strip() if "\n" in lines else lines
        self._lines += ("    " * self.depth + line for line in lines.split("\n"))

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Puts what is added meanwhile under a header such as `if x` or `try`."""
        self.add(f"{header}:")
        self.depth += 1
        lines_before = len(self._lines)
        yield
        if len(self._lines) == lines_before:
            self.add("pass")
        self.depth -= 1

    def variable(self, hint: str) -> str:
        """Returns a name that nothing has yet."""
        self._names += 1
        return f"{hint}_{self._names}"

    def assign(self, hint: str, expression: str) -> str:
        """Evaluates an expression into a new variable, and returns its name."""
        name = self.variable(hint)
        self.add(f"{name} = {expression}")
        return name

    def name_of(self, hint: str, value: object) -> str:
        """Returns a name by which the source can refer to an object."""
        name = self.variable(hint)
        self._objects[name] = value
        return name

    def unpack(self, record: str) -> Fields:
        """Takes a `Record` apart."""
        return Fields(*(self.assign(name, f"{record}.{name}") for name in Record.__struct_fields__))

    def load(self, serde: BoundSerde, data: str) -> str:
        """Does what `serde.load` does, without that call, and returns the result's variable."""
        value, decode = self.variable(serde.role), self.name_of("decode", serde.decode)
        self.add(f"""
            try:
                {value} = None if {data} is None else {decode}({data})
            except Exception as error:
                {value} = {self.name_of("mend", serde.mend)}({data}, error)
        """)
        if type(serde.serde) is String:
            self._encoded[value] = data
        return value

    def dump(self, serde: BoundSerde, value: str) -> str:
        """Does what `serde.dump` does, if possible without that call, and returns the variable."""
        if type(serde.serde) is String and value in self._encoded:
            return self.assign("data", self._encoded[value])
        in_full = f"{self.name_of('dump', serde.dump)}({value})"
        if serde.encode is None:
            return self.assign("data", in_full)
        data, encode = self.variable("data"), self.name_of("encode", serde.encode)
        self.add(f"""
            try:
                {data} = None if {value} is None else {encode}({value})
            except Exception:
                {data} = {in_full}
        """)
        return data

    def check(self, check: ResultCheck, result: str) -> None:
        """Has a result of the user's code checked, unless its type has passed before."""
        with self.block(f"if type({result}) not in {self.name_of('passed', check.passed)}"):
            self.add(f"{self.name_of('check', check)}({result})")

    def function(self) -> Callable[..., Any]:
        """Returns the function that the source defines."""
        # A copy, because Python tunes a code object to the objects that it meets.
        return FunctionType(_compiled("\n".join(self._lines) + "\n").replace(), self._objects)


def copy_of_key(key: str) -> str:
    """An expression for a detached copy of a key, which is usually a text and then needs none."""
    return f"({key} if type({key}) is str else detached({key}))"


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    """The tasks of a sub-topology have the same source. Tracebacks and debuggers can show it."""
    name = f"<nakadipy fused steps {hash(source) & 0xFFFFFFFF:08x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    constants = compile(source, name, "exec").co_consts
    return next(it for it in constants if isinstance(it, CodeType))
