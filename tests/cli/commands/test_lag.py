import json

from nakadipy.cli.samples import History, Pace, PartitionLag, overall
from nakadipy.local import LocalNakadi
from tests.helpers.orders import Orders
from tests.helpers.waiting import wait_until


def test_lag_is_unknown_until_the_first_stream(command, orders):
    process = command.run("lag", **orders([1]).where)
    assert process.out.splitlines()[1].split() == ["orders:0", "none", "unknown", "unknown"]
    assert "only once a subscription has been read" in process.err


def test_a_host_that_is_down_comes_with_a_remedy(command):
    with LocalNakadi() as gone:
        where = Orders(gone, [1]).where
    process = command.run("lag", max_backoff_secs=0.01, **where)
    assert (process.code, "Check NAKADION_NAKADI_HOST" in process.err) == (1, True)


def test_a_described_subscription_is_found_but_never_created(command, nakadi, orders, admin):
    orders([1, 2], [3])
    described = {"nakadi_host": nakadi.url, "owning_application": "shop", "event_types": "orders"}
    admin.subscriptions.create("shop", "orders", consumer_group="other")
    assert command.run("lag", **described).code == 1
    assert len(list(admin.subscriptions.list(owning_application="shop"))) == 1
    created = admin.subscriptions.create("shop", "orders", read_from="begin")
    with admin.batches(created.id) as stream:
        report = json.loads(command.run("lag", "--json", **described).out)
    assert (report["subscription_id"], report["unconsumed_events"]) == (created.id, 3)
    assert {part["stream_id"] for part in report["partitions"]} == {stream.stream_id}


def test_watching_outlives_an_outage(command):
    with LocalNakadi() as nakadi:
        where = Orders(nakadi, [1]).where
        process = command.start("lag", "--watch", "--json", "--interval", 0.05, **where)
        wait_until(lambda: '"partitions"' in process.out)
    wait_until(lambda: process.out.count('"error"') >= 2)
    process.popen.terminate()
    assert (process.code, process.err) == (0, "")


def test_watching_ends_with_its_pipe(shell, orders):
    process = shell("nakadipy lag --watch --interval 0.05 | head -n 2", **orders().where)
    assert (process.code, process.err, process.out.count("rate unknown")) == (0, "", 2)


def test_the_live_view_follows_the_consumer(screen, nakadi, orders):
    subscription = orders([1, 2])
    nakadi.reset_cursors(subscription.id, "begin")
    view = screen("lag", "--watch", "--interval", "0.05", **subscription.where)
    view.wait_for("never")
    nakadi.reset_cursors(subscription.id, {("orders", "0"): "001-0001-000000000000000001"})
    view.wait_for("caught up")
    view.popen.terminate()
    assert view.code == 0


def add(history, now, behind, position):
    lag = PartitionLag("orders", "0", None, None, behind, None)
    return history.add(now, lag, position)


def test_catching_up_goes_by_the_trend_and_starts_afresh_after_a_reset():
    history = History()
    assert add(history, 0, 100, 10) == Pace()
    assert add(history, 10, 80, 60) == Pace(rate=5, trend=-2, catch_up_seconds=40)
    assert add(history, 20, 140, 0) == Pace()


def test_a_partition_that_waits_its_turn_counts_towards_the_total():
    assert overall(200, [Pace(5, -2, 40), Pace(0, 0, None)]) == Pace(5, -2, 100)
