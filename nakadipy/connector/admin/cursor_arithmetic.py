"""Counts the events between offsets, and moves offsets, by asking Nakadi.

An offset is opaque. It names a timeline, of which an event type gets a new one whenever it is moved
to other storage, and only Nakadi knows how long the earlier ones are.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

from nakadipy.connector.http.api import Api, path
from nakadipy.errors import InvalidResponseError, NoEventTypeError

T = TypeVar("T")

BEGIN = "BEGIN"


class _Distance(msgspec.Struct):
    distance: int


class _Shifted(msgspec.Struct):
    offset: str


class CursorArithmetic:
    """Nakadi's calculations with the offsets of one event type, any number in one request.

    Results are in the order of the questions. An offset may be `BEGIN`, which stands just before
    the oldest event that is left. Nakadi counts positions, so events that have expired or were
    compacted away count too, and it does not check that a position exists yet.

    With `retries`, each request is tried up to six times on a transient error. Besides the errors
    of any request, the methods raise `NoEventTypeError`, and `RequestError` if Nakadi cannot place
    one of the offsets.
    """

    def __init__(self, api: Api, *, retries: bool = True) -> None:
        self._send = api.ask if retries else api.ask_once

    def distances(self, event_type: str, spans: Sequence[tuple[str, str, str]]) -> list[int]:
        """For each `(partition, start, end)`, count the events after `start` and through `end`.

        The count is negative if `end` comes first.
        """
        questions = [
            {
                "initial_cursor": {"partition": partition, "offset": start},
                "final_cursor": {"partition": partition, "offset": end},
            }
            for partition, start, end in spans
        ]
        action = f"count events of {event_type}"
        answers = self._ask(list[_Distance], event_type, "cursor-distances", action, questions)
        return [answer.distance for answer in answers]

    def shifted(self, event_type: str, shifts: Sequence[tuple[str, str, int]]) -> list[str]:
        """For each `(partition, offset, count)`, return the offset `count` events later.

        A negative count goes back. Nakadi allows this only to those who may read the event type.
        """
        questions = [
            {"partition": partition, "offset": offset, "shift": count}
            for partition, offset, count in shifts
        ]
        action = f"calculate offsets of {event_type}"
        answers = self._ask(list[_Shifted], event_type, "shifted-cursors", action, questions)
        return [answer.offset for answer in answers]

    def _ask(
        self,
        shape: type[list[T]],
        event_type: str,
        operation: str,
        action: str,
        questions: Sequence[Mapping[str, object]],
    ) -> list[T]:
        if not questions:
            return []
        target = path("event-types", event_type, operation)
        kinds = {404: NoEventTypeError}
        answers = self._send(shape, "POST", target, action, body=questions, kinds=kinds)
        if len(answers) != len(questions):
            raise InvalidResponseError(f"cannot {action}: the reply does not list every cursor")
        return answers
