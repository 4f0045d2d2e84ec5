"""A step that takes longer than its transaction may."""

import pytest

from tests.helpers.kafka import numbered
from tests.helpers.waiting import wait_until


class Listener:
    def on_acknowledge(self, message, error):
        str(message)


@pytest.mark.parametrize("interceptors", [[], [Listener()]], ids=["plain", "intercepted"])
def test_the_work_of_a_step_that_outlasts_its_transaction_is_done_again(
    kafka, launch, builder, interceptors
):
    source, sink, stalls = kafka.topic("in"), kafka.topic("out"), [5]

    def is_aborted():
        """The marker that ends a transaction takes an offset."""
        written = kafka.messages(sink, "read_uncommitted")
        return written and kafka.end(sink) > written[-1].offset() + 1

    def step(number):
        if number in stalls:
            stalls.clear()
            wait_until(is_aborted, timeout=60, every=0.2)
        return number

    stream = builder.stream(source).map_values(step)
    stream.to(sink)
    stream.group_by_key().count(name="counts")
    kafka.send(source, numbered(2000))
    app = launch(
        builder, kafka_producer={"transaction.timeout.ms": 2000}, interceptors=interceptors
    )
    wait_until(lambda: app.join(0) or len(kafka.read(sink)) >= 2000, timeout=60, every=0.2)
    assert kafka.read(sink) == numbered(2000)
    assert app.metrics().lost_commits >= 1
