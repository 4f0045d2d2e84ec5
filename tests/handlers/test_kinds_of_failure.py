"""`Retry`, `Reject` and the backoff, for batch handlers and event handlers alike."""

import time
from datetime import timedelta
from itertools import pairwise

import pytest

from nakadipy import (
    AfterBatchAction,
    BatchInfo,
    EventInfo,
    HandlerError,
    Reject,
    Retry,
    Router,
    State,
)
from tests.helpers.keyed import raising
from tests.helpers.waiting import failure_of, wait_until


@pytest.fixture
def worker(both_workers):
    return both_workers | {"handler_backoff_secs": 0.01, "handler_max_backoff_secs": 0.05}


class Service:
    """Calls `act` with each number, from a handler of either kind."""

    def __init__(self, takes_batches):
        self.calls, self.times, self.done = [], [], set()
        self.takes_batches = takes_batches

    def handler(self, act):
        def one(event, info: EventInfo):
            self.calls.append(event["n"])
            self.times.append(time.monotonic())
            act(event["n"], info)
            self.done.add(event["n"])

        def batch(events, info: BatchInfo):
            for event in events:
                one(event, info)
            return AfterBatchAction.CONTINUE

        return batch if self.takes_batches else one


@pytest.fixture(params=["batches", "events"])
def service(request):
    return Service(request.param == "batches")


@pytest.mark.parametrize("on_error", ["stop", "skip"])
def test_an_outage_is_waited_out(orders, start, service, logs, on_error):
    is_down, backlog = True, orders(range(100), range(100, 200))
    handler = service.handler(raising(Retry("the warehouse is down"), lambda n: is_down))
    client = start(handler, **backlog.where, batch_limit=10, on_error=on_error)
    wait_until(lambda: len(service.calls) > 15)
    health = client.health()
    assert (health.state, "the warehouse is down" in health.detail) == (State.RETRYING, True)
    assert not logs.saying("the handler succeeds again")
    is_down = False
    backlog.wait_until_committed()
    assert 1 <= len(logs.saying("the handler succeeds again")) <= 2  # a batch handler's partitions
    metrics, failures = client.metrics(), len(service.calls) - 200
    assert (service.done, metrics.skipped_events) == (set(range(200)), 0)
    assert metrics.handler_errors == metrics.handler_retries == {"orders": {"retry": failures}}
    assert client.health().state is State.CONSUMING


@pytest.mark.parametrize("after", [0.3, timedelta(milliseconds=300)])
def test_the_wait_that_retry_names_is_kept(orders, start, service, logs, after):
    backlog = orders([1])
    act = raising(Retry(after=after), lambda n: len(service.calls) == 1)
    start(service.handler(act), **backlog.where)
    backlog.wait_until_committed()
    assert service.times[1] - service.times[0] >= 0.3
    assert logs.saying("retrying")[0]["wait_secs"] == 0.3


def test_retries_do_not_use_up_the_attempts(orders, start, service):
    errors = [OSError(), Retry(), Retry(), Retry(after=-1), OSError(), Retry()]

    def act(n, info):
        if errors:
            raise errors.pop(0)

    backlog = orders([1])
    start(service.handler(act), **backlog.where)
    backlog.wait_until_committed()
    assert service.calls == [1] * 7


def test_any_number_of_rejected_events_is_set_aside_at_once(orders, start, service):
    backlog, letters = orders(range(30)), []
    handler = service.handler(raising(Reject("negative total"), lambda n: 5 <= n < 25))
    client = start(
        handler, **backlog.where, on_error="dead_letter", dead_letter_sink=letters.extend
    )
    backlog.wait_until_committed()
    assert (service.calls, len(letters)) == (list(range(30)), 20)
    assert {(it.error_kind, it.error[-14:]) for it in letters} == {("Reject", "negative total")}
    assert client.metrics().handler_retries == {"orders": {}}


def test_rejected_events_are_found_in_a_batch_during_an_outage(orders, start, service):
    outage = iter([True] * 3)

    def act(n, info):
        if n == 20 and next(outage, False):
            raise Retry
        if 5 <= n < 20:
            raise Reject

    backlog = orders(range(30))
    client = start(service.handler(act), **backlog.where, batch_limit=30, on_error="skip")
    backlog.wait_until_committed()
    assert (service.done, client.metrics().skipped_events) == ({*range(5), *range(20, 30)}, 15)


def test_reject_ends_the_client_at_once_by_default(orders, start, service):
    backlog = orders([1])
    client = start(service.handler(raising(Reject("no"), bool)), **backlog.where)
    assert (failure_of(client, HandlerError).kind, service.calls) == ("reject", [1])
    assert backlog.lag == 1


def test_other_errors_in_a_row_are_taken_for_an_outage(orders, start, service, logs):
    is_down, backlog = True, orders(range(30))
    handler = service.handler(raising(OSError(), lambda n: is_down))
    client = start(handler, **backlog.where, on_error="skip", handler_max_attempts=1)
    logs.wait_for("looks like an outage")
    is_down = False
    backlog.wait_until_committed()
    assert (service.done, client.metrics().skipped_events) == (set(range(10, 30)), 10)
    assert len(logs.saying("the handler succeeds again")) == 1


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ConnectionResetError(), "retry"),
        (PermissionError(), "reject"),
        (KeyError(), "reject"),
        (ValueError(), "error"),
        (Reject(), "reject"),
        (ExceptionGroup("tasks", [KeyError(), ExceptionGroup("inner", [Retry()])]), "retry"),
        (ExceptionGroup("tasks", [KeyError(), Reject()]), "reject"),
        (ExceptionGroup("tasks", [KeyError(), ValueError()]), "error"),
    ],
)
def test_a_router_maps_exceptions_to_kinds(orders, start, service, error, kind):
    handler = service.handler(raising(error, lambda n: len(service.calls) == 1))
    router = Router(handler, retry_on=OSError, reject_on=[PermissionError, LookupError])
    backlog = orders([1])
    client = start(router, **backlog.where, on_error="skip")
    backlog.wait_until_committed()
    assert client.metrics().handler_errors == {"orders": {kind: 1}}


def test_waits_double_up_to_the_longest_however_many_attempts_there_are(orders, start, service):
    settings = {"handler_backoff_secs": 0.04, "handler_max_backoff_secs": 0.16}
    backlog, handler = orders([1]), service.handler(raising(OSError(), bool))
    start(handler, **backlog.where, **settings, handler_max_attempts=30)
    wait_until(lambda: len(service.times) > 5)
    waits = [later - earlier for earlier, later in pairwise(service.times[:6])]
    assert all(map(float.__ge__, waits, [0.02, 0.04, 0.08, 0.08, 0.08]))


def test_a_stop_ends_a_wait(orders, start, service):
    backlog = orders([1])
    client = start(service.handler(raising(Retry(after=1e99), bool)), **backlog.where)
    wait_until(lambda: client.health().state is State.RETRYING)
    client.stop()
    assert (client.join(20), service.calls, backlog.lag) == (True, [1], 1)


def test_no_retry_begins_after_a_stop_even_if_it_is_due(orders, start, service, logs):
    def act(n, info):
        if len(service.calls) == 5:
            wait_until(lambda: time.monotonic() > service.times[4] + 0.05)  # the others fall due
            wait_until(lambda: clients)[0].stop()
        raise Retry(after=0)

    backlog, clients = orders([1], [2], [3]), []
    clients.append(start(service.handler(act), **backlog.where, max_workers=1))
    assert clients[0].join(20)
    assert len(service.calls) == 5
    assert logs.saying("it will come again")


def test_the_end_of_each_outage_is_logged(orders, start, service, logs):
    backlog = orders([1])
    act = raising(Retry(), lambda n: service.calls.count(n) == 1)
    start(service.handler(act), **backlog.where)
    backlog.wait_until_committed()
    backlog.publish([2])
    backlog.wait_until_committed()
    about_retries = [
        line["event"].split()[-1] for line in logs.lines if "stream" not in line["event"]
    ]
    assert about_retries == ["retrying", "again"] * 2


@pytest.mark.slow
def test_a_wait_past_the_commit_timeout_is_not_cut_short(orders, start, service, logs):
    backlog = orders([1])
    act = raising(Retry(after=2.5), lambda n: len(service.calls) == 1)
    start(service.handler(act), **backlog.where, commit_timeout_secs=1, max_backoff_secs=0.2)
    backlog.wait_until_committed()
    assert (len(service.times), service.times[1] - service.times[0] >= 2.5) == (2, True)
    assert len(logs.saying("the handler succeeds again")) == 1
