"""Dead letters as lines and as events, against Python's json."""

import base64
import json
from dataclasses import replace
from datetime import UTC, timedelta, timezone
from random import Random

from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, one_of
from nakadipy import Cursor, DeadLetter, DeadLetterError
from nakadipy.dead_letters.letter import Assembler, as_events
from nakadipy.dead_letters.selection import eids_of

_NAKADIS_LIMIT_BYTES = 999_000


def a_letter_comes_back_from_one_line(letter: DeadLetter) -> None:
    line = letter.to_json()
    assert b"\n" not in line
    assert DeadLetter.from_json(line) == DeadLetter.from_json(line.decode()) == letter
    assert json.loads(line).get("format_minor", 0) == (0 if letter.traceback is None else 1)
    later = json.loads(line) | {"format_minor": 9, "unknown": [{}]}
    assert DeadLetter.from_json(json.dumps(later)) == letter


def pieces_make_one_letter_in_any_order(letter: DeadLetter, size: int, chance: Random) -> None:
    letter = replace(letter, raw=letter.raw * (size // max(1, len(letter.raw))))
    events = as_events(letter)
    assert max(map(len, events)) <= _NAKADIS_LIMIT_BYTES
    if len(events) > 1:
        events += chance.choices(events, k=2)
    chance.shuffle(events)
    assembler = Assembler()
    assert list(filter(None, map(assembler.add, events))) == [letter]
    assert not assembler.incomplete()


def a_damaged_letter_is_refused_or_what_json_reads(line: bytes) -> None:
    try:
        letter = DeadLetter.from_json(line)
    except DeadLetterError:
        return
    written = json.loads(line.decode(errors="replace"))
    text = written.get("raw")
    assert letter.raw == (
        base64.b64decode(written["raw_base64"]) if text is None else text.encode()
    )
    assert (letter.error, letter.traceback) == (written["error"], written.get("traceback"))
    assert DeadLetter.from_json(letter.to_json()) == letter


def an_eid_is_found_or_missing(letter: DeadLetter) -> None:
    found = eids_of(letter)
    if letter.raw == _EVENT:
        assert found == ["id"]
    elif found and letter.index is not None:
        assert found == [json.loads(letter.raw.decode(errors="replace"))["metadata"]["eid"]]


_EVENT = '{"metadata": {"eid": "id"}, "name": "é"}'.encode()
_TEXTS = one_of("", "a", "é😀", '"\\\n\0', "\u2028")
_ZONES = one_of(UTC, timezone(timedelta(hours=-9, minutes=-30)))
_LETTERS = st.builds(
    DeadLetter,
    raw=damaged(one_of(_EVENT)),
    cursor=st.none() | st.builds(Cursor, _TEXTS, _TEXTS, _TEXTS, _TEXTS),
    index=one_of(None, 0, 2**62),
    error=_TEXTS,
    error_kind=_TEXTS,
    subscription_id=_TEXTS,
    failed_at=st.datetimes(timezones=_ZONES).map(lambda at: at.replace(2024, fold=0)),
    traceback=st.none() | _TEXTS,
)

CHECKS = [
    check(a_letter_comes_back_from_one_line, _LETTERS),
    check(
        pieces_make_one_letter_in_any_order,
        _LETTERS,
        one_of(100, 600_000, 899_000, 1_200_001),
        st.randoms(),
    ),
    check(
        a_damaged_letter_is_refused_or_what_json_reads, damaged(_LETTERS.map(DeadLetter.to_json))
    ),
    check(an_eid_is_found_or_missing, _LETTERS),
]
