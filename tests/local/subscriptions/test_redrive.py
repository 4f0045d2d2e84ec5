import pytest

from nakadipy import NakadiError

REDRIVE = "nakadi.dead.letter.redrive"


def test_a_redrive_comes_on_an_open_stream_under_an_unlisted_event_type(api, nakadi):
    subscription = api.prepare(0)
    stream = api.open(subscription)
    nakadi.redrive(subscription, [{"n": 7}])
    batch = stream.batch()
    assert (batch["cursor"]["event_type"], batch["events"]) == (REDRIVE, [{"n": 7}])
    path = f"/subscriptions/{subscription}"
    assert api.call("GET", path).json()["event_types"] == ["e"]
    assert [item["event_type"] for item in api.call("GET", f"{path}/stats").json()["items"]] == [
        "e"
    ]
    assert nakadi.lag(subscription) == 1
    assert stream.commit_cursors(batch["cursor"]).status_code == 204
    assert nakadi.cursors(subscription)[REDRIVE, "0"] == batch["cursor"]["offset"]
    assert nakadi.lag(subscription) == 0
    assert (
        api.call("PATCH", f"{path}/cursors", json={"items": [batch["cursor"]]}).status_code == 422
    )


def test_a_redrive_is_for_its_own_subscription_alone(api, nakadi):
    first, second = api.prepare(0), nakadi.subscribe("e")
    nakadi.redrive(first, [{"n": 1}])
    nakadi.redrive(second, [{"n": 2}])
    assert [api.open(each).batch()["events"] for each in (first, second)] == [
        [{"n": 1}],
        [{"n": 2}],
    ]
    with pytest.raises(NakadiError, match='"unknown" does not exist'):
        nakadi.redrive("unknown", [{}])
