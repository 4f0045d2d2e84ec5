import json
import time
from collections import Counter
from contextlib import closing

import pytest

from nakadipy import DeadLetter, NoEventTypeError, SettingsError, State
from nakadipy.bridge import EventRefusedError, ReverseBridge
from nakadipy.kafka.admin import Admin
from nakadipy.streams import TopicError
from tests.helpers.lagging import LaggingCoordinator, all_but_every, lag_behind
from tests.helpers.waiting import failure_of, wait_until

SCHEMA = {"properties": {"n": {"type": "integer"}}}


@pytest.fixture
def site(site):
    site.kafka.topic("orders")
    return site.create(schema=SCHEMA)


def start(site, **options):
    return site.start(ReverseBridge, topics={site.name: site.name}, **options)


def events(site, count):
    return wait_until(lambda: (found := site.nakadi.events(site.name))[count - 1 :] and found, 60)


def test_only_committed_records_are_published_and_a_restart_goes_on_after_them(site):
    producer = site.kafka.producer(transactional_id=site.name)
    producer.init_transactions(30)
    for n, ending in enumerate(("abort", "commit")):
        producer.begin_transaction()
        producer.produce(site.name, json.dumps({"n": n}), timestamp=1_357_035_300_000)
        producer.produce(site.name, None, "a tombstone")
        producer.flush(30)
        getattr(producer, f"{ending}_transaction")(30)
    with_first = start(site)
    wait_until(lambda: with_first.metrics().lag == {(site.name, 0): 0}, 60)
    with_first.stop()
    assert with_first.join(30)
    assert (with_first.metrics().published_events, with_first.metrics().tombstones) == (1, 1)
    site.kafka.send(site.name, [("k", {"n": 2})])
    start(site)
    first, second = events(site, 2)
    assert (first["n"], first["metadata"]["occurred_at"][:19]) == (1, "2013-01-01T10:15:00")
    assert second["n"] == 2


def test_an_offset_beyond_a_log_that_has_shrunk_is_taken_back(site):
    """Left as it is, it would skip records once the log has grown past it."""
    kafka, group = site.kafka, f"{site.name}-group"
    kafka.commit(group, site.name, 100)
    start(site, group=group)
    wait_until(lambda: kafka.committed(group, site.name) == 0, 60)
    kafka.send(site.name, [("k", {"n": n}) for n in range(3)])
    assert [event["n"] for event in events(site, 3)] == [0, 1, 2]


def test_a_record_has_one_eid_however_often_it_is_published(site):
    site.kafka.send(site.name, [("k", {"n": n}) for n in range(4)])
    site.nakadi.faults.fail_publishes(503, stored=True)
    start(site, group=f"{site.name}-1")
    start(site, group=f"{site.name}-2")
    copies = Counter((event["n"], event["metadata"]["eid"]) for event in events(site, 9))
    assert (len(copies), len({eid for _, eid in copies})) == (4, 4)


def test_while_nakadi_is_down_it_says_so_and_a_stop_loses_nothing(site):
    site.kafka.send(site.name, [("k", {"n": 1})])
    site.nakadi.faults.fail_publishes(503, times=None)
    bridge = start(site)
    wait_until(lambda: bridge.health().state is State.RETRYING, 60)
    bridge.stop()
    assert bridge.join(20)
    site.nakadi.faults.clear()
    start(site)
    assert events(site, 1)[0]["n"] == 1


def test_rejected_records_follow_on_error(site, tmp_path):
    site.kafka.send(site.name, [("k", value) for value in ({"n": 0}, {"n": "x"}, [1], {"n": 3})])
    assert "offset 1" in str(failure_of(start(site), EventRefusedError))
    bridge = start(site, on_error="dead_letter", dead_letter_path=(path := tmp_path / "dead"))
    wait_until(lambda: bridge.metrics().lag == {(site.name, 0): 0}, 60)
    letters = [DeadLetter.from_json(line) for line in path.read_bytes().splitlines()]
    assert [(it.index, it.raw) for it in letters] == [(1, b'{"n": "x"}'), (2, b"[1]")]
    assert {event["n"] for event in site.nakadi.events(site.name)} == {0, 3}


@pytest.mark.parametrize(
    "options", [{"on_error": "retry"}, {"on_error": "skip", "max_failures_in_a_row": 1}]
)
def test_a_record_that_may_not_be_set_aside_holds_up_the_rest(site, options):
    site.kafka.send(site.name, [("k", {"n": n}) for n in ("x", "y", 2)])
    bridge = start(site, **options)
    wait_until(lambda: "rejects the record" in (bridge.health().detail or ""), 60)
    assert site.nakadi.events(site.name) == []


def test_a_read_that_takes_longer_than_the_group_waits_is_followed_by_smaller_ones(site):
    class Slow:
        def on_consume(self, message):
            time.sleep(0.04)  # the work, not a wait

    site.kafka.send(site.name, [("k", {"n": n}) for n in range(70)])
    brief = {"session.timeout.ms": 1500, "max.poll.interval.ms": 1500}
    bridge = start(site, interceptors=[Slow], kafka_consumer=brief)
    wait_until(lambda: bridge.metrics().lag == {(site.name, 0): 0}, 60)
    assert {event["n"] for event in site.nakadi.events(site.name)} == set(range(70))


def test_a_stop_lets_the_records_that_were_read_be_published_and_committed(site):
    class Stopping:
        def on_consume(self, message):
            site.services[0].stop()

    site.kafka.send(site.name, [("k", {"n": n}) for n in range(3)])
    bridge = start(site, interceptors=[Stopping])
    assert bridge.join(60)
    assert site.kafka.committed(bridge.group, site.name) == len(site.nakadi.events(site.name)) > 0


def test_what_is_missing_is_named(site):
    topic = failure_of(site.start(ReverseBridge, topics={site.name: "no-such"}), TopicError)
    kind = failure_of(site.start(ReverseBridge, topics={"no-such": site.name}), NoEventTypeError)
    assert ("no-such" in str(topic), "no-such" in str(kind)) == (True, True)
    with pytest.raises(SettingsError, match="--topic EVENT_TYPE=TOPIC"):
        site.start(ReverseBridge)


def test_half_of_a_surrogate_pair_does_not_cost_a_record_its_lasting_eid(site):
    producer = site.kafka.producer()
    producer.produce(site.name, rb'{"n":1,"text":"cut \ud83d"}')
    assert producer.flush(30) == 0
    start(site, group=f"{site.name}-1")
    start(site, group=f"{site.name}-2")
    assert len({event["metadata"]["eid"] for event in events(site, 2)}) == 1


def test_a_topic_that_a_lagging_broker_denies_is_neither_missing_nor_deleted(site, monkeypatch):
    monkeypatch.setattr("nakadipy.bridge.to_nakadi.loop._HOUSEKEEPING_SECS", 0)
    lag_behind(monkeypatch, all_but_every(16))
    bridge = start(site)
    for count in (1, 2):  # it looks at its topics in between
        site.kafka.send(site.name, [("k", {"n": count})])
        wait_until(lambda n=count: bridge.join(0) or bridge.metrics().published_events == n, 60)
    assert [event["n"] for event in events(site, 2)] == [1, 2]


def test_a_topic_that_the_group_leaves_out_is_read_after_all(site, monkeypatch, logs):
    monkeypatch.setattr("nakadipy.bridge.to_nakadi.loop._HOUSEKEEPING_SECS", 0.5)
    site.kafka.send(site.name, [("k", {"n": 1})])
    with closing(LaggingCoordinator(site.kafka.address, site.name)) as relay:
        bridge = start(site, kafka_bootstrap_servers=relay.address)
        assert [event["n"] for event in events(site, 1)] == [1]
        bridge.stop()
        assert bridge.join(30)
    assert logs.saying("left partitions unassigned")[0]["topics"] == [site.name]


def test_an_idle_bridge_does_not_log_in_anew_for_each_look_at_its_topics(site, monkeypatch):
    askers, topics = [], Admin.topics
    monkeypatch.setattr("nakadipy.bridge.to_nakadi.loop._HOUSEKEEPING_SECS", 0)
    monkeypatch.setattr(Admin, "topics", lambda *given: askers.append(given[0]) or topics(*given))
    start(site)
    wait_until(lambda: len(askers) > 3 and askers[-1] is askers[-3])
