"""Committing and resetting."""

import uuid
from concurrent.futures import ThreadPoolExecutor, wait

from tests.contract.api import problem
from tests.contract.stream import SILENCE_SECS, at


def results(response):
    assert response.status_code == 200, response.text
    return [item["result"] for item in response.json()["items"]]


def test_31_a_repeated_commit_is_outdated(api):
    subscription = api.prepare(1)
    stream = subscription.open()
    cursor = stream.batch().cursor
    first, second = stream.commit(cursor), stream.commit(cursor)
    assert (first.status_code, first.content, subscription.offsets()) == (204, b"", [at(0)])
    assert second.status_code == 200
    assert second.json() == {"items": [{"cursor": cursor, "result": "outdated"}]}


def test_32_any_token_and_a_bare_position_will_do(api):
    subscription = api.prepare(1)
    stream = subscription.open()
    stream.batch()
    assert stream.commit(subscription.cursor("0") | {"cursor_token": "token"}).status_code == 204
    assert subscription.offsets() == [at(0)]


def test_33_committing_the_start_is_outdated(api):
    subscription = api.prepare(0)
    stream = subscription.open()
    subscription.wait_for_shares({stream: 1})
    assert subscription.offsets() == [at(-1)]
    assert [results(stream.commit(offset)) for offset in ("BEGIN", "-1")] == [["outdated"]] * 2


def test_34_each_cursor_is_judged_against_the_highest_so_far(api):
    subscription = api.prepare(1000, 1000)
    stream = subscription.open(batch_limit=1000, max_uncommitted_events=2000)
    stream.batches(2000)
    cursor = subscription.cursor
    assert stream.commit(cursor(100, "0"), cursor(800, "1")).status_code == 204
    response = stream.commit(105, 106, 102, cursor(800, "1"), cursor(820, "1"))
    assert results(response) == ["committed", "committed", "outdated", "outdated", "committed"]
    assert subscription.offsets() == [at(106), at(820)]


def test_35_a_position_inside_a_batch_can_be_committed(api):
    subscription = api.prepare(5)
    stream = subscription.open(batch_limit=5, commit_timeout=2)
    assert len(stream.batch().events) == 5
    assert stream.commit(2).status_code == 204
    stream.rest()
    line = subscription.reopen().batch()
    assert (line.offset, line.events) == (at(3), [{"n": 3}])


def test_36_a_commit_beyond_the_log_is_stored_and_breaks_the_subscription(api):
    subscription = api.prepare(0)
    stream = subscription.open(batch_flush_timeout=1)
    stream.line()
    assert stream.commit("25").status_code == 204
    assert subscription.offsets() == [at(25)]
    assert not any(line.note for line in stream.rest())
    assert problem(subscription.try_open())[0] == 412


def test_37_a_commit_needs_the_id_of_a_live_stream(api):
    subscription = api.prepare(1)
    subscription.open().batch()
    unknown = str(uuid.uuid4())
    expected = (422, f"Session with stream id {unknown} not found")
    assert problem(subscription.commit(unknown, 0)) == expected
    status, detail = problem(subscription.commit("abc", 0))
    assert (status, detail.startswith("Stream id has to be valid UUID")) == (422, True)
    assert subscription.offsets() == [at(-1)]


def test_38_a_bad_commit_says_what_is_wrong(api):
    subscription = api.prepare(1)
    stream = subscription.open()
    cursor = stream.batch().cursor
    headers = {"X-Nakadi-StreamId": stream.id}
    assert problem(api.call("POST", f"{subscription.path}/cursors", headers, data="{"))[0] == 400
    assert problem(stream.commit()) == (422, "Cursors are empty")
    for field in ("event_type", "cursor_token"):
        lacking = {name: value for name, value in cursor.items() if name != field}
        expected = (422, f'Field "items[0].{field}" must not be null\n')
        assert problem(stream.commit(lacking)) == expected
    assert problem(stream.commit("abc")) == (422, "invalid offset abc for partition 0")


def test_39_a_cursor_of_another_stream_spoils_the_whole_commit(api):
    subscription = api.prepare(0, 0)
    a = subscription.open()
    subscription.wait_for_shares({a: 2})
    b = subscription.open()
    subscription.wait_for_shares({a: 1, b: 1})
    subscription.event_type.add(1, 1)
    status, detail = problem(a.commit(a.batch().cursor, b.batch().cursor))
    assert status == 422
    assert detail.endswith(f"cannot be committed with stream id {a.id}")
    assert subscription.offsets() == [at(-1), at(-1)]


def test_40_a_reset_closes_the_stream_and_moves_the_cursor(api):
    subscription = api.prepare(20)
    stream = subscription.open(max_uncommitted_events=20)
    assert stream.commit(stream.batches(20)[-1].cursor).status_code == 204
    assert subscription.reset(subscription.event_type.cursor(4)).status_code == 204
    assert [line.note for line in stream.rest()] == ["Resetting subscription cursors"]
    assert subscription.reopen().batch().offset == at(5)


def test_41_a_reset_waits_for_the_commit_and_then_overwrites_it(api):
    subscription = api.prepare(1)
    stream = subscription.open(commit_timeout=20)
    batch = stream.batch()
    start = subscription.event_type.cursor(-1)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(subscription.reset, start)
        assert stream.line().note == "Resetting subscription cursors"
        assert not wait([first], SILENCE_SECS).done
        busy = (409, "Cursors reset is already in progress for provided subscription")
        assert problem(subscription.reset(start)) == busy
        assert stream.commit(batch.cursor).status_code == 204
        assert first.result(10).status_code == 204
    assert subscription.offsets() == [at(-1)]


def test_42_an_empty_reset_fixes_where_the_end_is(api):
    subscription = api.filled(10).subscribe(read_from="end")
    assert api.call("GET", f"{subscription.path}/cursors").json() == {"items": []}
    assert subscription.reset().status_code == 204
    assert subscription.offsets() == [at(9)]


def test_43_a_reset_must_stay_within_the_log(api):
    subscription = api.prepare(3)
    cursor = subscription.event_type.cursor
    status, detail = problem(subscription.reset(cursor(3)))
    assert (status, "is unavailable" in detail) == (422, True)
    assert problem(subscription.reset(cursor(0, "9"))) == (422, "non existing partition 9")
    assert subscription.reset(cursor("BEGIN")).status_code == 204
    assert subscription.offsets() == [at(-1)]
