"""What a task commits beside its offsets. This is progress format 1.

Progress that is too long for Kafka is compressed, and is then in format 2. So is that of a task in
the middle of a closing. The first release would take the windows that are left for expired, and
must refuse to go on instead.
"""

import functools
import zlib
from collections.abc import Iterable, Mapping

import msgspec

from nakadipy.service.logs import get_logger
from nakadipy.streams.errors import StateError
from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.state.layouts import TaskTime
from nakadipy.streams.state.provenance import Provenance

FORMAT = 1
_PACKED_FORMAT = 2
_MOST_BYTES = 4096
FORM_MARK, FEED_MARK = " form", " feed"
"""The endings of the names of the marks that `upgrades` explains."""
HAS_FORMS = f"all{FORM_MARK}"
SHAPE_MARK, REFUSAL_MARK = " shape", " refuses"
"""The endings of the names of the marks that let a window's grace change."""
HOLDING_MARK = " holds"
"""The ending of the names of the marks that `stranding` explains."""
RANK_MARK = " rank"
"""The ending of the mark by which `collect` knows a window that is emitted but half deleted."""
TIMELESS_MARKS = (" window", SHAPE_MARK, FORM_MARK, FEED_MARK, HOLDING_MARK, RANK_MARK)
"""The endings of the names of those marks that are no times."""
_MOST_BYTES_WITH_FORMS = 3600
"""Less than Kafka takes, since the first release carries them on and may add marks of its own."""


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
    """For each watched topic that it writes: its promise, and the sum of the input offsets up to
    which its clocks have caught up."""
    held_ms: int = LAST_TIME
    """The time of its earliest clock that is held back."""
    was_set_back: bool = False
    """Whether its clocks were set back, so that its stores may hold entries from the future."""
    closing: dict[str, int] | None = None
    """`Slices.emitted`, if the task was committed between two slices of a closing."""


class _Packed(msgspec.Struct):
    format: int
    zlib: bytes = b""


def encoded(progress: Progress) -> str:
    """Returns the text to commit. Raises `StateError` if Kafka would not take it in any form."""
    data = msgspec.json.encode(progress)
    if progress.closing is not None and len(whole := _packed(data)) <= _MOST_BYTES:
        return whole.decode()
    if len(data) <= _MOST_BYTES_WITH_FORMS:
        return data.decode()
    # The first release may have run this task without these marks, and may get it back.
    marks = {name: mark for name, mark in progress.marks.items() if _is_vital(name, mark)}
    vital = msgspec.json.encode(msgspec.structs.replace(progress, marks=marks, seen={}))
    if len(vital) > _MOST_BYTES and len(whole := _packed(data)) <= _MOST_BYTES:
        return whole.decode()
    _warn_of_size(len(progress.changelogs))
    if len(vital) > _MOST_BYTES and len(vital := _packed(vital)) > _MOST_BYTES:
        raise StateError(
            f"a task has {len(progress.changelogs)} stores, and Kafka has no room for their clocks "
            "beside its offsets. Divide it with repartition(), or give its steps shorter names"
        )
    return vital.decode()


def _packed(data: bytes) -> bytes:
    packed = _Packed(_PACKED_FORMAT, zlib.compress(data))
    return msgspec.json.encode(packed)


def _is_vital(name: str, mark: int) -> bool:
    if name.endswith(FORM_MARK):
        return Provenance.from_number(mark).version > 0  # or it would be migrated again
    return not name.endswith((FEED_MARK, SHAPE_MARK, REFUSAL_MARK))


@functools.cache  # so that it is said once, and not at each commit
def _warn_of_size(stores: int) -> None:
    get_logger().warning(
        "a task has too many stores to record their serdes and graces, "
        "so a change would go unnoticed",
        stores=stores,
        advice="give its steps shorter names, or divide it with repartition()",
    )


def combined(texts: Iterable[str | None]) -> str | None:
    """Returns the progress from which a task resumes, given that of each of its inputs.

    They differ if a new version has joined two tasks into one. Each knows what wrote its stores.
    """
    found = list(dict.fromkeys(filter(None, texts)))
    if len(found) <= 1:
        return next(iter(found), None)
    first, *others = map(read_progress, found)
    have_forms = all(HAS_FORMS in each.marks for each in (first, *others))
    for name, mark in (item for other in others for item in other.marks.items()):
        if name.endswith((FORM_MARK, FEED_MARK, HOLDING_MARK)):
            # The later migration counts, and so do any gap in a feed and any waiting record.
            choose = min if name.endswith(FEED_MARK) else max
            first.marks[name] = choose(mark, first.marks.get(name, mark))
        else:
            first.marks.setdefault(name, mark)
    for other in others:
        if other.closing is not None:
            first.closing = other.closing | (first.closing or {})
    if not have_forms:
        first.marks.pop(HAS_FORMS, None)
    return msgspec.json.encode(first).decode()


def read_progress(text: str | None) -> Progress:
    if not text:
        return Progress(FORMAT)
    try:
        packed = msgspec.json.decode(text, type=_Packed)
        data = zlib.decompress(packed.zlib) if packed.format == _PACKED_FORMAT else text
        progress = msgspec.json.decode(data, type=Progress)
    except (msgspec.DecodeError, zlib.error, UnicodeError, RecursionError):
        progress = None
    if progress is None or progress.format != FORMAT:
        raise StateError(
            "the committed offsets were not written in progress format 1 or 2. If a "
            "later nakadipy wrote them, upgrade; otherwise give this application an id of its own"
        )
    progress.latest_ms = max(progress.latest_ms, progress.stream_ms)
    return progress


def resume_time(time: TaskTime, progress: Progress, *, has_watermarks: bool) -> None:
    """Gives a task's stores the times by which they expire. A restore needs them too."""
    time.stream_ms, time.latest_ms = progress.stream_ms, progress.latest_ms
    # Watermarks that are now turned off may have left clocks behind.
    is_held = progress.latest_ms > progress.stream_ms or progress.held_ms < LAST_TIME
    is_held |= progress.closing is not None
    time.bounds_retention = has_watermarks or is_held or progress.was_set_back
    time.marks, time.held_ms = progress.marks, lambda: progress.held_ms


def replaced_changelogs(progress: str | None, ids: Mapping[str, str]) -> list[str]:
    """Returns the stores whose changelog topic was deleted and made again since this commit."""
    known = read_progress(progress).changelogs
    return [
        name for name, now in ids.items() if known.get(checksum(name)) not in (None, checksum(now))
    ]


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):x}"
