import pytest

from nakadipy import NakadiError
from nakadipy.local.subscriptions.registry import Registry
from nakadipy.local.subscriptions.subscription import StoredSubscription


def test_a_deleted_subscription_is_cached_for_five_minutes_from_its_first_use():
    registry = Registry()
    registry.existing["s"] = StoredSubscription({"id": "s"}, {}, {})
    registry.cached("s", 0)
    registry.cached("s", 200)
    registry.delete("s", 250)
    assert registry.cached("s", 299).id == "s"
    with pytest.raises(NakadiError, match="does not exist"):
        registry.cached("s", 300)


def test_a_deleted_subscription_has_no_stream_once_its_event_type_is_gone(api):
    subscription = api.prepare(1)
    api.open(subscription)
    for path in f"/subscriptions/{subscription}", "/event-types/e":
        assert api.call("DELETE", path).ok
    assert api.try_open(subscription).status_code == 503
    assert api.call("GET", f"/subscriptions/{subscription}/stats").status_code == 404
