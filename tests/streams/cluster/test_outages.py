"""Instances in processes of their own, with a broker that is theirs to lose."""

import time

import pytest

from dev.kafka_broker import Broker
from dev.soak.streams.fleet import Fleet
from dev.soak.streams.run import Outcome, judge
from dev.soak.streams.topics import Topics

pytestmark = [pytest.mark.soak, pytest.mark.timeout(240)]

USUAL_TIMEOUTS = {
    "kafka_consumer_session_timeout_ms": 20_000,
    "kafka_producer_transaction_timeout_ms": 30_000,
}


@pytest.fixture
def broker(needs_java):
    with Broker(light=True) as broker:
        yield broker


@pytest.fixture
def topics(broker):
    topics = Topics(broker.address)
    yield topics
    topics.stop_feeding()


def test_without_a_broker_instances_say_so_and_sigterm_still_ends_them(broker, topics, tmp_path):
    with Fleet(tmp_path, broker.address, **USUAL_TIMEOUTS) as fleet:
        instances = [fleet.start() for _ in range(3)]
        topics.start_feeding(400)
        fleet.await_progress()
        broker.kill()
        early, *late = instances
        fleet.running.remove(early)
        assert seconds_to_end(early) < 15

        def says_so(instance):
            report, log = instance.report(), instance.log.read_text()
            is_logged = "waiting for Kafka" in log or "Kafka does not answer" in log
            is_shown = broker.address in (report["detail"] or "") and not report["consuming"]
            return is_logged and is_shown and report["live"]

        fleet.until(lambda: all(map(says_so, late)), "no word of the outage")
        assert seconds_to_end(*late) < 15


def test_an_instance_takes_tasks_over_after_the_broker_has_restarted(broker, topics, tmp_path):
    """The restart gives each partition a new leader epoch, which the instance has not seen."""
    with Fleet(tmp_path, broker.address) as fleet:
        leaving, _ = fleet.start(), fleet.start()
        fleet.await_settled()
        broker.kill()
        broker.start()
        fleet.kill(leaving)
        topics.start_feeding(200)
        fleet.await_progress()


def test_after_a_sigkill_only_the_tail_of_the_changelogs_is_replayed(broker, topics, tmp_path):
    with Fleet(tmp_path, broker.address) as fleet:
        first = fleet.start()
        topics.send(10_000)
        fleet.until(topics.is_input_committed, "no commit")
        topics.start_feeding(200)
        fleet.until(lambda: first.report()["processed"] > 31_000, "no progress")
        fleet.await_progress()
        fleet.kill(first)
        second = fleet.start(first.state_dir)
        fleet.await_progress()
        topics.stop_feeding()
        judge(fleet, topics, outcome := Outcome())
    assert outcome.verdict.violations() == []
    assert second.report()["restored"] < 2_000  # the join's changelogs alone hold over 20,000


def seconds_to_end(*instances):
    began = time.monotonic()
    for instance in instances:
        instance.process.terminate()
    for instance in instances:
        if instance.process.wait(40) != 0:
            assert "the last commit was given up" in instance.last_words()
    return time.monotonic() - began
