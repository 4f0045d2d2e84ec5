"""The operators of a stream's stateless steps."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from nakadipy.streams.records import Record, as_items, detached
from nakadipy.streams.runtime.code import Code, Fields, copy_of_key
from nakadipy.streams.runtime.operator import FusedOperator, NodeContext, Operator
from nakadipy.streams.signatures import UserFunction
from nakadipy.support.unrun import Use

OfRecord: TypeAlias = Callable[[Any, Any], Any]
"""A function of a record's key and value."""


class PassOperator(FusedOperator):
    """Forwards each record as it is."""

    def write(self, code: Code, record: Fields) -> None:
        self.context.write_forward(code, record)


class WholeRecordsOperator(Operator):
    """Forwards each record with the whole of itself as its value."""

    def process(self, record: Record) -> None:
        self.forward(Record(detached(record.key), record, record.timestamp_ms, record.headers))


class FunctionOperator(Operator):
    """An operator that calls one function of the user's."""

    is_repeatable = True
    use = Use.VALUE
    """What it does with the function's results."""

    def __init__(self, context: NodeContext, function: UserFunction) -> None:
        super().__init__(context)
        self.check = function.result_check(self.use)
        self.passed = self.check.passed
        self.function = function.as_callable(self.check)
        self.given = function


class FusedFunctionOperator(FunctionOperator, FusedOperator):
    """A fused operator that calls one function of the user's."""

    def write_call(self, code: Code, key: str, *arguments: str) -> str:
        """Adds what `function` does, and returns the variable of its result."""
        if self.given.takes_key:
            arguments = copy_of_key(key), *arguments
        function = code.name_of("function", self.given.function)
        result = code.assign("result", f"{function}({', '.join(arguments)})")
        code.check(self.check, result)
        return result


class FilterOperator(FusedFunctionOperator):
    """Forwards the records for which the function is true."""

    use = Use.VERDICT

    def write(self, code: Code, record: Fields) -> None:
        with code.block(f"if {self.write_call(code, record.key, record.value)}"):
            self.context.write_forward(code, record)


class FilterNotOperator(FusedFunctionOperator):
    """Forwards the records for which the function is false."""

    use = Use.VERDICT

    def write(self, code: Code, record: Fields) -> None:
        with code.block(f"if not {self.write_call(code, record.key, record.value)}"):
            self.context.write_forward(code, record)


class PeekOperator(FusedFunctionOperator):
    """Calls the function, ignores its result, and forwards the record."""

    use = Use.NOTHING

    def write(self, code: Code, record: Fields) -> None:
        self.write_call(code, record.key, record.value)
        self.context.write_forward(code, record)


class MapValuesOperator(FusedFunctionOperator):
    """Forwards each record with the function's result as its value."""

    def write(self, code: Code, record: Fields) -> None:
        value = self.write_call(code, record.key, record.value)
        self.context.write_forward(code, record._replace(value=value))


class SelectKeyOperator(FusedFunctionOperator):
    """Forwards each record with the function's result as its key."""

    def write(self, code: Code, record: Fields) -> None:
        key = self.write_call(code, record.key, record.value)
        self.context.write_forward(code, record._replace(key=key))


class MapOperator(FunctionOperator):
    """Forwards the key and value that the function returns."""

    def process(self, record: Record) -> None:
        key, value = as_pair(self.function(record.key, record.value))
        if type(value) not in self.passed:
            self.check(value)
        self.forward(Record(key, value, record.timestamp_ms, record.headers))


class FlatMapOperator(FunctionOperator):
    """Forwards a copy of each pair. If the function fails part of the way, none is forwarded."""

    def process(self, record: Record) -> None:
        pairs = map(as_pair, as_items(self.function(record.key, record.value)))
        time_ms, headers, check = record.timestamp_ms, record.headers, self.check
        for each in [detached(Record(key, check(it), time_ms, headers)) for key, it in pairs]:
            self.forward(each)


class FlatMapValuesOperator(FunctionOperator):
    """Forwards a copy of each value. If the function fails part of the way, none is forwarded."""

    def process(self, record: Record) -> None:
        values = as_items(self.function(record.key, record.value))
        key, time_ms, headers = record.key, record.timestamp_ms, record.headers
        for each in [detached(Record(key, self.check(it), time_ms, headers)) for it in values]:
            self.forward(each)


class SplitOperator(Operator):
    """Its children are the branches, in the order of the predicates, and then the default."""

    is_repeatable = True

    def __init__(
        self, context: NodeContext, predicates: Sequence[UserFunction], *, has_default: bool
    ) -> None:
        super().__init__(context)
        branches = list(context.children.values())
        self._default = branches.pop() if has_default else None
        tests = (predicate.as_predicate() for predicate in predicates)
        self._branches = list(zip(tests, branches, strict=True))

    def process(self, record: Record) -> None:
        for matches, branch in self._branches:
            if matches(record.key, detached(record.value)):
                branch(record)
                return
        if self._default is not None:
            self._default(record)


class DropNullKeysOperator(FusedOperator):
    """Forwards the records that have a key, and counts the others as dropped."""

    def write(self, code: Code, record: Fields) -> None:
        with self.context.unless_null(code, key=record.key):
            self.context.write_forward(code, record)


def as_pair(result: object) -> Sequence[Any]:
    """Returns a function's result if it is a key and a value, and else raises `TypeError`."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"the function must return (key, value), not a {type(result).__name__}")
    return result
