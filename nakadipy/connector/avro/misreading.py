"""Compares a class of the user's with an Avro schema, to find the fields that it would misread.

The text "1" is the decimal 1 in a JSON event, and 0.49 as Nakadi streams Avro. Only the schema can
tell. This reads the schema's plain JSON, since a program that does not decode may lack fastavro.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from nakadipy.connector.avro.schemas import TIMES, Part
from nakadipy.support.shapes import ITEMS, VALUES, Kind, Shape, shape_of, spelt

_DECODE = "set NAKADION_DECODE_AVRO=true, which needs nakadipy's `avro` extra"
BASE64_ADVICE = 'give its model val_json_bytes="base64" and ser_json_bytes="base64"'
_AS_STREAMED = "declare the field as what Nakadi streams, such as str or int, or change the schema"
_HARMLESS = {Kind.OTHER, Kind.TEXT, Kind.INTEGER}
_NUMBERS = {Kind.INTEGER, Kind.LAX_NUMBER}
_TIME_KINDS = {Kind.TIME, Kind.GUESSED_TIME, Kind.MILLISECONDS_TIME}
_STREAMED_AS = {"string": str, "enum": str, "bytes": str, "int": int, "long": int}
_LARGEST_TAKEN_AS_SECONDS = 20_000_000_000


class Misreading(NamedTuple):
    """A field that would be misread, always or `only_if` its streamed value passes that test."""

    path: tuple[str, ...]
    meaning: str
    remedy: str
    only_if: Callable[[Any], bool] | None = None

    def applies_to(self, event: object) -> bool:
        """Whether the event, as it was streamed, is misread."""
        return self.only_if is None or any(map(self.only_if, _values_at(self.path, event)))

    def __str__(self) -> str:
        return (
            f"`${''.join(map(spelt, self.path))}`, which is an Avro {self.meaning}; {self.remedy}"
        )


@functools.lru_cache(maxsize=256)
def may_misread(event_class: Any) -> bool:
    """Whether there is any schema whose events the class would misread."""
    if event_class is bytes:  # which stands for the event's JSON
        return False
    root = shape_of(event_class)
    # Nakadi's metadata is no part of a schema.
    payload = [
        Shape(inner=[(step, it) for step, it in each.inner if step != "metadata"])
        for each in root.alternatives()
    ]
    return any(each.kind not in _HARMLESS for _, each in Shape(choices=payload).within())


class Comparison:
    """Compares classes with one schema."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._named: dict[str, Part] = {}
        self._root = self._resolved(schema, "")

    def misreadings(self, event_class: Any, *, is_decoded: bool) -> list[Misreading]:
        """The fields that the class would misread, in events that are decoded or as streamed."""
        remedy = None if is_decoded else _DECODE
        return list(self._compare(shape_of(event_class), self._root, (), remedy, frozenset()))

    def _resolved(self, written: Any, namespace: str) -> list[Part]:
        """A type as a list of its branches, each with the steps to the types `inside` it."""
        if isinstance(written, list):
            return [part for each in written for part in self._resolved(each, namespace)]
        if isinstance(written, str):
            named = self._named.get(f"{namespace}.{written}") or self._named.get(written)
            return [named or {"type": written, "inside": {}}]
        kind = written["type"]
        if not isinstance(kind, str) or {kind, f"{namespace}.{kind}"} & self._named.keys():
            return self._resolved(kind, namespace)
        part = {**written, "inside": {}}
        if kind in ("record", "enum", "fixed"):
            given, _, name = part["name"].rpartition(".")
            namespace = given or part.get("namespace", namespace) or ""
            self._named[f"{namespace}.{name}".removeprefix(".")] = part
        inside = {each["name"]: each["type"] for each in part.get("fields", ())}
        inside |= {ITEMS: part["items"]} if kind == "array" else {}
        inside |= {VALUES: part["values"]} if kind == "map" else {}
        part["inside"] = {step: self._resolved(each, namespace) for step, each in inside.items()}
        return [part]

    def _compare(
        self,
        shape: Shape,
        branches: list[Part],
        path: tuple[str, ...],
        remedy: str | None,
        above: frozenset[object],
    ) -> Iterator[Misreading]:
        """Yield the misreadings of the value at `path`, and of the values inside it.

        `remedy` is None where values are decoded. `above` ends the walk of a recursive type.
        """
        choices = shape.alternatives()
        kinds = {each.kind for each in choices}
        for part in branches:
            here = remedy
            if any(other is not part and _confusable(part, other, set()) for other in branches):
                here = f"branches of its union look alike, so it is not decoded; {_AS_STREAMED}"
            if found := _of_scalar(kinds, part, path, here):
                yield found
            if (visit := (shape, id(part), here)) in above:
                continue
            for step, inner in dict.fromkeys(pair for each in choices for pair in each.inner):
                for own, inside in part["inside"].items():
                    if _meet(step, own):
                        place = (*path, step if own == VALUES else own)
                        yield from self._compare(inner, inside, place, here, above | {visit})


def _meet(one: str, other: str) -> bool:
    """Whether two steps can lead to the same value. JSON has both a record and a map as objects."""
    return one == other or (VALUES in (one, other) and ITEMS not in (one, other))


def _meaning(part: Part) -> str | None:
    """What a value is, if Nakadi streams it as something else."""
    kind, logical = part["type"], str(part.get("logicalType"))
    if kind in ("bytes", "fixed"):
        return "decimal" if logical == "decimal" else str(kind)
    is_time = (kind, logical) in TIMES or (kind == "long" and logical.endswith("timestamp-nanos"))
    return logical if is_time else None


def _of_scalar(
    kinds: set[Kind], part: Part, path: tuple[str, ...], remedy: str | None
) -> Misreading | None:
    """How a field of these kinds misreads a value. A union may have a kind that keeps it as is."""
    if (meaning := _meaning(part)) is None:
        return None
    if part["type"] in ("int", "long"):
        if meaning.endswith("nanos"):
            remedy = f"it is not decoded, so {_AS_STREAMED}"
        if remedy is None or kinds & _NUMBERS or not kinds & _TIME_KINDS:
            return None
        if meaning != "timestamp-millis" or Kind.TIME in kinds:
            return Misreading(path, meaning, remedy)
        is_guessed = Kind.GUESSED_TIME in kinds
        return Misreading(path, meaning, remedy, _is_near_1970) if is_guessed else None
    if Kind.TEXT in kinds:
        return None
    if remedy is None:
        is_wrong = Kind.UTF8_BYTES in kinds and meaning != "decimal"
        return Misreading(path, meaning, BASE64_ADVICE) if is_wrong else None
    if kinds & {Kind.DECIMAL, Kind.LAX_NUMBER, Kind.BASE64_BYTES}:
        return Misreading(path, meaning, remedy)
    if Kind.UTF8_BYTES not in kinds:
        return None
    remedy += f", and {BASE64_ADVICE}" if remedy == _DECODE else ""
    return Misreading(path, meaning, remedy, _is_beyond_ascii if meaning == "bytes" else None)


def _is_near_1970(count: object) -> bool:
    return isinstance(count, int) and 0 < abs(count) <= _LARGEST_TAKEN_AS_SECONDS


def _is_beyond_ascii(text: object) -> bool:
    return isinstance(text, str) and not text.isascii()


def _confusable(one: Part, other: Part, seen: set[tuple[int, int]]) -> bool:
    """Whether a streamed value could be of either type, and mean something else in each."""
    if one is other or (id(one), id(other)) in seen:
        return False
    seen.add((id(one), id(other)))
    kinds = {one["type"], other["type"]}
    if kinds == {"record"} and one["inside"].keys() != other["inside"].keys():
        return False
    if kinds == {"fixed", "array"}:
        items = (one["inside"] or other["inside"])[ITEMS]
        return any(each["type"] in ("int", "long") for each in items)
    if one["inside"] and other["inside"]:
        return any(
            _confusable(mine, theirs, seen)
            for step, my_branches in one["inside"].items()
            for other_step, their_branches in other["inside"].items()
            if _meet(step, other_step)
            for mine in my_branches
            for theirs in their_branches
        )
    forms = [_STREAMED_AS.get(each["type"], each.get("size")) for each in (one, other)]
    meanings = [(_meaning(each), each.get("scale", 0)) for each in (one, other)]
    return forms[0] is not None and forms[0] == forms[1] and meanings[0] != meanings[1]


def _values_at(path: tuple[str, ...], value: object) -> Iterator[object]:
    if not path:
        yield value
        return
    inner: Any = ()
    if isinstance(value, list) and path[0] == ITEMS:
        inner = value
    elif isinstance(value, dict):
        inner = value.values() if path[0] == VALUES else [value.get(path[0])]
    for each in inner:
        yield from _values_at(path[1:], each)
