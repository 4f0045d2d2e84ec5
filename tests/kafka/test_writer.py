import threading
from types import SimpleNamespace

import pytest

from nakadipy.kafka.errors import TransactionLostError
from nakadipy.kafka.readers import Committed
from nakadipy.kafka.writer import Writer


def test_a_transaction_is_given_up_if_sending_its_offsets_never_returns():
    released, waits = threading.Event(), []
    producer = SimpleNamespace(
        begin_transaction=lambda: None,
        flush=lambda _: 0,
        send_offsets_to_transaction=lambda *_: released.wait(60),
    )
    settings = SimpleNamespace(transaction_timeout_ms=lambda _: "1000")
    clients = SimpleNamespace(settings=settings, create=lambda *_: producer)
    writer = Writer(clients, "client", "transactions", waits.append)
    with pytest.raises(TransactionLostError, match="did not take the offsets in time"):
        writer.commit({("in", 0): Committed(1, None)}, SimpleNamespace(membership=object))
    released.set()
    assert set(waits) == {"Kafka has not taken the transaction's offsets"}
