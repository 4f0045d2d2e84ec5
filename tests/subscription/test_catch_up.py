import itertools
import threading
import time
import uuid

import pytest
import requests

from nakadipy import (
    AfterBatchAction,
    EventTypeDefinition,
    HandlerError,
    HttpConnector,
    NakadiClient,
    NakadiError,
    NoSubscriptionError,
    Settings,
    SettingsError,
)
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, problem
from tests.helpers.waiting import failure_of, wait_until

PROMPTLY = 15  # half of the default flush timeout


@pytest.fixture
def worker(both_workers):
    return both_workers


@pytest.fixture
def run(start):
    def start_run(handler, where, **settings):
        return start(handler, until_caught_up=True, **where | settings)

    return start_run


class Holding(Recorder):
    def __init__(self):
        super().__init__(then=AfterBatchAction.CONTINUE_NO_CHECKPOINT)

    def flush(self):
        for info in self.infos.copy():
            info.checkpoint()


class FlushingOnStop(Holding):
    def on_stop(self):
        self.flush()


def test_all_is_handled_and_committed_though_no_last_batch_is_full(orders, run, logs):
    source, handler = orders(range(25), [], range(25, 32)), Recorder()
    assert run(handler, source.where, batch_limit=10).join(PROMPTLY)
    assert (sorted(handler.seen), source.lag) == (list(range(32)), 0)
    assert (len(logs.saying("caught up")), logs.saying("stopped before"), logs.problems) == (
        1,
        [],
        [],
    )


def test_a_subscription_that_has_caught_up_gets_no_stream(orders, run, logs):
    source, handler = orders([1]), Recorder()
    source.skip_to_the_end()
    assert run(handler, source.where).join(PROMPTLY)
    assert (handler.calls, logs.saying("stream opened")) == (["start", "stop"], [])


@pytest.mark.slow
def test_a_new_subscription_from_the_end_misses_nothing_between_two_runs(orders, run):
    source, handler = orders([]), Recorder()
    where = source.where | {"subscription_id": None, "owning_application": "cron"}
    where["commit_timeout_secs"] = (
        1  # the broker may still send the event to the first run's socket
    )
    assert run(handler, where, event_types="orders").join(PROMPTLY)
    source.publish([1])
    assert run(handler, where, event_types="orders").join(PROMPTLY)
    assert handler.seen == [1]


def test_traffic_that_outruns_the_handler_does_not_keep_the_run_going(orders, run):
    source, numbers = orders(range(20), range(20, 40)), itertools.count(100)

    def publish_more(info):
        source.publish([next(numbers), next(numbers)], info.cursor.partition)
        return AfterBatchAction.CONTINUE

    handler = Recorder(then=publish_more)
    assert run(handler, source.where).join(PROMPTLY)
    assert set(range(40)) <= set(handler.seen)
    assert source.lag > 0


@pytest.mark.slow
def test_keep_alives_beside_a_slow_handler_do_not_end_the_run(orders, run, logs):
    source = orders(range(4))
    handler = Recorder(lambda info: time.sleep(3) or AfterBatchAction.CONTINUE)
    settings = {"stop_at_stream_end": True, "stream_keep_alive_limit": 1}
    assert run(handler, source.where, max_uncommitted_events=1, **settings).join(PROMPTLY)
    assert (handler.seen, source.lag) == ([0, 1, 2, 3], 0)
    assert "--until-caught-up" in logs.wait_for("can stop with events left")["event"]


def test_only_the_chosen_partitions_count(orders, run):
    source, handler = orders([0], [1]), Recorder()
    assert run(handler, source.where, partitions="orders:1").join(PROMPTLY)
    assert (handler.seen, source.lag) == ([1], 1)


def test_expired_events_are_reported_and_not_waited_for(orders, run):
    source, handler = orders(range(5), range(5, 10)), Recorder()
    source.start_at_the_beginning()
    source.expire(5, 0)
    source.expire(3, 1)
    client = run(handler, source.where)
    assert client.join(PROMPTLY)
    assert (handler.seen, client.metrics().expired_events) == ([8, 9], 8)


@pytest.mark.slow
@pytest.mark.parametrize("failures", [0, 6])
def test_a_stream_that_jumps_to_a_quiet_end_is_replaced(orders, run, gateway, logs, failures):
    source, answers = orders(range(1000)), [problem(503)] * failures

    def count(exchange):
        is_about_expiry = b'000000000990"' in exchange.wire_body
        (answers.pop() if is_about_expiry and answers else gateway.forward)(exchange)

    gateway.answers["/cursor-distances"] = count
    handler = Recorder(lambda info: source.expire(990) or AfterBatchAction.CONTINUE)
    settings = {"nakadi_host": gateway.url, "max_uncommitted_events": 1, "max_backoff_secs": 0.05}
    client = run(handler, source.where, **settings)
    assert client.join(PROMPTLY)
    assert (handler.seen, client.metrics().expired_events) == ([0, *range(990, 1000)], 989)
    assert (answers, logs.reasons[0]) == ([], "overtaken")


@pytest.mark.slow
def test_the_run_waits_for_the_partition_of_another_consumer(orders, run):
    source, handler = orders([0], [1]), Recorder()
    with (
        HttpConnector(Settings(**source.where)) as connector,
        connector.batches(partitions=[("orders", "1")]) as other,
    ):
        batch = next(iter(other))
        client = run(handler, source.where)
        wait_until(lambda: client.metrics().keep_alives >= 2)
        assert client.is_running
        other.commit(batch)
        assert client.join(PROMPTLY)
    assert (handler.seen, source.lag) == ([0], 0)


def test_a_handler_that_holds_the_last_batches_commits_them_on_stop(orders, run):
    source, handler = orders(range(5), range(5, 8)), FlushingOnStop()
    assert run(handler, source.where).join(PROMPTLY)
    assert (sorted(handler.seen), source.lag) == (list(range(8)), 0)


@pytest.mark.slow
def test_a_handler_that_commits_only_on_its_ticks_gets_the_time(orders, run):
    class FlushingOnTick:
        def __init__(self):
            self.infos = []

        def handle(self, events, info):
            self.infos.append(info)
            return AfterBatchAction.CONTINUE_NO_CHECKPOINT

        on_tick = Holding.flush

    source = orders(range(5))
    assert run(FlushingOnTick, source.where).join(PROMPTLY)
    assert source.lag == 0


def test_events_that_stay_uncommitted_fail_the_run(orders, run):
    source, handler = orders(range(5)), Holding()
    error = failure_of(run(handler, source.where), HandlerError)
    assert "leaves 5 events of orders:0 uncommitted, because the handler holds them" in str(error)
    assert handler.calls[-1] == "stop"


@pytest.mark.slow
def test_a_handler_that_holds_up_to_the_limit_fails_the_run(orders, run):
    source = orders(range(8))
    error = failure_of(run(FlushingOnStop(), source.where, max_uncommitted_events=5), HandlerError)
    assert "leaves 3 events" in str(error)
    assert "NAKADION_MAX_UNCOMMITTED_EVENTS (5)" in str(error)


@pytest.mark.slow
def test_two_runs_that_hold_batches_back_do_not_wait_for_each_other(orders, run):
    source = orders([0], [1])
    with (
        HttpConnector(Settings(**source.where)) as connector,
        connector.batches(partitions=[("orders", "1")]) as other,
    ):
        batch = next(iter(other))
        client = run(FlushingOnStop(), source.where)
        wait_until(lambda: source.lag == 1)  # as another run that holds its batch would wait
        assert client.is_running
        other.commit(batch)
        assert client.join(PROMPTLY)


def test_a_stop_before_the_end_is_an_ordinary_one(orders, run, logs):
    source, may_go_on = orders(range(5)), threading.Event()
    handler = Recorder(lambda info: may_go_on.wait(20) and AfterBatchAction.CONTINUE)
    client = run(handler, source.where)
    handler.wait_for(1)
    client.stop()
    may_go_on.set()
    assert client.join(PROMPTLY)
    assert (source.lag, len(logs.saying("stopped before it had caught up"))) == (4, 1)


def test_a_deletion_fails_the_run(orders, run):
    source = orders(range(5))
    handler = Recorder(lambda info: source.delete_subscription() or AfterBatchAction.CONTINUE)
    failure_of(run(handler, source.where, max_uncommitted_events=1), NoSubscriptionError)
    assert handler.seen == [0]


@pytest.mark.slow
def test_an_outage_of_the_cursors_delays_the_end_and_does_not_fail_it(orders, run, gateway, logs):
    source = orders(range(3))

    def fail_reads(exchange):
        (problem(503) if exchange.asked.method == "GET" else gateway.forward)(exchange)

    handler = Recorder(
        lambda info: gateway.answers.update({"/cursors": fail_reads}) or AfterBatchAction.CONTINUE
    )
    client = run(handler, source.where, nakadi_host=gateway.url, max_backoff_secs=0.05)
    logs.wait_for("cannot tell whether the run has caught up")
    gateway.answers.clear()
    assert client.join(PROMPTLY)
    assert source.lag == 0


def test_a_connector_that_cannot_read_offsets_is_refused():
    class Own:
        read = checkpoint = stream_info = print

    with pytest.raises(SettingsError, match="until_caught_up needs an HttpConnector"):
        NakadiClient(
            Recorder(), connector=Own(), subscription_id=SUBSCRIPTION, until_caught_up=True
        )


class Compacted:
    """A compacted event type, on whose one partition 1 and 2 are followed by a tombstone."""

    def __init__(self, nakadi):
        self._url = f"{nakadi.url}/event-types/stock"
        with HttpConnector(Settings(nakadi_host=nakadi.url)) as connector:
            connector.event_types.create(
                EventTypeDefinition(
                    name="stock", owning_application="shop", cleanup_policy="compact"
                )
            )
        self.where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("stock")}
        for resource, number in (("events", 1), ("events", 2), ("deleted-events", 1)):
            metadata = {
                "eid": str(uuid.uuid4()),
                "occurred_at": "2024-01-01T00:00:00Z",
                "partition_compaction_key": str(number),
            }
            events = [{"n": number, "metadata": metadata}]
            requests.post(f"{self._url}/{resource}", json=events, timeout=10).raise_for_status()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Recorder, FlushingOnStop])
def test_a_tombstone_at_the_end_is_not_waited_for(nakadi, run, kind):
    source, handler = Compacted(nakadi), kind()
    client = run(handler, source.where)
    assert client.join(PROMPTLY)
    assert (handler.seen, client.metrics().committed_events) == ([1, 2], 2)


@pytest.mark.slow
def test_events_that_are_long_in_coming_are_not_taken_for_tombstones(nakadi, run, gateway):
    source, handler = Compacted(nakadi), Recorder()

    def hold_back_the_second(text, exchange):
        if b'"n":2' in text.replace(b" ", b"") and "/subscriptions/" in exchange.asked.target:
            wait_until(lambda: gateway.count("/stock/partitions") >= 4)
        return text

    gateway.edit = hold_back_the_second
    assert run(handler, source.where, nakadi_host=gateway.url, max_silence_secs=60).join(20)
    assert (handler.seen, gateway.count("/stock/events")) == ([1, 2], 2)


@pytest.mark.slow
def test_a_run_that_may_not_look_for_tombstones_fails_instead_of_guessing(nakadi, run, gateway):
    gateway.answers["/stock/events"] = problem(403)
    where = Compacted(nakadi).where | {"nakadi_host": gateway.url}
    error = failure_of(run(Recorder(), where, commit_timeout_secs=2), NakadiError)
    assert "1 event of stock:0. Those may be tombstones" in str(error)
