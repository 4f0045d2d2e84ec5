"""Picks dead letters by their event's eid, their error and their time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from nakadipy.connector.publishing.envelopes import members_of, metadata_in
from nakadipy.dead_letters.letter import DeadLetter

_EID = re.compile(rb'"eid"\s*:\s*"([^"\\]{1,100})"')


def eids_of(letter: DeadLetter) -> list[str]:
    """The eid of the letter's event, if it has one. A whole line can have several."""
    if letter.index is None:  # it is not valid JSON, or it would not be a letter
        return [eid.decode(errors="replace") for eid in _EID.findall(letter.raw)]
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if isinstance(eid := metadata_in(members_of(letter.raw)).get("eid"), str):
            return [eid]
    return []


class Selection:
    """A filter that a letter passes if it meets every condition that is given. Case is ignored.

    Args:
        eids: Its event has one of these.
        errors: Its error's message or class name contains one of these.
        since: It failed at this time or later, in UTC unless the time has a zone.

    Attributes:
        missing_eids: The eids for which no letter has passed so far.
    """

    def __init__(self, eids: Iterable[str], errors: Iterable[str], since: datetime | None) -> None:
        self._eids = {eid.strip().lower() for eid in eids}
        self._errors = [text.casefold() for text in errors]
        self._since = since and since.replace(tzinfo=since.tzinfo or UTC)
        self.missing_eids = set(self._eids)

    @property
    def is_everything(self) -> bool:
        return not (self._eids or self._errors or self._since)

    def among(self, letters: Iterable[DeadLetter]) -> Iterator[DeadLetter]:
        """Yield the letters that pass."""
        for letter in letters:
            if self._since and letter.failed_at < self._since:
                continue
            error = f"{letter.error_kind}: {letter.error}".casefold()
            if self._errors and not any(text in error for text in self._errors):
                continue
            if self._eids:
                if not (found := self._eids.intersection(map(str.lower, eids_of(letter)))):
                    continue
                self.missing_eids -= found
            yield letter
