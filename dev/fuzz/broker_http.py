"""The embedded broker's HTTP: request lines, headers and the framing of bodies."""

import gzip
import json
import re
from typing import Any

from hypothesis import strategies as st

from dev.fuzz.broker import exchange, watched_broker
from dev.fuzz.inputs import CUTS, check, cut_up, damaged, one_of

_PUBLISH = b"POST /event-types/e/events HTTP/1.1\r\n"
_HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
_NAMES = one_of(
    *(b"Content-Length", b"Transfer-Encoding", b"Content-Encoding", b"Content-Type", b"Expect"),
    *(b"Connection", b"X-Flow-Id", b"X-Consumer-Tag", b"X-Nakadi-StreamId", b"", b" folded"),
)
_VALUES = one_of(
    *(b"", b"0", b"2", b"-1", b"9" * 30, b"chunked", b"gzip", b"gzip, chunked", b"100-continue"),
    *(b"close", b"application/json", b"multipart/mixed; boundary=a", b"message/rfc822", b"a=b"),
    *(b"\xff", b"a\r\n b", b"=?utf-8?b?4oKs?=", b"x" * 70_000),
)
_REQUESTS = st.builds(
    lambda *parts: b"%b %b %b\r\n%b\r\n%b" % parts,
    one_of(b"POST", b"GET", b"PUT", b"DELETE", b"HEAD", b"TRACE", b"get"),
    one_of(b"/event-types/e/events", b"/event-types", b"/subscriptions?limit=1", b"*", b"//["),
    one_of(b"HTTP/1.1", b"HTTP/1.1", b"HTTP/1.0", b"HTTP/2.0", b"HTTP/0.9", b"HTTP/1.\xb2", b""),
    st.lists(st.builds(lambda *pair: b"%b: %b\r\n" % pair, _NAMES, _VALUES)).map(b"".join),
    one_of(b"", b"[]", b"2\r\n[]\r\n0\r\n\r\n"),
)
_EVENTS = st.lists(st.dictionaries(one_of("a", "é"), st.integers(0, 99)), max_size=3)


def _publication(events: list[Any], zipped: bool, cuts: list[int] | None, trailers: bytes) -> bytes:
    body, head = json.dumps(events).encode(), _PUBLISH
    if zipped:
        body, head = gzip.compress(body, mtime=0), head + b"Content-Encoding: gzip\r\n"
    if cuts is None:
        return head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    chunks = b"".join(b"%x;a=b\r\n%b\r\n" % (len(part), part) for part in cut_up(body, cuts))
    return head + b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n%b\r\n" % (chunks, trailers)


def _statuses(replies: bytes) -> list[int]:
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3}) [^\r\n]*\r\n", replies)]


def any_bytes_get_an_answer_below_500(wire: bytes) -> None:
    with watched_broker() as nakadi:
        replies = exchange(nakadi, wire)
        assert replies.startswith(b"HTTP/1.1 ") or not wire.strip(), replies
        assert all(status < 500 for status in _statuses(replies)), replies
        assert _statuses(exchange(nakadi, _HEALTH)) == [200]


def requests_on_one_connection_stay_apart(requests: list[tuple[Any, ...]], gap: bytes) -> None:
    with watched_broker() as nakadi:
        replies = exchange(nakadi, gap.join(_publication(*request) for request in requests))
        assert _statuses(replies) == [200] * len(requests), replies
        assert nakadi.events("e") == [event for events, *_ in requests for event in events]


def a_request_that_is_cut_short_stores_nothing(request: tuple[Any, ...], missing: int) -> None:
    with watched_broker() as nakadi:
        replies = exchange(nakadi, _publication(*request)[:-missing])
        assert (_statuses(replies), nakadi.events("e")) == ([400], []), replies


_PUBLICATIONS = st.tuples(_EVENTS, st.booleans(), st.none() | CUTS, one_of(b"", b"A: b\r\n"))

CHECKS = [
    check(any_bytes_get_an_answer_below_500, damaged(_REQUESTS)),
    check(
        any_bytes_get_an_answer_below_500, damaged(_PUBLICATIONS.map(lambda p: _publication(*p)))
    ),
    check(
        requests_on_one_connection_stay_apart,
        st.lists(_PUBLICATIONS, max_size=3),
        one_of(b"", b"\r\n"),
    ),
    check(a_request_that_is_cut_short_stores_nothing, _PUBLICATIONS, st.integers(1, 20)),
]
