"""Which partition an event goes to."""

import random
from collections.abc import Collection, Iterator
from typing import Any

from nakadipy.local.json_text import dumps


class NoPartitionError(Exception):
    """The event does not say which partition it belongs to, or names one that does not exist."""


def choose(definition: dict[str, Any], partitions: Collection[str], event: dict[str, Any]) -> str:
    ids = sorted(partitions)  # as strings, so "10" comes before "2"
    if definition["partition_strategy"] == "random":
        return random.choice(ids)
    if definition["partition_strategy"] == "user_defined":
        return _named(event["metadata"].get("partition"), ids)
    root = "data." if definition["category"] == "data" else ""
    keys = [_key_text(event, root + path) for path in definition["partition_key_fields"]]
    return _hashed(keys, ids)


def choose_by_metadata(
    definition: dict[str, Any], partitions: Collection[str], metadata: dict[str, Any]
) -> str:
    """Return the partition of an Avro event, whose payload Nakadi does not look into."""
    if definition["partition_strategy"] != "hash":
        return choose(definition, partitions, {"metadata": metadata})
    if not metadata["partition_keys"]:
        raise NoPartitionError(
            "Cannot calculate hash value for partitioning: partition keys not set."
        )
    return _hashed(metadata["partition_keys"], sorted(partitions))


def _hashed(keys: list[str], ids: list[str]) -> str:
    return ids[abs(_signed(sum(map(_java_hash, keys)))) % len(ids)]


def _named(partition: str | None, ids: list[str]) -> str:
    if partition is None:
        fault = "Failed to get partition from event metadata"
    elif partition not in ids:
        fault = f"Invalid partition specified when publishing event: {partition}"
    else:
        return partition
    raise NoPartitionError(f"Failed to resolve partition. {fault}")


def _key_text(event: Any, path: str) -> str:
    for name in _names_in(path):
        if not isinstance(event, dict) or name not in event:
            raise NoPartitionError(f"field {name} doesn't exist.")
        event = event[name]
    return event if isinstance(event, str) else dumps(event)


def _names_in(path: str) -> Iterator[str]:
    """Split a path at each dot that is not in single quotes or escaped. An empty name ends it."""
    name, is_quoted, characters = "", False, iter(path)
    for character in characters:
        if character == "\\":
            name += next(characters, "")
        elif character == "'":
            is_quoted = not is_quoted
        elif character != "." or is_quoted:
            name += character
        elif not name:
            return
        else:
            yield name
            name = ""
    if name:
        yield name


def _java_hash(text: str) -> int:
    units = text.encode("utf-16-be", errors="surrogatepass")
    result = 0
    for high, low in zip(units[::2], units[1::2], strict=True):
        result = (31 * result + (high << 8 | low)) & 0xFFFFFFFF
    return result


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31
