"""Distances between cursors, shifted cursors and lags."""

import pytest

from tests.contract.api import problem, unique
from tests.contract.stream import at, plain_cursor

ENDPOINTS = ["cursor-distances", "shifted-cursors", "cursors-lag"]


def ask(event_type, endpoint, *items):
    return event_type.api.call("POST", f"{event_type.path}/{endpoint}", json=items)


def pair(initial, final):
    return {"initial_cursor": initial, "final_cursor": final}


def test_71_a_distance_is_signed_and_may_reach_past_the_end(api):
    pairs = [pair(plain_cursor(a), plain_cursor(b)) for a, b in [(0, 4), (4, "BEGIN"), (0, 99)]]
    event_type = api.filled(5, 0)
    assert ask(event_type, "cursor-distances", *pairs).json() == [
        each | {"distance": distance} for each, distance in zip(pairs, (4, -5, 99), strict=True)
    ]
    mixed = pair(plain_cursor(0), plain_cursor(0, "1"))
    assert problem(ask(event_type, "cursor-distances", mixed)) == (
        422,
        "Cursors with different partition. Pairs of cursors should have matching partitions.",
    )


def test_72_a_cursor_can_be_shifted_past_the_end_but_not_before_the_start(api):
    event_type = api.filled(5)
    shifts = [(0, 2), (0, 200), (2, -3), ("BEGIN", 1)]
    cursors = [plain_cursor(offset) | {"shift": shift} for offset, shift in shifts]
    expected = [plain_cursor(position) for position in (2, 200, -1, 0)]
    assert ask(event_type, "shifted-cursors", *cursors).json() == expected
    status, detail = problem(ask(event_type, "shifted-cursors", plain_cursor(2) | {"shift": -4}))
    assert (status, detail.partition(".")[0]) == (422, "Timeline not found")


def test_73_a_lag_comes_with_its_partitions_bounds(api):
    event_type = api.filled(5, 0)
    lags = ask(event_type, "cursors-lag", plain_cursor(1), plain_cursor("BEGIN", "1")).json()
    names = ("partition", "oldest_available_offset", "newest_available_offset", "unconsumed_events")
    rows = [("0", at(0), at(4), 3), ("1", at(0), at(-1), 0)]
    assert lags == [dict(zip(names, row, strict=True)) for row in rows]
    unknown = ask(event_type, "cursors-lag", plain_cursor(0, "7"))
    assert problem(unknown) == (422, "Partition not found.")


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_74_bad_cursors_are_refused(api, endpoint):
    def item(cursor):
        return pair(cursor, plain_cursor(0)) if endpoint == "cursor-distances" else cursor

    event_type = api.filled(1)
    for cursor in plain_cursor("x"), plain_cursor("BEGIN", "7"):
        refusal = problem(ask(event_type, endpoint, item(cursor)))
        assert refusal == (422, "problem converting cursors")
    incomplete = ask(event_type, endpoint, item({"partition": "0"}))
    [violation] = incomplete.json()["violations"]
    assert (incomplete.status_code, violation["message"]) == (400, "must not be null")
    assert violation["field"] in ("list[0].offset", "list[0].initial_cursor.offset")
    assert problem(api.call("POST", f"{event_type.path}/{endpoint}", json={}))[0] == 400
    assert problem(api.call("POST", f"/event-types/{unique('x')}/{endpoint}", json=[]))[0] == 404
