import copy
import gc
import itertools
import threading
import weakref
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError as Code
from confluent_kafka import KafkaException

from nakadipy.kafka.errors import TransactionLostError
from nakadipy.kafka.readers import Committed
from nakadipy.kafka.throttling import Throttling
from nakadipy.kafka.timeouts import AdaptiveTimeout
from nakadipy.kafka.writer import Writer


def commit_with(send_offsets, timeout, on_wait, *, has_coordinator=True, flush=lambda _: 0):
    producer = SimpleNamespace(
        begin_transaction=lambda: None,
        flush=flush,
        send_offsets_to_transaction=send_offsets,
        commit_transaction=lambda _: None,
    )
    settings = SimpleNamespace(transaction_timeout_ms=lambda _: "300000")
    clients = SimpleNamespace(
        settings=settings,
        create=lambda *_: producer,
        offsets_timeout=timeout,
        describe=Code.str,
        acknowledgement_timeout=copy.copy(timeout),
        throttling=Throttling(),
    )
    reader = SimpleNamespace(
        membership=object, as_partitions=list, reaches_coordinator=lambda _: has_coordinator
    )
    writer = Writer(clients, "client", "transactions", on_wait)
    return writer.commit({("in", 0): Committed(1, None)}, reader)


def time_out(*_):
    raise KafkaException(Code(Code._TIMED_OUT, "timed out", retriable=True))


def test_a_transaction_is_given_up_only_once_acknowledgements_stop_coming(monkeypatch):
    monkeypatch.setattr("nakadipy.kafka.writer._STANDSTILL_SECS", 0.01)
    waiting = itertools.chain(range(10_000, 2, -1), itertools.repeat(2))
    timeout = AdaptiveTimeout(least_secs=0, first_secs=0)
    with pytest.raises(TransactionLostError, match="not acknowledged 2 records in time"):
        commit_with(print, timeout, len, flush=lambda _: next(waiting))


def test_a_transaction_is_given_up_if_sending_its_offsets_never_returns():
    released, waits = threading.Event(), []
    timeout = AdaptiveTimeout(least_secs=0.5, first_secs=0.5)
    with pytest.raises(TransactionLostError, match="did not take the offsets in time"):
        commit_with(lambda *_: released.wait(60), timeout, waits.append)
    released.set()
    assert set(waits) == {"Kafka has not taken the transaction's offsets"}
    assert timeout.secs >= 1  # the next writer waits longer, in case Kafka is only slow


def test_a_transaction_is_given_up_if_sending_its_offsets_keeps_timing_out():
    with pytest.raises(TransactionLostError, match="did not take the offsets in time"):
        commit_with(time_out, AdaptiveTimeout(least_secs=0.2, first_secs=0.2), print)


def test_offsets_get_one_step_only_after_acknowledgements_that_came_late(monkeypatch):
    now = [0]
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda _: None)
    monkeypatch.setattr("nakadipy.kafka.writer.time", clock)

    def flush(_):
        now[0] += 10
        return 0

    def send_offsets(*_):
        now[0] += 1
        time_out()

    timeout = AdaptiveTimeout(least_secs=3, first_secs=3)
    with pytest.raises(TransactionLostError, match="did not take the offsets in time"):
        commit_with(send_offsets, timeout, len, flush=flush)
    assert (now[0], timeout.secs) == (11, 22)  # a Kafka that is always this slow gets through next


def test_offsets_are_not_given_up_while_the_group_has_no_coordinator(monkeypatch):
    monkeypatch.setattr("nakadipy.kafka.writer._STEP_SECS", 0)
    answers, waits = iter([time_out, time_out, lambda: None]), []
    timeout = AdaptiveTimeout(least_secs=0, first_secs=0)
    assert (
        commit_with(lambda *_: next(answers)(), timeout, waits.append, has_coordinator=False) == {}
    )
    assert waits.count("cannot commit: timed out") == 2


def test_a_timeout_that_has_grown_comes_down_again_while_calls_are_quick():
    timeout = AdaptiveTimeout(least_secs=3, first_secs=3)
    timeout.note(8)
    assert timeout.secs == 16
    for _ in range(20):
        timeout.note(0.01)
    assert timeout.secs == 3


def test_a_call_that_times_out_is_repeated_and_its_producer_is_still_freed_on_close():
    class Producer:
        def init_transactions(self, _):
            del self  # librdkafka's method has no frame that a traceback could keep
            raise KafkaException(next(errors))

        def purge(self, **_):
            pass

        def flush(self, _):
            pass

    timed_out = Code(Code._TIMED_OUT, "timed out", retriable=True)
    errors, waits = iter([timed_out, timed_out, Code(Code._FENCED, "fenced")]), []
    clients = SimpleNamespace(
        settings=SimpleNamespace(transaction_timeout_ms=lambda _: "1000"),
        create=lambda *_: Producer(),
        describe=lambda error: error.str(),
    )
    writer = Writer(clients, "client", "transactions", waits.append)
    producer = weakref.ref(writer.producer)
    gc.disable()
    try:
        with pytest.raises(TransactionLostError, match="fenced"):
            writer.start()
        writer.close()
        assert producer() is None
    finally:
        gc.enable()
    assert waits == ["cannot begin transactions: timed out"] * 2


NO_CLASS = "Module not found when looking up confluent_kafka.ThrottleEvent"


@pytest.mark.parametrize(
    ("kind", "arguments", "reason"),
    [
        (SystemError, ["returned NULL without setting an exception"], "the producer has failed"),
        (ImportError, [NO_CLASS], "the producer has failed"),
        (Code, [Code._FENCED, "fenced"], "fenced"),
    ],
)
def test_a_producer_whose_error_a_callback_has_garbled_has_lost_its_transaction(
    kind, arguments, reason
):
    def poll(_):
        raise kind(*arguments)

    clients = SimpleNamespace(
        settings=SimpleNamespace(transaction_timeout_ms=lambda _: "1000"),
        create=lambda *_: SimpleNamespace(poll=poll),
        describe=lambda error: error.str(),
    )
    with pytest.raises(TransactionLostError, match=reason):
        Writer(clients, "client", "transactions", print).serve_reports()
