"""Nakadi's answers to the admin calls and to a look for tombstones, and its problems.

No error may show the token.
"""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged_json, one_of
from dev.fuzz.server import quoting, replying, response
from nakadipy import ClientError, ConnectorSettings, HttpConnector
from nakadipy.subscription.catch_up.tombstones import without_events

_TOKEN = "Zq7token"
_ID = "038fc871-1d2c-4e2e-aa29-1579e8f2e71f"
_AT = "2026-03-01T09:30:00.000Z"
_SCHEMA = {"type": "json_schema", "schema": "{}", "version": "1.0.0", "created_at": _AT}
_EVENT_TYPE = {
    "name": "e",
    "owning_application": "a",
    "category": "data",
    "partition_strategy": "hash",
    "partition_key_fields": ["id"],
    "options": {"retention_time": 1000},
    "schema": _SCHEMA,
    "created_at": _AT,
}
_RANGE = {"partition": "0", "oldest_available_offset": "0", "newest_available_offset": "9"}
_SUBSCRIPTION = {"id": _ID, "owning_application": "a", "event_types": ["e"], "created_at": _AT}
_PAGE = {"items": [_SUBSCRIPTION], "_links": {"next": {"href": "/subscriptions?offset=1"}}}
_CURSOR = {"event_type": "e", "partition": "0", "offset": "1", "cursor_token": "t"}
_STATS = {"event_type": "e", "partitions": [{"partition": "0", "state": "unassigned"}]}
_BATCH = {"cursor": {"partition": "0", "offset": "2"}, "events": [{}]}
_PROBLEM = {"title": "Not Found", "status": 404, "detail": f"nothing for {_TOKEN}"}
# Each call, with a sound answer to it.
_CALLS: dict[str, tuple[Callable[[HttpConnector], object], Any]] = {
    "event type": (lambda it: it.event_types.get("e"), _EVENT_TYPE),
    "event types": (lambda it: it.event_types.list(), [_EVENT_TYPE]),
    "partitions": (lambda it: it.event_types.partitions("e"), [_RANGE]),
    "schemas": (lambda it: it.event_types.schemas("e"), {"items": [_SCHEMA]}),
    "subscription": (lambda it: it.subscriptions.get(_ID), _SUBSCRIPTION),
    "subscriptions": (lambda it: list(it.subscriptions.list()), _PAGE),
    "stats": (lambda it: it.subscriptions.stats(_ID), {"items": [_STATS]}),
    "cursors": (lambda it: it.cursors.get(_ID), {"items": [_CURSOR]}),
    "tombstones": (lambda it: without_events(it, "e", {"0": "1"}, 0), _BATCH),
}
_LAST_PAGE = response(200, b'{"items": []}')


def _outcome(call: str, reply: bytes) -> object:
    """The result or error of a call that gets this reply first, and sound ones from then on."""
    ask, answer = _CALLS[call]
    replies, sound = iter([reply]), response(200, json.dumps(answer).encode() + b"\n")
    with replying(lambda path: _LAST_PAGE if "offset=1" in path else next(replies, sound)) as url:
        settings = ConnectorSettings(
            nakadi_host=url, access_token_fixed=_TOKEN, max_backoff_secs=0.001
        )
        with closing(HttpConnector(settings)) as connector:
            try:
                return ask(connector)
            except ClientError as error:
                return error


def a_damaged_answer_is_a_client_error_or_a_result(case: tuple[str, bytes]) -> None:
    call, body = case
    outcome = _outcome(call, response(200, body + b"\n"))
    if isinstance(outcome, ClientError):
        assert body != json.dumps(_CALLS[call][1]).encode(), outcome
        assert str(outcome).isprintable(), outcome


def a_failure_is_retried_or_shown_without_the_token(reply: bytes) -> None:
    outcome = _outcome("cursors", reply)
    if isinstance(outcome, ClientError):
        assert _TOKEN not in str(outcome), outcome
        assert str(outcome).isprintable(), outcome
    else:
        assert outcome == _outcome("cursors", response(503, b""))


_ANSWERS = one_of(*_CALLS).flatmap(
    lambda call: st.tuples(st.just(call), damaged_json(st.just(_CALLS[call][1])))
)
_PROBLEMS = st.builds(
    response,
    one_of(404, 404, 302, 400, 401, 403, 409, 429, 503),
    damaged_json(st.just(_PROBLEM)),
    one_of(b"Content-Type: application/problem+json", b"Content-Type: text/html"),
)

CHECKS = [
    check(a_damaged_answer_is_a_client_error_or_a_result, _ANSWERS),
    check(
        a_failure_is_retried_or_shown_without_the_token,
        _PROBLEMS | one_of(*quoting(_TOKEN.encode())),
    ),
]
