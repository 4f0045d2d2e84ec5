"""Which version a changed Avro schema gets, and which changes a compatibility mode refuses."""

from collections.abc import Iterator
from typing import Any

from nakadipy.local.problems import ProblemError
from nakadipy.local.schemas.avro import AvroSchema

_ALSO_READS = {
    "long": ("int",),
    "float": ("int", "long"),
    "double": ("int", "long", "float"),
    "string": ("bytes",),
    "bytes": ("string",),
}
_IGNORED_KEYS = ("doc", "aliases", "__named_schemas", "__fastavro_parsed")


def next_version(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Return the version after an update from or to Avro, or raise if it is not allowed."""
    before, after = old["schema"], new["schema"]
    if after["type"] == "json_schema":
        raise ProblemError(422, "Cannot change from avro_schema to json_schema!")
    if before["type"] == "avro_schema":
        earlier, later = AvroSchema(before["schema"]), AvroSchema(after["schema"])
        resolutions = {
            "none": [],
            "forward": [_Resolution(earlier, later)],
            "compatible": [_Resolution(later, earlier), _Resolution(earlier, later)],
        }[new["compatibility_mode"]]
        if faults := [fault for each in resolutions for fault in each.faults()]:
            raise ProblemError(422, f"Failed to evolve avro schema due to [{', '.join(faults)}]")
        if _normalised(earlier.root) == _normalised(later.root):
            return str(before["version"])
    return f"{int(before['version'].partition('.')[0]) + 1}.0.0"


def _normalised(part: Any) -> Any:
    """Return a schema without the differences that do not make a new version."""
    if isinstance(part, list):
        return list(map(_normalised, part))
    if not isinstance(part, dict):
        return part
    kept = {name: value for name, value in part.items() if name not in _IGNORED_KEYS}
    if kept.keys() == {"type"}:  # the long way to write a primitive type
        return kept["type"]
    return {
        name: value if name == "default" else _normalised(value) for name, value in kept.items()
    }


def _type_of(kind: dict[str, Any]) -> str:
    """Return a type's name. An error is a record under another name."""
    return "record" if kind["type"] == "error" else str(kind["type"])


class _Resolution:
    """Whether one schema can read all that another writes, by Avro's rules of resolution."""

    def __init__(self, reader: AvroSchema, writer: AvroSchema) -> None:
        self._reader = reader
        self._writer = writer
        self._under_way: set[tuple[str, str]] = set()

    def faults(self) -> list[str]:
        found = self._compare(self._reader.root, self._writer.root, "")
        return [f"{{ type:{kind}, location:{at or '/'} }}" for kind, at in found]

    def _compare(self, reads: Any, writes: Any, at: str) -> Iterator[tuple[str, str]]:
        reads, writes = self._reader.resolve(reads), self._writer.resolve(writes)
        if isinstance(writes, list):
            for branch in writes:
                yield from self._compare(reads, branch, at)
        elif isinstance(reads, list):
            if all(list(self._compare(branch, writes, at)) for branch in reads):
                yield "MISSING_UNION_BRANCH", at
        elif _type_of(reads) != _type_of(writes):
            if writes["type"] not in _ALSO_READS.get(reads["type"], ()):
                yield "TYPE_MISMATCH", at
        elif inner := {"array": "items", "map": "values"}.get(reads["type"]):
            yield from self._compare(reads[inner], writes[inner], f"{at}/{inner}")
        elif _type_of(reads) in ("record", "enum", "fixed"):
            yield from self._compare_named(reads, writes, at)

    def _compare_named(self, reads: Any, writes: Any, at: str) -> Iterator[tuple[str, str]]:
        names = {name.rpartition(".")[2] for name in (reads["name"], *reads.get("aliases", ()))}
        if writes["name"].rpartition(".")[2] not in names:
            yield "NAME_MISMATCH", f"{at}/name"
        if reads["type"] == "fixed":
            if reads["size"] != writes["size"]:
                yield "FIXED_SIZE_MISMATCH", f"{at}/size"
        elif reads["type"] == "enum":
            if "default" not in reads and not set(writes["symbols"]) <= set(reads["symbols"]):
                yield "MISSING_ENUM_SYMBOLS", f"{at}/symbols"
        elif (pair := (reads["name"], writes["name"])) not in self._under_way:
            self._under_way.add(pair)  # a record may contain itself
            yield from self._compare_fields(reads["fields"], writes["fields"], at)
            self._under_way.remove(pair)

    def _compare_fields(self, reads: Any, writes: Any, at: str) -> Iterator[tuple[str, str]]:
        written = {field["name"]: field["type"] for field in writes}
        for index, field in enumerate(reads):
            names = [name for name in (field["name"], *field.get("aliases", ())) if name in written]
            place = f"{at}/fields/{index}"
            if names:
                yield from self._compare(field["type"], written[names[0]], f"{place}/type")
            elif "default" not in field:
                yield "READER_FIELD_MISSING_DEFAULT_VALUE", place
