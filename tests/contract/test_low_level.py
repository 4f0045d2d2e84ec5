"""The low-level stream, which reads an event type without a subscription."""

import uuid

import pytest

from tests.contract.api import problem, unique
from tests.contract.stream import at, plain_cursor


def test_75_it_reads_after_the_cursors_and_flushes_at_its_limit(api):
    response = api.filled(9, 9).read([plain_cursor(0, "1")], batch_limit=2, stream_limit=3)
    assert "X-Nakadi-StreamId" not in response.headers
    assert "deprecated" in response.headers["Warning"]
    lines = response.stream.rest()
    assert [(line.cursor, [event["n"] for event in line.events], line.note) for line in lines] == [
        (plain_cursor(2, "1"), [1, 2], None),
        (plain_cursor(3, "1"), [3], None),
    ]


def test_76_without_cursors_it_reads_from_the_end(api):
    event_type = api.filled(3)
    stream = event_type.read(stream_limit=1).stream
    event_type.add(1)
    assert [line.summary for line in stream.rest()] == [(at(3), 1, None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "of_the_first"),
    [({"stream_timeout": 1}, [3]), ({"stream_keep_alive_limit": 1}, [3, 0])],
)
def test_77_it_ends_at_its_timeout_or_once_every_partition_is_quiet(api, limit, of_the_first):
    cursors = [plain_cursor("BEGIN", partition) for partition in "01"]
    response = api.filled(3, 0).read(cursors, batch_limit=10, batch_flush_timeout=1, **limit)
    lines = response.stream.rest()
    assert [len(line.events) for line in lines if line.partition == "0"] == of_the_first
    assert {line.summary for line in lines if line.partition == "1"} == {(at(-1), 0, None)}


def test_78_it_leaves_out_tagged_events(api):
    event_type = api.filled(1)
    event_type.add(1, X_Consumer_Tag=f"consumer_subscription_id={uuid.uuid4()}")
    event_type.add(1)
    stream = event_type.read([plain_cursor("BEGIN")], stream_limit=2).stream
    assert [line.offset for line in stream.rest()] == [at(0), at(2)]


def test_79_bad_cursors_and_limits_are_refused(api):
    event_type = api.filled(1)
    for cursors, refusal in [
        ({}, (400, "incorrect syntax of X-nakadi-cursors header")),
        ([], (412, "invalid cursor format, partition: null offset: null")),
        ([{"partition": "0"}], (412, "offset must not be null")),
        ([plain_cursor("x")], (412, "invalid offset x for partition 0")),
        ([plain_cursor(0, "7")], (412, "non existing partition 7")),
    ]:
        assert problem(event_type.read(cursors)) == refusal
    status, detail = problem(event_type.read([plain_cursor(9)]))
    assert (status, "is unavailable" in detail) == (412, True)
    for limits, detail in [
        ({"batch_limit": 0}, "batch_limit can't be lower than 1"),
        ({"batch_limit": 2, "stream_limit": 1}, "stream_limit can't be lower than batch_limit"),
        ({"stream_timeout": 1}, "stream_timeout can't be lower than batch_flush_timeout"),
    ]:
        assert problem(event_type.read(**limits)) == (422, detail)
    unknown = api.call("GET", f"/event-types/{unique('x')}/events")
    assert problem(unknown) == (404, "topic not found")
