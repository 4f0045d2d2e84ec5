import pytest

from nakadipy import NakadiError, SettingsError

STARTED, RESETTING = "Stream started", "Resetting subscription cursors"
NOTHING = "001-0001--1"


def offset(position):
    return f"001-0001-{position:018d}"


def cursor(at, partition="0", event_type="e"):
    return {"event_type": event_type, "partition": partition, "offset": at}


def reset(api, subscription, *items):
    return api.call("PATCH", f"/subscriptions/{subscription}/cursors", json={"items": items})


def test_a_reset_moves_only_the_listed_partitions_in_either_direction(api, nakadi):
    subscription = api.prepare(5, 5)
    assert (nakadi.cursors(subscription), nakadi.lag(subscription)) == ({}, 10)
    assert reset(api, subscription, cursor(offset(4))).status_code == 204
    assert nakadi.cursors(subscription) == {("e", "0"): offset(4), ("e", "1"): NOTHING}
    nakadi.reset_cursors(subscription, {("e", "0"): offset(1)})
    assert (api.offsets(subscription), nakadi.lag(subscription)) == ([offset(1), NOTHING], 8)


def test_a_reset_to_the_beginning_closes_the_stream_and_replays(api, nakadi):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    stream.commit_cursors(stream.batch()["cursor"])
    assert nakadi.lag(subscription) == 0
    nakadi.reset_cursors(subscription, "begin")
    assert list(iter(stream.summary, None)) == [(0, 0, RESETTING)]
    assert api.open(subscription).summary() == (0, 1, STARTED)


def test_a_reset_outwaits_a_stream_whose_client_has_gone(api, nakadi):
    subscription = api.prepare(3)
    api.open(subscription, commit_timeout=1).batch()
    nakadi.faults.cut_streams()
    nakadi.reset_cursors(subscription, {("e", "0"): offset(1)})
    assert api.open(subscription).summary() == (2, 1, STARTED)


def test_an_empty_reset_pins_the_end_and_leaves_streams_alone(api, nakadi):
    api.prepare(2)
    request = {"owning_application": "a", "event_types": ["e"]}
    subscription = api.call("POST", "/subscriptions", json=request).json()["id"]
    assert reset(api, subscription).status_code == 204
    nakadi.publish("e", [{}])
    stream = api.open(subscription)
    assert reset(api, subscription).status_code == 204
    nakadi.publish("e", [{}])
    assert [stream.summary(), stream.summary()] == [(2, 1, STARTED), (3, 1, None)]


@pytest.mark.parametrize(
    ("item", "detail"),
    [
        (cursor(offset(1)), "is unavailable"),
        (cursor("soon"), "invalid offset soon for partition 0"),
        (cursor("BEGIN", partition="7"), "non existing partition 7"),
        (cursor("BEGIN", event_type="x"), 'EventType "x" does not exist.'),
        (cursor(None), 'Field "items[1].offset" must not be null'),
    ],
)
def test_one_bad_cursor_refuses_the_reset_and_closes_nothing(api, item, detail):
    subscription = api.prepare(1, 1)
    stream = api.open(subscription)
    refusal = reset(api, subscription, cursor(offset(0), partition="1"), item)
    assert (refusal.status_code, detail in refusal.json()["detail"]) == (422, True)
    assert (api.offsets(subscription), api.owners(subscription)) == ([NOTHING] * 2, [stream.id] * 2)


@pytest.mark.parametrize("offsets", ["end", None, {"0": "BEGIN"}, {("e", 0): "1"}, {("e", "0"): 1}])
def test_offsets_of_the_wrong_shape_are_explained(api, nakadi, offsets):
    with pytest.raises(SettingsError, match='offsets must be "begin"'):
        nakadi.reset_cursors(api.prepare(1), offsets)


def test_an_unknown_subscription_cannot_be_reset(api, nakadi):
    assert reset(api, "unknown").status_code == 404
    with pytest.raises(NakadiError, match="does not exist"):
        nakadi.reset_cursors("unknown", "begin")
