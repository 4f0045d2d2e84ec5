"""The client from end to end, with both workers, against the server under test."""

import threading
import time

import pytest

from nakadipy import AfterBatchAction, NoSubscriptionError, Publisher, RequestError
from tests.helpers.handlers import Recorder
from tests.helpers.site import Site
from tests.helpers.waiting import failure_of, wait_until

pytestmark = pytest.mark.slow

CONTINUE = AfterBatchAction.CONTINUE


@pytest.fixture
def site(url):
    with Site(url) as site:
        yield site


@pytest.fixture
def worker(site, both_workers):
    return site.where | both_workers


def in_order_by_partition(numbers, partitions):
    return all(
        (own := [n for n in numbers if n % partitions == partition]) == sorted(own)
        for partition in range(partitions)
    )


def test_every_event_arrives_once_and_in_order(site, start, logs):
    name = site.numbers(range(3000), partitions=4)
    handler = Recorder()
    described = {"owning_application": site.application, "event_types": name, "read_from": "begin"}
    client = start(handler, subscription_id=None, batch_limit=50, **described)
    site.wait_until_committed(wait_until(lambda: client.subscription_id))
    assert sorted(handler.seen) == list(range(3000))
    assert in_order_by_partition(handler.seen, 4)
    assert logs.problems == []


def test_a_lone_event_is_not_held_back_by_compression_or_chunking(site, start):
    name = site.numbers([0])
    handler = Recorder()
    start(handler, subscription_id=site.subscription(name).id, batch_flush_timeout_secs=600)
    handler.wait_for(1)
    site.numbers([1], name=name)
    handler.wait_for(2)
    assert handler.seen == [0, 1]


@pytest.mark.parametrize("bound", [{"stream_limit": 7}, {"stream_timeout_secs": 1}])
def test_routine_ends_repeat_nothing(site, start, logs, bound):
    subscription_id = site.subscription(site.numbers(range(30), partitions=2)).id
    handler = Recorder(then=lambda info: time.sleep(0.1) or CONTINUE)
    start(handler, subscription_id=subscription_id, max_uncommitted_events=4, **bound)
    site.wait_until_committed(subscription_id)
    assert sorted(handler.seen) == list(range(30))
    assert set(logs.reasons) == {next(iter(bound)).removesuffix("_secs")}
    assert logs.problems == logs.saying("a slow partition")


def test_a_second_consumer_takes_its_share_without_a_duplicate(site, start, logs):
    name = site.numbers(range(400), partitions=4)
    subscription_id = site.subscription(name).id
    one, two = Recorder(), Recorder()
    start(one, subscription_id=subscription_id, batch_limit=5)
    one.wait_for(1)
    start(two, subscription_id=subscription_id, batch_limit=5)

    def owners():
        (stats,) = site.connector.subscriptions.stats(subscription_id).event_types
        return {p.stream_id for p in stats.partitions if p.state == "assigned"}

    wait_until(lambda: len(owners()) == 2, every=0.1)
    site.numbers(range(400, 800), partitions=4, name=name)
    site.wait_until_committed(subscription_id)
    assert sorted(one.seen + two.seen) == list(range(800))
    assert (bool(two.seen), logs.problems) == (True, [])


def test_a_standby_takes_over_after_a_clean_stop(site, start, logs):
    name = site.numbers(range(3))
    subscription_id = site.subscription(name).id
    one, two = Recorder(), Recorder()
    first = start(one, subscription_id=subscription_id)
    site.wait_until_committed(subscription_id)
    start(two, subscription_id=subscription_id, commit_timeout_secs=3)
    logs.wait_for("waiting for a free slot")
    first.stop()
    wait_until(lambda: len(logs.saying("stream opened")) == 2)
    site.numbers([3], name=name)
    two.wait_for(1)
    assert (one.seen, two.seen) == ([0, 1, 2], [3])


@pytest.mark.parametrize("straddling", [False, True])
def test_work_that_outlasts_the_commit_timeout_is_done_once(site, start, logs, straddling):
    name = site.numbers(range(2))
    subscription_id = site.subscription(name).id

    def outlast(info):
        time.sleep(2)
        site.numbers(range(2, 4), name=name)
        time.sleep(2)
        return CONTINUE

    handler = Recorder(outlast)
    limit = 5 if straddling else 2
    start(handler, subscription_id=subscription_id, commit_timeout_secs=3, batch_limit=limit)
    wait_until(lambda: 3 in handler.seen, 40)
    site.wait_until_committed(subscription_id)
    assert handler.seen == [0, 1, 2, 3]
    assert ("caught_up" in logs.reasons) is straddling


def test_a_reset_during_a_batch_is_followed(site, start, logs):
    subscription_id = site.subscription(site.numbers(range(3))).id
    reset = threading.Thread(target=site.connector.cursors.reset, args=(subscription_id, "begin"))
    handler = Recorder(CONTINUE, CONTINUE, lambda info: reset.start() or time.sleep(1) or CONTINUE)
    start(handler, subscription_id=subscription_id)
    handler.wait_for(6)
    reset.join()
    assert (handler.seen, logs.reasons) == ([0, 1, 2] * 2, ["cursors_reset"])


def test_named_partitions_are_all_that_is_read(site, start):
    name = site.numbers(range(9), partitions=3)
    handler = Recorder()
    start(handler, subscription_id=site.subscription(name).id, partitions=f"{name}:1")
    handler.wait_for(3)
    assert handler.seen == [1, 4, 7]


@pytest.mark.parametrize("category", ["business", "undefined"])
def test_dead_letters_go_to_an_event_type_and_are_replayed(site, start, command, category):
    name = site.numbers(range(4))
    Publisher(name, site.connector).publish([{"metadata": {"partition": "0"}, "n": "\\" * 480_000}])
    dead = site.event_type(partitions=2, category=category).name
    subscription_id = site.subscription(name).id
    policy = {"on_error": "dead_letter", "dead_letter_event_type": dead, "handler_max_attempts": 1}

    def odd_only(events, info):
        assert all(event["n"] in (1, 3) for event in events)
        return CONTINUE

    start(odd_only, subscription_id=subscription_id, batch_limit=5, **policy)
    site.wait_until_committed(subscription_id)
    command.write(
        "app.py",
        """
        from nakadipy import AfterBatchAction

        def show(events, info):
            print(str(events[0]["n"])[:1], len(str(events[0]["n"])))
            return AfterBatchAction.CONTINUE
        """,
    )
    where = {name: value for name, value in site.where.items() if value}
    replay = command.run("replay", "app:show", "--event-type", dead, **where)
    assert (replay.code, sorted(replay.out.splitlines())) == (0, ["0 1", "2 1", "\\ 480000"])


def test_permanent_refusals_end_the_client(site, start):
    failure_of(start(Recorder()), NoSubscriptionError)
    subscription_id = site.subscription(site.event_type().name).id
    client = start(Recorder(), subscription_id=subscription_id, commit_timeout_secs=61)
    assert "can not be more than 60" in str(failure_of(client, RequestError))
