"""How far a record's timestamp may lie from the broker's clock, in each version of Kafka.

Kafka 3.5 has one topic setting for both directions. Kafka 4 has one for each, and those are the
names that the rest of nakadipy uses. The versions between have all three, and go by the old one
wherever a new one is at its default.
"""

from collections.abc import Mapping

_BOTH_WAYS = "message.timestamp.difference.max.ms"
_ONE_WAY = ("message.timestamp.before.max.ms", "message.timestamp.after.max.ms")
_NO_LIMIT = 2**63 - 1


def in_force(config: Mapping[str, str]) -> dict[str, str]:
    """A topic's settings, in which the limit of each direction is the one that Kafka applies."""
    both_ways = config.get(_BOTH_WAYS, str(_NO_LIMIT))
    at_default = (name for name in _ONE_WAY if config.get(name) in (None, str(_NO_LIMIT)))
    return {**config, **dict.fromkeys(at_default, both_ways)}


def off_the_default(config: Mapping[str, str]) -> dict[str, str]:
    """Settings for a new topic, in which "no limit" is a value that no version overrules."""
    unlimited = (name for name in _ONE_WAY if config.get(name) == str(_NO_LIMIT))
    return {**config, **dict.fromkeys(unlimited, str(_NO_LIMIT - 1))}


def is_unknown_in(refusal: str) -> bool:
    """Whether a broker has refused a topic because it does not know the newer settings."""
    return any(f"Unknown topic config name: {name}" in refusal for name in _ONE_WAY)


def for_old_brokers(config: Mapping[str, str]) -> dict[str, str]:
    """Settings for a new topic on Kafka 3.5, where the looser limit holds in both directions."""
    limits = [int(config[name]) for name in _ONE_WAY if config.get(name, "").isdecimal()]
    others = {name: value for name, value in config.items() if name not in _ONE_WAY}
    return {_BOTH_WAYS: str(max(limits, default=_NO_LIMIT)), **others}
