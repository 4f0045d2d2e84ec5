"""An Avro schema: which ones Nakadi takes, and reading a value by one."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from nakadipy.local.problems import ProblemError
from nakadipy.local.schemas.avro_values import ValueReader

HEADER_MARK = b"\xc3\x01"
_RECORDS = ("record", "error")


class AvroSchema:
    """A parsed schema. Creating it refuses an invalid one.

    Attributes:
        root: The schema, with full names.
        named: Its records, enums and fixed types, by their full names.
        header: What stands before a value in the single-object encoding.
    """

    def __init__(self, text: str) -> None:
        try:
            import fastavro
        except ImportError:
            raise ProblemError(
                422, "For Avro, the embedded Nakadi needs nakadipy's `avro` extra"
            ) from None
        self.named: dict[str, Any] = {}
        try:
            document = json.loads(text, object_hook=_refuse_odd_name)
            self.root: Any = fastavro.parse_schema(document, self.named)
            self._check(self.root)
            canonical = fastavro.schema.to_parsing_canonical_form(self.root)
            fingerprint = fastavro.schema.fingerprint(canonical, "CRC-64-AVRO")
        except KeyError as error:
            raise ProblemError(422, f"failed to parse avro schema: {error} is missing") from None
        except Exception as error:  # fastavro's errors have no common base
            raise ProblemError(422, f"failed to parse avro schema {error}") from None
        self.header = HEADER_MARK + bytes.fromhex(fingerprint)

    def resolve(self, kind: Any) -> Any:
        """Return a union as a list, and any other type as a dict."""
        return self.named.get(kind, {"type": kind}) if isinstance(kind, str) else kind

    def record(self, data: bytes) -> dict[str, Any]:
        """Return a record as a JSON stream has it, or raise `ValueError` if Nakadi could not.

        The data may start with this schema's header. Bytes after the record are ignored.
        """
        if HEADER_MARK.startswith(data[:2]):
            if not data.startswith(self.header):
                raise ValueError("it is empty, or starts like a header that is not its schema's")
            data = data.removeprefix(self.header)
        reader = ValueReader(data, self.resolve)
        kind = reader.branch(self.root)
        if kind["type"] not in _RECORDS or not kind["fields"]:
            raise ValueError("it is not a record with fields")
        try:
            return dict(reader.value(kind))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    def _check(self, kind: Any) -> None:
        """Refuse what fastavro takes and Java's parser does not."""
        if isinstance(kind, list):
            if any(isinstance(branch, list) for branch in kind):
                raise ValueError("Nested union")
            branches = map(self.resolve, kind)
            _check_unique("in union", (_name_in_union(each) for each in branches))
            inner = kind
        elif isinstance(kind, str):
            return
        elif kind["type"] in _RECORDS:
            names = [field["name"] for field in kind["fields"]]
            _check_unique("field", names)
            _check_names(kind["name"].rpartition(".")[2], *names)
            for part in (kind, *kind["fields"]):
                _check_strings(part, "aliases")
            inner = [field["type"] for field in kind["fields"]]
        elif kind["type"] in ("enum", "fixed"):
            _check_names(kind["name"].rpartition(".")[2])
            _check_strings(kind, "aliases")
            if kind["type"] == "enum":
                _check_strings(kind, "symbols")
            elif type(kind["size"]) is not int or kind["size"] < 0:
                raise ValueError(f"Invalid fixed size: {kind['size']}")
            return
        else:
            key = {"array": "items", "map": "values"}.get(kind["type"])
            inner = [kind[key]] if key else []
        for each in inner:
            self._check(each)


def _refuse_odd_name(part: dict[str, Any]) -> dict[str, Any]:
    """Refuse a name that is no string, because fastavro's own error would not mention it."""
    if part.keys() & {"fields", "symbols"} and not isinstance(part.get("name", ""), str):
        raise ValueError(f"A name must be a string, not {json.dumps(part['name'])}")
    return part


def _name_in_union(kind: dict[str, Any]) -> str:
    return str(kind["name"] if kind["type"] in (*_RECORDS, "enum", "fixed") else kind["type"])


def _check_unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"Duplicate {what}: {name}")


def _check_strings(part: dict[str, Any], key: str) -> None:
    values = part.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f"{key} must be a list of strings, not {json.dumps(values)}")


def _check_names(*names: str) -> None:
    for name in names:
        if not name.replace("_", "a").isalnum() or name[0].isdigit():
            raise ValueError(f"Illegal name: {name!r}")
