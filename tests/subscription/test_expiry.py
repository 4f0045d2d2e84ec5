import pytest

from nakadipy import AfterBatchAction, HttpConnector, NakadiClient, Settings
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, hang, line, problem, reply, stream
from tests.helpers.waiting import wait_until

NOTE = "skipped events due to retention time passed, count: {}"


@pytest.fixture
def worker(both_workers):
    return both_workers


def losses(logs):
    return sorted((each["partition"], each["events"]) for each in logs.saying("events expired"))


def notes(handler):
    return sorted(
        (info.cursor.partition, info.note.removeprefix("Stream started; "))
        for info in handler.infos
        if info.note and "retention" in info.note
    )


def behind(orders, *expired, events=10):
    source = orders(*[range(events)] * len(expired))
    source.start_at_the_beginning()
    for partition, count in enumerate(expired):
        source.expire(count, partition)
    return source


def test_every_partition_has_its_loss_logged_counted_and_noted(orders, start, logs):
    source, handler = behind(orders, 0, 3, 1, 9), Recorder()
    client = start(handler, **source.where)
    source.wait_until_committed()
    assert losses(logs) == [("1", 3), ("2", 1), ("3", 9)]
    assert notes(handler) == [("1", NOTE.format(3)), ("2", NOTE.format(1)), ("3", NOTE.format(9))]
    assert (client.metrics().expired_events, len(handler.seen)) == (13, 27)


def test_events_that_expired_after_their_commit_are_no_loss(orders, start, logs):
    source = orders(range(5), range(5))
    source.skip_to_the_end()
    for partition in (0, 1):
        source.publish([5], partition)
        source.expire(5, partition)
    client = start(Recorder(), **source.where)
    source.wait_until_committed()
    assert (client.metrics().expired_events, logs.problems) == (0, [])


@pytest.mark.slow
def test_a_loss_that_each_new_stream_finds_is_reported_once_and_its_growth_too(orders, start, logs):
    source, handler = behind(orders, 10, 10), Recorder()
    client = start(handler, batch_flush_timeout_secs=1, stream_timeout_secs=2, **source.where)
    wait_until(lambda: len(logs.reasons) == 2)
    assert losses(logs) == [("0", 10), ("1", 10)]
    with source.at_once():
        source.publish([10, 11, 12], 1)
        source.expire(12, 1)
    handler.wait_for(1)
    assert (handler.seen, notes(handler)) == ([12], [("1", NOTE.format(12))])
    assert client.metrics().expired_events == 22


def test_a_batch_that_comes_again_has_its_note_again_but_counts_once(orders, start, logs):
    source = behind(orders, 0, 9)
    again = [AfterBatchAction.RECONNECT]

    def answer(info):
        return again.pop() if again and info.cursor.partition == "1" else AfterBatchAction.CONTINUE

    handler = Recorder(then=answer)
    start(handler, commit_timeout_secs=1, **source.where)
    source.wait_until_committed()
    assert (losses(logs), notes(handler)) == ([("1", 9)], [("1", NOTE.format(9))] * 2)


@pytest.mark.slow
def test_a_partition_that_arrives_by_hand_over_has_its_loss_reported(orders, start, nakadi, logs):
    source, handler = orders([0], []), Recorder()
    with HttpConnector(Settings(batch_flush_timeout_secs=1, **source.where)) as connector:
        with connector.batches(partitions=[("orders", "1")]):
            client = start(handler, batch_flush_timeout_secs=1, **source.where)
            wait_until(lambda: client.metrics().keep_alives >= 2)
            nakadi.faults.stall_streams()
            with source.at_once():
                source.publish([1, 2, 3], 1)
                source.expire(2, 1)
        nakadi.faults.resume_streams()
        handler.wait_for(2)
    assert (handler.seen, notes(handler), losses(logs)) == (
        [0, 3],
        [("1", NOTE.format(2))],
        [("1", 2)],
    )
    assert logs.reasons == []


@pytest.mark.slow
def test_a_partition_that_comes_back_has_its_loss_reported(orders, start, logs):
    source, handler = orders([], [0]), Recorder()
    start(handler, batch_flush_timeout_secs=1, **source.where)
    source.wait_until_committed()
    settings = Settings(batch_flush_timeout_secs=1, commit_timeout_secs=2, **source.where)
    with (
        HttpConnector(settings) as connector,
        connector.batches(partitions=[("orders", "1")]) as other,
    ):
        owners = connector.stream_info().event_types[0].partitions
        assert other.stream_id in [each.stream_id for each in owners]
        with source.at_once():
            source.publish([1, 2, 3], 1)
            source.expire(3, 1)
    handler.wait_for(2)
    assert (handler.seen, losses(logs), logs.reasons) == ([0, 3], [("1", 2)], [])


@pytest.fixture
def overtaken(orders, start, gateway):
    """A client that has had 0 and 1. Then 2 to 5 expired, and its stream jumped over 6 to 8 too."""
    source, handler = orders([0, 1]), Recorder()
    where = source.where | {"nakadi_host": gateway.url}
    client = start(handler, commit_timeout_secs=3, batch_flush_timeout_secs=1, **where)
    source.wait_until_committed()
    with source.at_once():
        source.publish(range(2, 9))
        source.expire(6)
    keep_alives = client.metrics().keep_alives
    wait_until(lambda: client.metrics().keep_alives >= keep_alives + 2)
    return source, handler, client


@pytest.mark.slow
def test_a_stream_that_jumps_over_unexpired_events_is_replaced(overtaken, logs):
    source, handler, client = overtaken
    source.publish([9])
    source.wait_until_committed()
    assert (handler.seen, logs.reasons) == ([0, 1, 6, 7, 8, 9], ["overtaken"])
    assert (losses(logs), client.metrics().expired_events) == ([("0", 4)], 4)


@pytest.mark.slow
@pytest.mark.parametrize("answer", [problem(403), hang], ids=["refused", "no answer"])
def test_a_jump_that_cannot_be_checked_loses_nothing(overtaken, gateway, logs, answer):
    source, handler, _ = overtaken
    gateway.answers["/partitions"] = answer
    source.publish([9])
    source.wait_until_committed()
    assert (handler.seen, logs.reasons) == ([0, 1, 6, 7, 8, 9], ["overtaken"])


@pytest.mark.slow
def test_a_keep_alive_that_passes_the_expired_events_does_not_hide_a_jump(overtaken, gateway, logs):
    """Nakadi's keep-alives move on to the oldest event when their stream's partitions change."""
    source, handler, client = overtaken
    gateway.edit = lambda text, exchange: text.replace(b'000000000001"', b'000000000005"')
    logs.wait_for("events expired")
    source.publish([9])
    source.wait_until_committed()
    assert (handler.seen, client.metrics().expired_events) == ([0, 1, 6, 7, 8, 9], 4)


@pytest.mark.slow
@pytest.mark.parametrize(("worked", "reasons"), [(True, ["overtaken"]), (False, [])])
def test_gaps_that_cannot_be_checked_cost_one_stream_at_most(
    orders, start, gateway, logs, worked, reasons
):
    source, handler = orders([0]), Recorder()
    gateway.answers["/partitions"] = gateway.forward if worked else problem(403)
    gateway.edit = lambda text, exchange: None if b'"n":-1' in text.replace(b" ", b"") else text
    where = source.where | {"nakadi_host": gateway.url}
    start(handler, commit_timeout_secs=3, batch_flush_timeout_secs=1, **where)
    source.wait_until_committed()
    gateway.answers["/partitions"] = problem(403)
    source.publish([-1, 1, -1, 2, -1, 3])
    source.wait_until_committed()
    assert (handler.seen, logs.reasons) == ([0, 1, 2, 3], reasons)


@pytest.mark.slow
def test_what_the_last_owner_committed_after_a_survey_is_no_loss(orders, start, gateway, logs):
    source, handler = behind(orders, 3, 6), Recorder()
    stale = []

    def cursors(exchange):
        """The survey finds partition 1 at its beginning, and it has moved on by its first line."""
        if exchange.asked.method != "GET" or not stale:
            stale.append(True)
            return gateway.forward(exchange)
        moved = {"event_type": "orders", "partition": "1", "offset": f"001-0001-{1:018d}"}
        return reply(200, {"items": [moved | {"cursor_token": "t"}]})(exchange)

    gateway.answers["/cursors"] = cursors
    start(handler, **source.where | {"nakadi_host": gateway.url})
    source.wait_until_committed()
    assert losses(logs) == [("0", 3), ("1", 4)]


@pytest.mark.slow
def test_a_loss_that_a_commit_hides_from_a_slow_survey_draws_a_warning(
    orders, start, gateway, logs
):
    source = orders(range(10), range(10), range(10))
    source.skip_to_the_end()
    for partition, expired in enumerate((0, 4, 13)):  # only the last has lost any
        source.publish(range(10, 20), partition)
        source.expire(expired, partition)

    def cursors(exchange):
        if exchange.asked.method == "GET":
            source.wait_until_committed()
        return gateway.forward(exchange)

    gateway.answers["/cursors"] = cursors
    start(Recorder(), batch_flush_timeout_secs=1, **source.where | {"nakadi_host": gateway.url})
    warning = logs.wait_for("may have expired")
    assert (warning["partition"], logs.problems) == ("2", [warning])


@pytest.mark.slow
def test_a_hidden_loss_before_a_keep_alive_draws_a_warning(orders, start, gateway, logs):
    source = orders(range(10), range(10))
    source.skip_to_the_end()
    source.publish([10], 0)
    source.publish(range(10, 20), 1)
    source.expire(20, 1)
    is_published = False

    def cursors(exchange):
        nonlocal is_published
        if exchange.asked.method == "GET" and not is_published:
            wait_until(lambda: client.metrics().keep_alives >= 2)
            source.publish([20], 1)
            is_published = True
            source.wait_until_committed()
        return gateway.forward(exchange)

    gateway.answers["/cursors"] = cursors
    where = source.where | {"nakadi_host": gateway.url}
    client = start(Recorder(), batch_flush_timeout_secs=1, **where)
    warning = logs.wait_for("may have expired")
    assert (warning["partition"], logs.problems) == ("1", [warning])


def test_many_partitions_share_one_survey(orders, start, gateway):
    source = orders(*[[n] for n in range(8)])
    start(Recorder(), batch_flush_timeout_secs=1, **source.where | {"nakadi_host": gateway.url})
    source.wait_until_committed()
    assert 1 <= gateway.count("/partitions") <= 2


@pytest.mark.parametrize("answer", [problem(403), pytest.param(hang, marks=pytest.mark.slow)])
def test_a_survey_that_fails_holds_up_no_partition(orders, start, gateway, logs, answer):
    gateway.answers["/partitions"] = answer
    source = orders(*[[n] for n in range(8)])
    start(Recorder(), batch_flush_timeout_secs=1, **source.where | {"nakadi_host": gateway.url})
    source.wait_until_committed(timeout=6)  # a second for each partition would take longer
    assert logs.problems == []


@pytest.mark.parametrize("more", [0, 2], ids=["the same", "grown"])
def test_a_loss_that_a_keep_alive_and_then_a_batch_tell_of_is_counted_once(server, start, more):
    first, second = (f"Stream started; {NOTE.format(count)}" for count in (12, 12 + more))
    closing = line(19, [], note="Stream timeout reached")
    server.streams.answer(
        stream(line(19, [], note=first), closing), stream(line(20 + more, note=second))
    )
    client = start(Recorder(AfterBatchAction.STOP))
    assert (client.join(20), client.metrics().expired_events) == (True, 12 + more)


def test_a_connector_of_ones_own_has_nakadis_note_counted_once_and_is_asked_nothing(
    server, logs, worker
):
    class Own:
        def __init__(self, inner):
            self.read, self.checkpoint = inner.read, inner.checkpoint
            self.stream_info = inner.stream_info

    noted = line(19, [], note=f"Stream started; {NOTE.format(12)}")
    closing = line(19, [], note="Stream timeout reached")
    server.streams.answer(stream(noted, closing), stream(noted, line(20)))
    settings = Settings(nakadi_host=server.url, subscription_id=SUBSCRIPTION, **worker)
    handler = Recorder(AfterBatchAction.STOP)
    with HttpConnector(settings) as inner:
        client = NakadiClient(handler, settings=settings, connector=Own(inner))
        client.run()
    assert (losses(logs), notes(handler)) == ([("0", 12)], [("0", NOTE.format(12))])
    assert (client.metrics().expired_events, server.others.requests) == (12, [])
