"""Gathers what is wrong with the settings, where the library would stop at its first refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from nakadipy.errors import SettingsError
from nakadipy.settings import SettingsGroup
from nakadipy.settings.base import valid_part

G = TypeVar("G", bound=SettingsGroup)


class Problems:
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
        """After a problem, the result is only good for finding more."""
        with self.noting():
            return kind(**given)
        settings, faulty = valid_part(kind, given)
        self._faulty |= faulty
        return settings

    def has_refused(self, *names: str) -> bool:
        """Such a setting looks unset, but should not be called missing as well."""
        return not self._faulty.isdisjoint(names)

    def raise_if_any(self) -> None:
        if self._found:
            # Groups overlap, and each of them reads .env.
            raise SettingsError(list(dict.fromkeys(self._found)))
