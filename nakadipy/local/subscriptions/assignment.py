"""Which stream should have which partition."""

from collections.abc import Collection, Mapping

from nakadipy.local.event_types.log import PartitionKey


def assign(
    holders: Mapping[PartitionKey, str | None],
    in_transit: Collection[PartitionKey],
    streams: Mapping[str, Collection[PartitionKey]],
) -> dict[PartitionKey, str | None]:
    """Share out the partitions, moving as few as possible.

    `holders` says which stream has, or is about to get, each partition. `streams` has the
    partitions that each stream asked for by name; one that named none takes an even share of the
    rest. A stream with more than its share first gives up those that are still `in_transit` to it.
    """
    named = {key: stream for stream, keys in streams.items() for key in keys}
    pool = [key for key in holders if key not in named]
    automatic = sorted(stream for stream, keys in streams.items() if not keys)
    if 0 < len(pool) < len(automatic):  # Nakadi skips a rebalance that would starve a stream
        return {key: holder if holder in streams else None for key, holder in holders.items()}

    result: dict[PartitionKey, str | None] = {**dict.fromkeys(pool), **named}
    vacancies: list[str] = []
    for rank, stream in enumerate(automatic):
        share, remainder = divmod(len(pool), len(automatic))
        if rank < remainder:
            share += 1
        held = [key for key in pool if holders[key] == stream]
        kept = sorted(held, key=lambda key: key in in_transit)[:share]
        result.update(dict.fromkeys(kept, stream))
        vacancies += [stream] * (share - len(kept))
    result.update(zip([key for key in pool if result[key] is None], vacancies, strict=False))
    return result
