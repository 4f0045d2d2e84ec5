import sys
import threading
from dataclasses import dataclass

import pytest

from nakadipy import (
    AfterBatchAction,
    EventTypeDefinition,
    Handler,
    HandlerError,
    NakadiClient,
    Publisher,
    business_event,
)
from nakadipy.testing import NakadiFixture
from tests.helpers.handlers import Recorder
from tests.helpers.waiting import wait_until

HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT


@pytest.fixture
def nakadi():
    with NakadiFixture() as broker:
        yield broker


def test_loading_the_plugin_imports_nothing_heavy(command):
    command.write(
        "test_other_project.py",
        """
        import sys

        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("nakadipy")
            assert {name for name in sys.modules if name.startswith("nakadipy")} == {
                "nakadipy", "nakadipy.support", "nakadipy.support.lazy", "nakadipy.support.sandbox",
                "nakadipy.testing", "nakadipy.testing.plugin"
            }
            assert not sys.modules.keys() & {"requests", "pydantic", "msgspec", "structlog"}

        def test_the_broker_starts_without_the_client(nakadi):
            assert not sys.modules.keys() & {"requests", "pydantic", "jsonschema", "structlog"}
        """,
    )
    process = command.run("-m", "pytest", "-q", program=sys.executable)
    assert "2 passed" in process.out


def test_the_developers_own_settings_play_no_part(nakadi, monkeypatch):
    for name, value in {
        "NAKADION_SUBSCRIPTION_ID": "not-a-uuid",
        "NAKADION_ACCESS_TOKEN_PATH": "missing",
        "NAKADION_ON_ERROR": "skip",
        "HTTP_PROXY": "http://127.0.0.1:9",
    }.items():
        monkeypatch.setenv(name, value)
    nakadi.publish("orders", [{"n": 1}])
    with pytest.raises(HandlerError, match="ZeroDivisionError"):
        nakadi.drain(lambda events, info: 1 / 0)


def test_draining_resumes_where_the_last_run_stopped(nakadi):
    nakadi.publish("orders", [{"n": n} for n in range(4)])
    first, second = Recorder(AfterBatchAction.STOP), Recorder()
    assert nakadi.drain(first).committed_events == 1
    nakadi.drain(second, batch_limit=3, commit_timeout_secs=60)
    assert (first.seen, second.batches) == ([0], [[{"n": 1}, {"n": 2}, {"n": 3}]])


def test_a_new_event_type_does_not_bring_old_events_back(nakadi):
    handler = Recorder()
    for number, name in enumerate(["orders", "payments"]):
        nakadi.publish(name, [{"n": number}])
        nakadi.drain(handler)
    assert handler.seen == [0, 1]


def test_it_reads_all_event_types_or_the_named_ones_with_any_client_option(nakadi):
    @dataclass
    class Numbered:
        n: int

    nakadi.publish("orders", [Numbered(1), {"n": "bad"}])
    nakadi.publish("payments", [b'{"n": 2}'])
    seen, letters = [], []
    nakadi.drain(
        lambda events, info: seen.extend(events) or AfterBatchAction.CONTINUE,
        event_class=Numbered,
        use_concurrent_worker=True,
        on_error="dead_letter",
        dead_letter_sink=letters.extend,
    )
    assert (sorted(event.n for event in seen), len(letters)) == ([1, 2], 1)
    nakadi.drain(payments := Recorder(), "payments")
    assert payments.seen == [2]


@pytest.mark.parametrize("hook", ["on_tick", "on_stop"])
def test_a_buffering_handler_gets_to_flush(nakadi, hook):
    def flush(self):
        for info in self.infos:
            info.checkpoint()

    nakadi.publish("orders", [{"n": 1}, {"n": 2}])
    assert (
        nakadi.drain(type("Buffering", (Recorder,), {hook: flush})(then=HOLD)).committed_events == 2
    )


def test_a_handler_that_never_commits_fails_the_test(nakadi):
    nakadi.publish("orders", [{"n": 1}])
    with pytest.raises(HandlerError, match="1 events were never committed"):
        nakadi.drain(Recorder(then=HOLD))


def test_a_handler_that_gets_nowhere_times_out(nakadi):
    nakadi.publish("orders", [{"n": 1}])
    with pytest.raises(TimeoutError, match="still uncommitted"):
        nakadi.drain(Recorder(then=ValueError()), on_error="retry", timeout=1)


def test_a_handler_that_publishes_can_be_tested_too(nakadi):
    connector = nakadi.connector()
    for name in ("orders", "invoices"):
        connector.event_types.create(EventTypeDefinition(name=name, owning_application="shop"))

    class Invoicing(Handler):
        def handle(self, events, info):
            Publisher("invoices", connector).publish({"for": event["n"]} for event in events)
            return AfterBatchAction.CONTINUE

    nakadi.publish("orders", [{"n": 1}])
    nakadi.drain(Invoicing, "orders")
    assert [event["for"] for event in nakadi.events("invoices")] == [1]


def test_a_commit_between_two_looks_does_not_pass_for_a_stuck_handler(nakadi, monkeypatch):
    nakadi.publish("orders", [{"n": n} for n in range(4)])
    subscription, snapshot = nakadi.subscribe("orders"), NakadiClient.metrics
    is_overtaken, is_judged = threading.Event(), threading.Event()

    def outdated_metrics(client):
        metrics = snapshot(client)
        if is_overtaken.is_set():
            is_judged.set()
        elif metrics.held_events == 2:
            is_overtaken.set()
            wait_until(lambda: nakadi.lag(subscription) == 1)
        return metrics

    def commit_late(info):
        assert is_overtaken.wait(10)
        info.checkpoint()
        is_judged.wait(1)
        return AfterBatchAction.CONTINUE

    monkeypatch.setattr(NakadiClient, "metrics", outdated_metrics)
    handler = Recorder(HOLD, HOLD, commit_late)
    assert nakadi.drain(handler, subscription_id=subscription).committed_events == 4


def test_a_tombstone_at_the_end_is_not_waited_for(nakadi):
    connector = nakadi.connector()
    definition = EventTypeDefinition(
        name="stock", owning_application="shop", cleanup_policy="compact"
    )
    publisher = Publisher(connector.event_types.create(definition), connector)
    for number in (1, 2):
        event = business_event({"n": number}, partition_compaction_key=str(number))
        publisher.publish([event])
        publisher.delete([event])
    nakadi.drain(handler := Recorder(), timeout=3)
    assert handler.seen == [1, 2]


def test_an_event_type_that_the_test_creates_anew_is_drained(nakadi):
    connector = nakadi.connector()
    with Publisher("invoices") as publisher:
        publisher.publish([{"n": 1}])
    connector.event_types.delete("invoices")
    definition = EventTypeDefinition(name="invoices", owning_application="shop")
    Publisher(connector.event_types.create(definition), connector).publish([{"n": 2}])
    nakadi.publish("orders", [{"n": 3}])
    nakadi.drain(handler := Recorder())
    assert sorted(handler.seen) == [2, 3]
