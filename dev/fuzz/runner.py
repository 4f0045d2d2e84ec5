"""Gives a target's checks turns until the time is up."""

import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hypothesis

from dev.fuzz import (
    avro_batches,
    avro_events,
    batches,
    bridge_records,
    broker_api,
    broker_http,
    client_ids,
    dead_letters,
    event_files,
    framing,
    histories,
    nakadi_replies,
    progress,
    registry_replies,
    saved_files,
    schema_registry,
    store_keys,
    stored_notes,
    token_replies,
    typed_json,
    typed_text,
)
from dev.fuzz.inputs import Check

TARGETS: dict[str, list[Check]] = {
    "framing": framing.CHECKS,
    "batches": batches.CHECKS,
    "broker-http": broker_http.CHECKS,
    "broker-api": broker_api.CHECKS,
    "avro-batches": avro_batches.CHECKS,
    "event-files": event_files.CHECKS,
    "store-keys": store_keys.CHECKS,
    "avro-events": avro_events.CHECKS,
    "dead-letters": dead_letters.CHECKS,
    "histories": histories.CHECKS,
    "progress": progress.CHECKS,
    "schema-registry": schema_registry.CHECKS,
    "typed-json": typed_json.CHECKS,
    "typed-text": typed_text.CHECKS,
    "stored-notes": stored_notes.CHECKS,
    "saved-files": saved_files.CHECKS,
    "token-replies": token_replies.CHECKS,
    "registry-replies": registry_replies.CHECKS,
    "nakadi-replies": nakadi_replies.CHECKS,
    "bridge-records": bridge_records.CHECKS,
    "client-ids": client_ids.CHECKS,
}
_FIRST_TURN, _LONGEST_TURN = 5, 500
_SHRINK_SECS = 10


class FindingError(Exception):
    """A check has failed. `case` is the smallest input found that makes it fail."""

    def __init__(self, check: Check, case: object) -> None:
        super().__init__(f"{check.test.__name__} failed")
        self.case = case


class _TimeIsUp(BaseException):
    """Not an `Exception`, which hypothesis would take for a finding."""


def run(
    target: str, seconds: float, seed: int, on_case: Callable[[], object] = lambda: None
) -> int:
    """Fuzz a target, and return how many cases passed, or raise `FindingError`.

    Each check gets one short turn however little time is left. A seed fixes the cases and their
    order; the time only says where they stop.
    """
    deadline, cases = time.monotonic() + seconds, 0
    for turn in itertools.count():
        size = min(_FIRST_TURN * 3**turn, _LONGEST_TURN)
        for check in TARGETS[target]:
            cases += _turn(check, f"{seed}/{turn}", size, deadline if turn else None, on_case)
        if time.monotonic() >= deadline:
            break
    return cases


def _turn(
    check: Check, seed: str, size: int, deadline: float | None, on_case: Callable[[], object]
) -> int:
    passed = 0
    failures: list[tuple[object, Exception]] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=size,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(check.cases)
    def attempt(case: tuple[Any, ...]) -> None:
        nonlocal passed, deadline
        if deadline is not None and time.monotonic() >= deadline:
            raise _TimeIsUp
        on_case()
        try:
            check.test(*case)
        except Exception as error:
            if not failures:
                deadline = time.monotonic() + _SHRINK_SECS
            failures.append((case, error))
            raise
        passed += 1

    try:
        with suppress(_TimeIsUp):
            attempt()
    except Exception:
        if not failures:
            raise
    if failures:
        case, error = failures[-1]  # the smallest so far
        raise FindingError(check, case) from error
    return passed
