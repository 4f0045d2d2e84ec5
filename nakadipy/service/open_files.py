"""The process's limit on open files, which many stores or many producers can reach."""

import os
import sys
from contextlib import suppress

from nakadipy.errors import SettingsError

_SPARE = 64
"""For what comes and goes: connections, compactions, and the files of the user's code."""
# The hard limit can be infinite, which no system takes as a soft one. macOS takes only the second.
_CEILINGS = (1024 * 1024, 10_240)


def raise_limit() -> int:
    """Raise the soft limit as far as the hard one allows, as Java and Go do, and return it."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return sys.maxsize
    for ceiling in _CEILINGS:
        wanted = ceiling if hard == resource.RLIM_INFINITY else min(ceiling, hard)
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft


def in_use() -> int:
    """How many files the process has open, where the system tells, and some to spare."""
    try:
        return len(os.listdir("/dev/fd")) + _SPARE  # noqa: PTH208
    except OSError:
        return _SPARE


def shortage(needed: int, purpose: str) -> str | None:
    """Make room for this many open files in all, or say why there is none."""
    if needed <= (limit := raise_limit()):
        return None
    return (
        f"{purpose} need about {needed:,} open files, and this process may have {limit:,}. "
        "Raise the hard limit (ulimit -Hn), or share the partitions among more processes"
    )


def require(needed: int, purpose: str) -> None:
    """Make room for this many open files in all, or raise `SettingsError`."""
    if problem := shortage(needed, purpose):
        raise SettingsError([problem])
