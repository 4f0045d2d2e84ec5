"""What a user sees of an Avro payload that does not fit its schema."""

import threading
from contextlib import contextmanager

import pytest

from nakadipy import AfterBatchAction, Handler, HttpConnector, NakadiClient, NakadiError, Settings
from nakadipy.local import LocalNakadi
from tests.contract.api import BUSINESS, Api
from tests.contract.stream import at
from tests.contract.test_avro import NUMBERED, avro, publish
from tests.helpers.waiting import wait_until


class Collector(Handler):
    def __init__(self):
        self.numbers = []

    def handle(self, events, info):
        self.numbers += [event["n"] for event in events]
        return AfterBatchAction.CONTINUE


@pytest.fixture
def broker():
    with LocalNakadi() as nakadi:
        yield nakadi


@pytest.fixture
def event_type(broker):
    """Holds 1, 2, an unreadable event, and 4."""
    created = Api(broker.url).event_type(schema=avro(NUMBERED), **BUSINESS)
    for payload in (b"\x02", b"\x04", b"", b"\x08"):
        assert publish(created, payload).status_code == 200
    return created


@contextmanager
def running(handler, **settings):
    with HttpConnector(Settings(batch_flush_timeout_secs=1, **settings)) as connector:
        client = NakadiClient(handler, connector=connector)
        thread = threading.Thread(target=client.run)
        thread.start()
        try:
            yield client
        finally:
            client.stop()
            thread.join()


@pytest.mark.parametrize("decode_avro", [False, True])
def test_the_client_names_the_event_and_goes_on_after_a_reset(broker, event_type, decode_avro):
    subscription_id, handler = broker.subscribe(event_type.name), Collector()
    where = {"nakadi_host": broker.url, "subscription_id": subscription_id}
    one_at_a_time = {"batch_limit": 1, "max_uncommitted_events": 1}
    with running(handler, decode_avro=decode_avro, **where, **one_at_a_time) as client:
        wait_until(lambda: client.health().state == "stuck")
        assert f"--partition {event_type.name}:0 --to {at(2)}`" in client.health().detail
        broker.reset_cursors(subscription_id, {(event_type.name, "0"): at(2)})
        wait_until(lambda: broker.lag(subscription_id) == 0)
    assert handler.numbers == [1, 2, 4]


def test_the_stored_events_are_not_listed_without_it(broker, event_type):
    with pytest.raises(NakadiError, match=r"Event 3 of .* does not fit its Avro schema"):
        broker.events(event_type.name)


@pytest.mark.slow
def test_an_avro_event_never_becomes_a_dead_letter(broker, event_type):
    subscription = event_type.subscribe(
        annotations={
            "nakadi.zalando.org/subscription-max-event-send-count": "2",
            "nakadi.zalando.org/subscription-unprocessable-event-policy": "DEAD_LETTER_QUEUE",
        }
    )
    for _ in range(4):
        stream = subscription.reopen(max_uncommitted_events=1, commit_timeout=1)
        assert stream.batch().offset == at(0)
        stream.rest()
    assert [line for line in subscription.reopen().rest() if line.events] == []
    assert (broker.events("nakadi.dead.letter.queue"), broker.lag(subscription.id)) == ([], 4)
