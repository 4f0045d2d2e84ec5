import sys
from dataclasses import dataclass

import pytest

from nakadipy import AfterBatchAction, EventTypeDefinition, Handler, HandlerError, Publisher
from nakadipy.testing import NakadiFixture
from tests.helpers.handlers import Recorder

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
