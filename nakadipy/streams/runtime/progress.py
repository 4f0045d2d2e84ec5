"""What a task commits beside its offsets. This is progress format 1."""

import zlib
from collections.abc import Mapping

import msgspec

from nakadipy.streams.errors import StateError
from nakadipy.streams.records import NO_TIME
from nakadipy.streams.state.layouts import TaskTime

FORMAT = 1
SHAPE_MARKS = (" window", " shape")
"""The endings of the names of those marks that are no times."""


class Progress(msgspec.Struct, omit_defaults=True):
    """What a task needs to resume, besides its stores.

    Names are stored as checksums where the format allows, because Kafka takes only 4,096 bytes.
    """

    format: int
    stream_ms: int = NO_TIME
    marks: dict[str, int] = {}
    """`TaskContext.metadata`, under the name that the stored format gives it."""
    changelogs: dict[str, str] = {}
    """The id of each store's changelog topic, by the store's name."""
    minor: int = 0
    """1 if it may have the fields below. Versions that do not know them pass over them."""
    latest_ms: int = NO_TIME
    """The latest timestamp that the task has seen, which stream time may lag behind."""
    seen: dict[str, int] = {}
    """The same for each clock that is held back, by its name."""
    outputs: dict[str, tuple[int, int]] = {}
    """For each watched topic that it writes: its promise, and how far its clocks may go."""
    was_set_back: bool = False
    """Whether its clocks were set back, so that its stores may hold entries from the future."""


def encoded(progress: Progress) -> str:
    return msgspec.json.encode(progress).decode()


def read_progress(text: str | None) -> Progress:
    if not text:
        return Progress(FORMAT)
    try:
        progress = msgspec.json.decode(text, type=Progress)
    except msgspec.DecodeError:
        progress = None
    if progress is None or progress.format != FORMAT:
        raise StateError(
            f"the committed offsets were not written in progress format {FORMAT}. If a "
            "later nakadipy wrote them, upgrade; otherwise give this application an id of its own"
        )
    progress.latest_ms = max(progress.latest_ms, progress.stream_ms)
    return progress


def resume_time(time: TaskTime, progress: Progress, *, has_watermarks: bool) -> None:
    """Gives a task's stores the times by which they expire. A restore needs them too."""
    time.stream_ms, time.latest_ms = progress.stream_ms, progress.latest_ms
    is_held = progress.latest_ms > progress.stream_ms  # by watermarks that are now turned off
    time.bounds_retention = has_watermarks or is_held or progress.was_set_back
    time.marks = progress.marks


def replaced_changelogs(progress: str | None, ids: Mapping[str, str]) -> list[str]:
    """Returns the stores whose changelog topic was deleted and made again since this commit."""
    known = read_progress(progress).changelogs
    return [
        name for name, now in ids.items() if known.get(checksum(name)) not in (None, checksum(now))
    ]


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):x}"
