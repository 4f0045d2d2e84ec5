from nakadipy import NoSubscriptionError
from tests.helpers.waiting import failure_of


def test_a_deleted_subscription_ends_the_bridge_before_it_copies_anything_again(site):
    site.create().number(0, 1, 2)
    bridge = site.start(processing_guarantee="at_least_once")
    site.await_drained(bridge)
    site.nakadi.connector().subscriptions.delete(site.subscription_id)
    failure_of(bridge, NoSubscriptionError)
    assert site.numbers() == [0, 1, 2]


def test_a_bridge_counts_the_expired_events_of_every_partition(site):
    site.create(partitions=3)
    for partition in "012":
        site.number(0, 1, 2, partition=partition)
    site.nakadi.reset_cursors(site.subscription_id, "begin")
    for log in site.nakadi._broker.event_type(site.name).logs.values():
        log.forget_through(1)
    assert (site.copy().expired_events, site.numbers()) == (6, [2, 2, 2])
