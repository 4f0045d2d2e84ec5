"""Steps that keep nothing. Their functions take the key and the value."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from nakadipy.streams.records import Record, as_items, detached
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.signatures import without_key

OfRecord: TypeAlias = Callable[[Any, Any], Any]


class Pass(Operator):
    def process(self, record: Record) -> None:
        self.forward(record)


class Applying(Operator):
    def __init__(self, site: NodeContext, function: OfRecord) -> None:
        super().__init__(site)
        self.function = function
        self.of_value = without_key(function)


class Filter(Applying):
    guards_itself = True

    def process(self, record: Record) -> None:
        of_value = self.of_value
        try:
            if of_value(record.value) if of_value else self.function(record.key, record.value):
                self.forward(record)
        except Exception as error:
            self.site.fail(error, record)


class Peek(Applying):
    guards_itself = True

    def process(self, record: Record) -> None:
        of_value = self.of_value
        try:
            of_value(record.value) if of_value else self.function(record.key, record.value)
            self.forward(record)
        except Exception as error:
            self.site.fail(error, record)


class MapValues(Applying):
    guards_itself = True

    def process(self, record: Record) -> None:
        of_value = self.of_value
        try:
            value = of_value(record.value) if of_value else self.function(record.key, record.value)
            self.forward(Record(record.key, value, record.timestamp_ms, record.headers))
        except Exception as error:
            self.site.fail(error, record)


class SelectKey(Applying):
    def process(self, record: Record) -> None:
        key = self.function(record.key, record.value)
        self.forward(Record(key, record.value, record.timestamp_ms, record.headers))


class Map(Applying):
    def process(self, record: Record) -> None:
        key, value = as_pair(self.function(record.key, record.value))
        self.forward(Record(key, value, record.timestamp_ms, record.headers))


class FlatMap(Applying):
    def process(self, record: Record) -> None:
        pairs = map(as_pair, as_items(self.function(record.key, record.value)))
        time_ms, headers = record.timestamp_ms, record.headers
        for each in [detached(Record(key, value, time_ms, headers)) for key, value in pairs]:
            self.forward(each)


class FlatMapValues(Applying):
    def process(self, record: Record) -> None:
        values = as_items(self.function(record.key, record.value))
        key, time_ms, headers = record.key, record.timestamp_ms, record.headers
        for each in [detached(Record(key, value, time_ms, headers)) for value in values]:
            self.forward(each)


class Split(Operator):
    """Its first children are the branches, in the order of the predicates."""

    def __init__(self, site: NodeContext, predicates: Sequence[OfRecord]) -> None:
        super().__init__(site)
        self._branches = list(zip(predicates, site.children.values(), strict=True))

    def process(self, record: Record) -> None:
        for matches, branch in self._branches:
            if matches(record.key, detached(record.value)):
                branch(record)
                return


class DropNullKeys(Operator):
    def __init__(self, site: NodeContext, unless: bool) -> None:
        super().__init__(site)
        self._keeps_them = unless

    def process(self, record: Record) -> None:
        if record.key is not None or self._keeps_them:
            self.forward(record)
        else:
            self.site.drop("null_key")


def as_pair(result: object) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"the function must return (key, value), not a {type(result).__name__}")
    return result
