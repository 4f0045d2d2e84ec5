"""The claim, and what follows from it. Kills and suspensions are in the soak."""

import json

import pytest

from dev.soak.bridge.run import Plan, soak
from nakadipy import NakadiError
from nakadipy.bridge import BridgeSettings
from nakadipy.bridge.to_kafka.protocol import transactional_id
from nakadipy.bridge.to_kafka.replay import replay
from nakadipy.kafka.errors import TopicError, TransactionLostError
from nakadipy.kafka.writer import Writer
from tests.helpers.hanging import connector_with_hanging
from tests.helpers.waiting import failure_of, wait_until


def leave_nakadi_behind(site, logs, count):
    """As a crash between the two commits does."""
    site.nakadi.faults.fail_commits(422, times=None)
    bridge = site.start(commit_interval_ms=1000)
    wait_until(lambda: bridge.join(0) or bridge.metrics().records == count, 60)
    logs.wait_for("stream ended")
    bridge.stop()
    assert bridge.join(30)
    site.nakadi.faults.clear()
    assert site.nakadi.lag(site.subscription_id) == count


def test_one_reconnect_catches_up_all_partitions_whatever_the_batch_limit(site, logs):
    site.create(partitions=4)
    for partition in range(4):
        site.number(*range(10 * partition, 10 * partition + 3), partition=str(partition))
    leave_nakadi_behind(site, logs, 12)
    site.number(4, 5, 6, partition="0")
    metrics = site.copy(batch_limit=5, max_uncommitted_events=5)
    assert sorted(site.numbers()) == [0, 1, 2, 4, 5, 6, 10, 11, 12, 20, 21, 22, 30, 31, 32]
    assert (metrics.catch_ups, metrics.undone_resets, metrics.records) == (1, 0, 3)


def test_statistics_that_do_not_answer_hold_no_catch_up_back(site, logs, server):
    site.create().number(0, 1, 2)
    leave_nakadi_behind(site, logs, 3)
    site.number(3)
    settings = BridgeSettings(**site.values())
    with connector_with_hanging("stream_info", settings, server) as connector:
        metrics = site.copy(connector=connector, lag_interval_secs=0)
    assert (site.numbers(), metrics.catch_ups) == ([0, 1, 2, 3], 1)
    assert server.others.requests


def test_a_claim_whose_answer_is_lost_is_not_repeated_on_that_stream(site, logs):
    site.create().number(0, 1, 2)
    leave_nakadi_behind(site, logs, 3)
    site.number(3)
    site.nakadi.faults.fail_commits(503, stored=True)
    site.copy(batch_limit=10)
    assert site.numbers() == [0, 1, 2, 3]


def test_a_transaction_spans_many_batches(site):
    site.create().number(*range(2000))
    metrics = site.copy()
    assert (metrics.batches, metrics.records) == (2000, 2000)
    assert metrics.transactions < 100


def test_a_fenced_writer_goes_on_without_a_new_stream(site):
    site.create().number(0)
    site.await_drained(bridge := site.start())
    name = transactional_id(site.subscription_id, (site.name, "0"))
    site.kafka.producer(transactional_id=name).init_transactions(30)
    site.number(1, 2)
    site.await_drained(bridge)
    assert site.numbers() == [0, 1, 2]
    assert (bridge.metrics().lost_transactions, bridge.metrics().disconnects) == (1, {})


@pytest.mark.parametrize("had_succeeded", [True, False])
def test_a_commit_of_unknown_fate_is_looked_up(site, monkeypatch, had_succeeded):
    commit, doubts = Writer.commit, [TransactionLostError("no answer")]

    def doubtful(writer):
        if had_succeeded or not doubts:
            commit(writer)
        if doubts:
            raise doubts.pop()

    monkeypatch.setattr(Writer, "commit", doubtful)
    site.create().number(0, 1, 2)
    assert (site.copy().lost_transactions, site.numbers()) == (1, [0, 1, 2])


def test_partitions_that_leave_and_come_back_within_one_stream(site):
    site.create(partitions=2)
    first = site.start()

    def publish(start):
        for partition in (0, 1):
            site.number(start + partition, partition=str(partition))
        site.await_drained(first)

    def owners():
        (info,) = site.nakadi.connector().stream_info(site.subscription_id).event_types
        return {part.stream_id for part in info.partitions}

    publish(0)
    second = site.start()
    wait_until(lambda: len(owners()) == 2)
    publish(2)
    second.stop()
    assert second.join(30)
    publish(4)
    assert sorted(site.numbers()) == list(range(6))
    assert (first.metrics().records, first.metrics().disconnects) == (5, {})


def test_streams_that_end_routinely_need_no_catch_up(site):
    site.create().number(*range(30))
    metrics = site.copy(stream_limit=10)
    assert (site.numbers(), metrics.catch_ups) == (list(range(30)), 0)
    assert metrics.disconnects["stream_limit"] >= 2


def test_a_plain_reset_is_undone_and_reported_as_an_error(site, logs):
    site.create().number(0, 1, 2)
    site.copy()
    site.nakadi.reset_cursors(site.subscription_id, "begin")
    assert (site.copy().undone_resets, site.numbers()) == (1, [0, 1, 2])
    line = logs.wait_for("reset was undone")
    assert (line["log_level"], "nakadipy bridge replay" in line["advice"]) == ("error", True)


@pytest.mark.parametrize("keeps_running", [True, False])
def test_a_replay_is_one_command(site, command, logs, keeps_running):
    site.create(partitions=2).number(0, 1, 2, partition="0")
    site.await_drained(bridge := site.start())
    if not keeps_running:
        bridge.stop()
        assert bridge.join(30)
    arguments = "bridge", "replay", "--to", "begin"
    assert "replays 3 events" in command.run(*arguments, "--dry-run", **site.values()).out
    assert site.nakadi.lag(site.subscription_id) == 0
    assert command.run(*arguments, "--yes", **site.values()).code == 0
    site.number(3, partition="0")
    site.await_drained(bridge if keeps_running else site.start())
    assert site.numbers() == [0, 1, 2, 0, 1, 2, 3]
    assert logs.saying("undone") == []


def store(site, **record):
    site.kafka.send(site.cursor_topic, [(f"{site.name}:0", record)])


def test_a_replay_that_was_cut_short_holds_the_bridge_and_says_so(site):
    site.create().number(0)
    site.copy()
    store(site, format=1, replaying=True)
    site.number(1)
    bridge = site.start()
    wait_until(lambda: "run it again" in (bridge.health().detail or ""))
    assert site.numbers() == [0]


def test_cursor_format_1_is_written_and_read(site):
    site.create().number(0, 1)
    site.copy(batch_limit=2)
    key, record = site.kafka.read(site.cursor_topic)[0]
    assert (key, record["format"], record["cursor"]["offset"][-2:]) == (f"{site.name}:0", 1, "01")
    site.number(2, 3)
    cursor = {"event_type": site.name, "partition": "0", "cursor_token": "t"}
    text = '{"format":1,"cursor":%s,"confirmed":null,"stream_id":"s","replaying":false}'
    store(site, **json.loads(text % json.dumps(cursor | {"offset": f"001-0001-{2:018}"})))
    site.copy()
    assert site.numbers() == [0, 1, 3]


def test_a_stored_cursor_of_a_later_format_is_refused(site):
    site.create().number(0)
    site.copy()
    store(site, format=2)
    site.number(1)
    assert "upgrade" in str(failure_of(site.start(), NakadiError))


def test_a_cursor_topic_that_would_expire_is_refused(site):
    site.create().number(0)
    site.copy()
    site.kafka.change(site.cursor_topic, "cleanup.policy", "delete")
    assert "cleanup.policy=compact" in str(failure_of(site.start(), TopicError))


@pytest.mark.timeout(300)
@pytest.mark.soak
def test_the_flights_survive_kills_a_suspension_and_trades(broker_address, tmp_path):
    plan = Plan(kills=("committed", "claimed", "cursor_sent"), suspensions=("read",), trades=2)
    assert soak(plan, broker_address, tmp_path) == []


@pytest.mark.timeout(300)
@pytest.mark.soak
def test_at_least_once_loses_nothing_and_the_soak_sees_its_duplicates(broker_address, tmp_path):
    plan = Plan(kills=("committed",), suspensions=(), trades=1, guarantee="at_least_once")
    violations = " ".join(soak(plan, broker_address, tmp_path))
    assert ("came twice" in violations, "lost" in violations) == (True, False)


@pytest.mark.parametrize(("status", "is_held"), [(403, False), (None, True)])
def test_a_replay_that_fails_frees_the_bridges_only_if_nakadi_has_refused_it(site, status, is_held):
    def fail(*_):
        raise NakadiError("no", status=status)

    site.create().number(0)
    site.copy()
    (connector := site.nakadi.connector()).cursors.reset = fail
    settings, offsets = BridgeSettings(**site.values()), {(site.name, "0"): "BEGIN"}
    with pytest.raises(NakadiError, match="no"):
        replay(settings, connector, site.subscription_id, offsets)
    _, last = site.kafka.read(site.cursor_topic)[-1]
    assert (last["replaying"], last["cursor"]["offset"][-2:]) == (is_held, "00")
