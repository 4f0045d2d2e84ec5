"""Checks for the `kafka` extra, so that an error can say what to install."""

import importlib.util

ADVICE = "pip install '.[kafka]' in its checkout, or put [kafka] after the wheel's path"
_MODULES = ("confluent_kafka", "filelock", "rocksdict")


class MissingExtraError(ImportError):
    """nakadipy was installed without what it needs for Kafka."""


def require_extra(*, with_stores: bool = True) -> None:
    """Raise `MissingExtraError` unless all the packages of the `kafka` extra are installed.

    Args:
        with_stores: Whether the caller keeps state. If not, Kafka's client alone will do.
    """
    missing = [name for name in _MODULES if importlib.util.find_spec(name) is None]
    if "confluent_kafka" in missing or (missing and with_stores):
        raise MissingExtraError(
            f"running on Kafka needs nakadipy's `kafka` extra, for {', '.join(missing)}: {ADVICE}"
        )
