"""Gathers what is wrong with the settings, where the library would stop at its first refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from nakadipy.errors import SettingsError
from nakadipy.settings import SettingsGroup
from nakadipy.settings.base import valid_part

G = TypeVar("G", bound=SettingsGroup)


class Problems:
    """The faults found in the settings so far, to be raised together as one `SettingsError`."""

    def __init__(self) -> None:
        self._found: list[str] = []
        self._faulty: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, *problems: str) -> None:
        self._found += problems

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            self.add(*error.problems)

    def load(self, kind: type[G], **given: Any) -> G:
        """Load a group of settings, noting its faults instead of raising them.

        After a fault, the result holds only the valid settings, and is good only for more checks.
        """
        with self.noting():
            return kind(**given)
        settings, faulty = valid_part(kind, given)
        self._faulty |= faulty
        return settings

    def has_refused(self, *names: str) -> bool:
        """Say whether any of these settings was invalid.

        Such a setting looks unset in what `load` returned, but should not be called missing too.
        """
        return not self._faulty.isdisjoint(names)

    def raise_if_any(self) -> None:
        if self._found:
            # Groups share settings, and each reads .env, so a problem can be found twice.
            raise SettingsError(list(dict.fromkeys(self._found)))
