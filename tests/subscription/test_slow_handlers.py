import threading
from contextlib import suppress

import pytest

from nakadipy import AfterBatchAction, HttpConnector, NakadiClient, Settings, StreamGoneError
from tests.helpers.handlers import Recorder
from tests.helpers.hanging import connector_with_hanging
from tests.helpers.scripted import end, hang, line, pause, reply, stream, until
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT
BRISK = {"commit_timeout_secs": 1, "batch_flush_timeout_secs": 1, "max_backoff_secs": 0.2}


@pytest.fixture
def worker(both_workers):
    return both_workers | BRISK


@pytest.fixture
def outlast(nakadi):
    """A reply that returns once Nakadi has dropped its batch's stream."""

    def reply(info, action=CONTINUE, meanwhile=lambda: None):
        with HttpConnector(Settings(nakadi_host=nakadi.url)) as connector:

            def owners():
                (event_type,) = connector.stream_info(info.subscription_id).event_types
                return [partition.stream_id for partition in event_type.partitions]

            wait_until(lambda: info.stream_id not in owners())
        meanwhile()
        return action

    return reply


def offset(position):
    return {("orders", "0"): f"001-0001-{position:018}"}


@pytest.mark.parametrize("strategy", ["each_batch", "background"])
def test_batches_that_always_outlast_the_timeout_are_each_handled_once(
    orders, start, outlast, logs, strategy
):
    source = orders(range(6))
    handler = Recorder(then=outlast)
    start(handler, batch_limit=2, commit_strategy=strategy, **source.where)
    source.wait_until_committed()
    assert handler.seen == list(range(6))
    assert "NAKADION_COMMIT_TIMEOUT_SECS" in logs.problems[0]["advice"]
    assert "caught_up" not in logs.reasons


def test_a_batch_that_straddles_the_cursor_is_never_trimmed(orders, start, outlast, logs):
    source = orders(range(2))
    handler = Recorder(lambda info: outlast(info, meanwhile=lambda: source.publish(range(2, 5))))
    handler.on_stream_end = lambda: None  # so that no new stream opens before that publishing
    start(handler, batch_limit=5, commit_timeout_secs=2, **source.where)
    wait_until(lambda: len(handler.batches) == 2 and source.lag == 0)
    assert [[event["n"] for event in events] for events in handler.batches] == [[0, 1], [2, 3, 4]]
    assert logs.reasons[1] == "caught_up"


def test_one_reconnect_catches_up_all_partitions(orders, start, outlast, logs):
    source = orders(range(2), range(2, 4), range(4, 6))

    class SlowFlush(Recorder):
        def on_tick(self):
            if len(self.infos) == 6 and not self.calls.count("flushed"):
                self.calls.append("flushed")
                outlast(self.infos[0])
                for info in self.infos:
                    with pytest.raises(StreamGoneError, match="may come again"):
                        info.checkpoint()

    handler = SlowFlush(then=HOLD)
    start(handler, commit_timeout_secs=2, **source.where)
    source.wait_until_committed()
    wait_until(lambda: len(logs.reasons) == 2)
    assert (sorted(handler.seen), logs.reasons[1:]) == (list(range(6)), ["caught_up"])


def test_what_the_handler_held_back_is_not_remembered(orders, start, outlast):
    source = orders(range(1))
    handler = Recorder(lambda info: outlast(info, HOLD))
    start(handler, **source.where)
    source.wait_until_committed()
    assert handler.seen == [0, 0]


@pytest.mark.parametrize(("takes_it_back", "seen"), [(False, [0]), (True, [0, 0])])
def test_a_refused_checkpoint_counts_unless_the_handler_takes_it_back(
    orders, start, outlast, takes_it_back, seen
):
    def commit_by_itself(info):
        outlast(info)
        with suppress(*[StreamGoneError] * takes_it_back):
            info.checkpoint()
        return AfterBatchAction.RECONNECT

    source = orders(range(1))
    handler = Recorder(commit_by_itself)
    start(handler, **source.where)
    source.wait_until_committed()
    assert handler.seen == seen


def test_slow_work_counts_although_its_connection_was_cut(nakadi, orders, start, outlast):
    source = orders(range(1))
    handler = Recorder(lambda info: nakadi.faults.cut_streams() and outlast(info))
    handler.on_stream_end = None
    start(handler, commit_timeout_secs=3, **source.where)
    source.wait_until_committed()
    assert handler.seen == [0]


def test_a_partition_whose_first_batch_comes_late_counts_too(orders, start, outlast, logs):
    source = orders(range(1), [])
    handler = Recorder(then=outlast)
    start(handler, commit_timeout_secs=3, use_concurrent_worker=True, **source.where)
    logs.wait_for("the handler is slow")
    source.publish([1], partition=1)
    source.wait_until_committed()
    assert handler.seen == [0, 1]


def test_a_reset_between_two_streams_is_replayed(nakadi, orders, start, outlast, logs):
    source = orders(range(3))

    def replay_from_1():
        nakadi.reset_cursors(source.id, offset(0))

    handler = Recorder(CONTINUE, CONTINUE, lambda info: outlast(info, meanwhile=replay_from_1))
    start(handler, **source.where)
    wait_until(lambda: len(handler.seen) == 5 and source.lag == 0)
    assert handler.seen == [0, 1, 2, 1, 2]
    assert logs.saying("is not committed late")[0]["stored_now"].endswith("000")


def test_a_reset_that_was_announced_is_replayed_even_from_the_stored_cursor(
    nakadi, orders, start, outlast, logs
):
    source = orders(range(2))
    reset = threading.Thread(target=nakadi.reset_cursors, args=(source.id, "begin"))

    def slow(info):
        logs.wait_for("the handler is slow")  # by now the stored cursor has been noted
        reset.start()
        return outlast(info)

    handler = Recorder(slow)
    start(handler, commit_timeout_secs=3, **source.where)
    wait_until(lambda: len(handler.seen) == 3 and source.lag == 0)
    reset.join()
    assert handler.seen == [0, 0, 1]


def test_a_reset_that_undoes_a_late_commit_whose_answer_was_lost_is_replayed(
    nakadi, orders, start, outlast, logs
):
    source = orders(range(1))

    class Resetting(Recorder):
        def on_stream_end(self):
            if source.lag == 0 and len(self.seen) == 1:
                nakadi.faults.clear()
                nakadi.reset_cursors(source.id, "begin")
            elif len(self.seen) == 1:
                nakadi.faults.fail_commits(503, times=None, stored=True)

    handler = Resetting(outlast)
    start(handler, commit_timeout_secs=2, commit_strategy="each_batch", **source.where)
    wait_until(lambda: handler.seen == [0, 0] and source.lag == 0)


def test_stored_cursors_that_are_slow_to_come_still_serve_a_late_commit(
    orders, outlast, worker, server
):
    class Slow(HttpConnector):
        def get_cursors(self, subscription_id):
            slow.get_cursors(subscription_id)
            return super().get_cursors(subscription_id)

    server.others.answer(then=lambda it: (pause(2)(it), reply(200, {"items": []})(it)))
    source = orders(range(1))
    settings = Settings(**source.where, **worker | {"commit_timeout_secs": 7})
    handler = Recorder(outlast)
    with (
        HttpConnector(Settings(nakadi_host=server.url)) as slow,
        Slow(settings) as connector,
        NakadiClient(handler, connector=connector),
    ):
        source.wait_until_committed()
    assert handler.seen == [0]


def test_a_connector_that_cannot_read_cursors_repeats_the_work(orders, outlast, worker):
    source = orders(range(1))
    settings = Settings(**source.where, **worker)
    handler = Recorder(outlast)
    with HttpConnector(settings) as http:
        methods = {name: getattr(http, name) for name in ("read", "checkpoint", "stream_info")}
        connector = type("Minimal", (), methods)()
        with NakadiClient(handler, settings=settings, connector=connector):
            source.wait_until_committed()
    assert handler.seen == [0, 0]


def test_a_slow_call_that_sets_events_aside_makes_progress_too(orders, start, outlast):
    source = orders(range(2))
    letters = []
    handler = Recorder(ValueError(), outlast, ValueError())
    start(
        handler,
        batch_limit=2,
        on_error="dead_letter",
        handler_max_attempts=1,
        dead_letter_sink=letters.extend,
        **source.where,
    )
    source.wait_until_committed()
    assert (handler.seen, [letter.raw for letter in letters]) == ([0, 1, 0, 1], [b'{"n":1}'])


@pytest.mark.parametrize("straddles", [False, True])
def test_statistics_that_do_not_answer_hold_no_late_commit_up(
    orders, outlast, worker, server, straddles
):
    source = orders(range(2), range(2, 4))
    more = range(4, 6) if straddles else []

    class SlowFlush(Recorder):
        def on_tick(self):
            if len(self.seen) == 4 and self.then is HOLD:
                self.then = CONTINUE
                outlast(self.infos[0], meanwhile=lambda: [source.publish([n], n % 2) for n in more])
                for info in self.infos:
                    with suppress(StreamGoneError):
                        info.checkpoint()

    handler = SlowFlush(then=HOLD)
    chosen = {"commit_timeout_secs": 4, "batch_limit": 3, "lag_interval_secs": 0}
    settings = Settings(**source.where, **worker | chosen)
    with (
        connector_with_hanging("stream_info", settings, server) as connector,
        NakadiClient(handler, settings=settings, connector=connector),
    ):
        wait_until(lambda: handler.then is CONTINUE)
        wait_until(lambda: len(handler.seen) == 4 + len(more) and source.lag == 0, timeout=30)
    assert sorted(handler.seen) == [0, 1, 2, 3, *more]
    assert server.others.requests


def test_a_stop_interrupts_a_late_commits_request_for_the_stored_cursors(server, start):
    def outlast(info):
        server.streams.wait_for(2)
        return CONTINUE

    handler = Recorder(outlast)
    handler.on_stream_end = None
    timed_out = line(1, [], note="Commit timeout reached")
    first = stream(line(1), until(lambda: handler.batches), timed_out, end)
    server.streams.answer(first, stream(line(1)))
    server.others.answer(then=hang)
    long = {"commit_timeout_secs": 600, "request_timeout_secs": 600}
    client = start(handler, use_concurrent_worker=True, **long)
    server.others.wait_for(1)
    client.stop()
    assert client.join(20)
    assert (handler.seen, server.committed) == ([1], [])


def test_a_pause_during_a_late_commit_holds_the_next_call_back(
    orders, start, outlast, logs, monkeypatch
):
    source, get_cursors, threads = orders(range(1)), HttpConnector.get_cursors, []

    def slow(info):
        threads.append(threading.current_thread())
        return outlast(info)

    def pausing(connector, subscription_id):
        if threading.current_thread() not in threads or len(logs.saying("stream opened")) != 2:
            return get_cursors(connector, subscription_id)
        client.pause()
        return []  # so that the batch is not committed late, but is due for the handler again

    monkeypatch.setattr(HttpConnector, "get_cursors", pausing)
    client = start(handler := Recorder(slow), commit_timeout_secs=2, **source.where)
    logs.wait_for("client paused")
    wait_until(lambda: len(logs.reasons) == 2)
    assert handler.seen == [0]
    client.resume()
    source.wait_until_committed()
