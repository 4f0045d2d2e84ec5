"""The check that the fixture and the drivers make of the events that a test gives them."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel


def require_several(events: object) -> None:
    # A dict, a text and a pydantic model are iterable, but not over events.
    if isinstance(events, Mapping | str | bytes | BaseModel) or not isinstance(events, Iterable):
        raise TypeError("give several events; for a single one, pass [event]")
