import math
import os
import re
import shutil
import subprocess
import threading
import time

import pytest
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

from nakadipy import AfterBatchAction, Lag, SettingsError, State
from tests.helpers.command import ROOT
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, cut, hang, line, problem, reply, stream
from tests.helpers.waiting import wait_until

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT
ALERTS = ROOT / "deploy" / "alerts.yml"


@pytest.fixture
def promtool():
    if not (program := shutil.which("promtool")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("promtool is not on the PATH")

    def run(*arguments, text=None):
        done = subprocess.run([program, *arguments], input=text, text=True, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_the_snapshot_and_the_scrape_count_what_happened(server, start, port, both_workers):
    lines = [line(0, []), line(2, [{"n": 1}, {"n": 2}]), line(3)]
    server.streams.answer(stream(*lines, server.commits.reach(3), cut))
    server.commits.answer(problem(503))
    handler = Recorder(lambda info: time.sleep(0.03) or CONTINUE, ValueError())
    policy = {"on_error": "skip", "handler_max_attempts": 1, "commit_strategy": "each_batch"}
    client = start(handler, **policy, **port.settings, **both_workers)
    server.streams.wait_for(2)
    wait_until(lambda: client.metrics().committed_events == 3)
    expected = {
        "events_total": 3,
        "batches_total": 2,
        "received_bytes_total": sum(len(text) - 1 for text in lines),
        "keep_alives_total": 1,
        "committed_events_total": 3,
        "skipped_events_total": 1,
        "dead_lettered_events_total": 0,
        "uncommitted_events": 0,
        "queued_batches": 0,
        "handler_duration_seconds_count": 2,
        "commit_duration_seconds_count": 3,
    }
    assert {name: port.samples(name)["0"] for name in expected} == expected
    assert port.samples("commits_total", by="outcome") == {
        "committed": 2,
        "outdated": 0,
        "failed": 1,
    }
    assert port.samples("disconnects_total", by="reason")["connection_lost"] == 1
    timings = client.metrics().handler_time
    assert (timings.buckets[0.025] <= 1, timings.buckets[math.inf]) == (True, 2)
    assert timings.total_secs == port.samples("handler_duration_seconds_sum")["0"] >= 0.03


def test_the_age_is_that_of_the_oldest_uncommitted_event(server, start):
    second = threading.Event()
    server.streams.answer(stream(line(1), lambda _: second.wait(20), line(2)))
    handler = Recorder(then=HOLD)
    client = start(handler)
    wait_until(lambda: client.metrics().uncommitted_age_secs > 0.3)
    sent_at = time.monotonic()
    second.set()
    handler.wait_for(2)
    assert client.metrics().uncommitted_age_secs > 0.3
    handler.infos[0].checkpoint()
    assert 0 < client.metrics().uncommitted_age_secs <= time.monotonic() - sent_at
    handler.infos[1].checkpoint()
    assert client.metrics().uncommitted_age_secs == 0


def test_lag_covers_a_clients_own_partitions_and_forgets_those_that_leave(orders, start, port):
    source = orders([], [])
    settings = source.where | port.settings | {"lag_interval_secs": 0.1}
    first = start(Recorder(then=HOLD), name="first", **settings)
    wait_until(lambda: port.samples("lag_events", by="partition") == {"0": 0, "1": 0})
    second = start(Recorder(then=HOLD), name="second", **settings)
    wait_until(lambda: len(first.metrics().lag) == len(second.metrics().lag) == 1)
    (key,) = second.metrics().lag
    source.publish(range(3), key[1])
    wait_until(lambda: port.samples("lag_events") == {"first": 0, "second": 3})
    wait_until(lambda: port.samples("lag_seconds")["second"] >= 1)
    assert list(first.metrics().lag.values()) == [Lag(0, 0)]


@pytest.mark.slow
def test_lag_is_still_reported_after_a_stuck_client_has_lost_its_stream(orders, start, port):
    source = orders([1])
    release = threading.Event()
    handler = Recorder(lambda info: release.wait(20) and CONTINUE)
    start(handler, commit_timeout_secs=2, lag_interval_secs=0.1, **source.where, **port.settings)
    wait_until(lambda: port.samples("lag_seconds").get("0", 0) >= 3)
    release.set()
    source.wait_until_committed()


def test_a_broken_collector_of_the_applications_spares_ours(start, port, logs):
    broken = type("Broken", (), {"describe": lambda _: [], "collect": lambda _: 1 / 0})()
    REGISTRY.register(broken)
    try:
        start(Recorder(), **port.settings)
        assert port.samples("events_total") == {"0": 0}
    finally:
        REGISTRY.unregister(broken)
    assert logs.saying("a collector in the default registry failed")


@pytest.mark.parametrize("answer", [problem(403), reply(200, b"<html>"), hang])
def test_a_failing_stats_call_disturbs_nothing(server, start, answer):
    server.others.answer(then=answer)
    server.streams.answer(stream(line(1), server.others.reach(1), line(2)))
    client = start(Recorder(), lag_interval_secs=0.05, request_timeout_secs=200)
    wait_until(lambda: client.metrics().committed_events == 2)
    assert (client.metrics().lag, client.health().consuming) == ({}, True)
    client.stop()
    assert client.join(20)


def test_an_unknown_lag_is_left_out_and_an_old_one_is_dropped(server, start, port):
    partition = {"partition": "0", "stream_id": "stream-1", "unconsumed_events": 7}
    stats = {"items": [{"event_type": "orders", "partitions": [partition]}]}
    server.others.answer(then=reply(200, stats))
    start(Recorder(), lag_interval_secs=0.2, **port.settings)
    wait_until(lambda: port.samples("lag_events") == {"0": 7})
    assert port.samples("lag_seconds") == {}
    server.others.answer(then=problem(403))
    wait_until(lambda: port.samples("lag_events") == {})


def test_nakadi_is_not_asked_for_a_lag_that_nobody_reads(server, start):
    server.streams.answer(stream(line(1)))
    handler = Recorder(lambda info: time.sleep(0.2) or CONTINUE)
    start(handler, lag_interval_secs=0.01)
    server.wait_for_commit(1)
    assert server.others.requests == []


def test_several_clients_share_an_applications_registry(server, start):
    server.streams.answer(stream(line(1)), stream(line(1), line(2)))
    registry = CollectorRegistry()
    clients = [start(Recorder(), registry=registry) for _ in range(2)]

    def events():
        labels = ({"client": name, "subscription": SUBSCRIPTION} for name in "01")
        return [registry.get_sample_value("nakadipy_events_total", each) for each in labels]

    wait_until(lambda: sorted(events()) == [1, 2])
    assert generate_latest(registry).count(b"# TYPE nakadipy_events_total") == 1
    with pytest.raises(SettingsError, match="two clients are named '1'"):
        start(Recorder(), registry=registry, name="1")
    for client, gone in zip(clients, (1, 2), strict=True):
        client.stop()
        client.join(20)
        assert events().count(None) == gone
    assert generate_latest(registry) == b""


@pytest.fixture
def scrape(orders, start, port):
    source = orders(range(3))
    start(Recorder(), lag_interval_secs=0.1, **source.where, **port.settings)
    wait_until(lambda: port.samples("lag_seconds"))
    return port.get("/metrics").text


def test_promtool_accepts_the_metrics(promtool, scrape):
    assert "process_resident_memory_bytes" in scrape or not os.path.exists("/proc")  # noqa: PTH110
    promtool("check", "metrics", text=scrape)


def test_promtool_accepts_the_alerts_and_they_fire_when_they_should(promtool):
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", ROOT / "tests" / "monitoring" / "alerts_test.yml")


def test_the_manual_and_the_alerts_name_exactly_what_there_is(scrape):
    served = set(re.findall(r"^# TYPE (nakadipy_\w+)", scrape, re.MULTILINE))
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"`(nakadipy_(?!streams_)\w+)`", manual)) == served
    # Other tests hold the manuals of applications and bridges to what those serve.
    manuals = manual + (ROOT / "docs" / "bridge.md").read_text()
    documented = set(re.findall(r"`(nakadipy_\w+)`", manuals))
    assert set(re.findall(r"nakadipy_\w+", ALERTS.read_text())) <= documented
    assert [state for state in State if f"`{state}`" not in manual] == []


def test_what_the_manual_says_to_alert_on_has_an_alert_and_each_alert_is_in_the_runbook():
    rules, docs = ALERTS.read_text(), ROOT / "docs"
    manuals = (docs / "monitoring.md").read_text() + (docs / "bridge.md").read_text()
    urgent = re.findall(r"^\| `(\w+)`.*Alert ", manuals, re.MULTILINE)
    assert urgent
    assert [name for name in urgent if name not in rules] == []
    runbook = (docs / "runbook.md").read_text()
    assert [name for name in re.findall(r"alert: (\w+)", rules) if f"`{name}`" not in runbook] == []
