import json
from decimal import Decimal

import pytest

from nakadipy import (
    AfterBatchAction,
    ConnectionFailedError,
    EventHandler,
    ForbiddenError,
    HttpConnector,
    LineTooLongError,
    Publisher,
    Settings,
)
from tests.helpers.avro import MOMENT, MONEY, NOON, PAYMENT, TRACE, Payment, record
from tests.helpers.scripted import cursor, end, line, problem, reply, stream
from tests.helpers.site import Site
from tests.helpers.waiting import failure_of, wait_until

SUBSCRIPTION = "11111111-1111-1111-1111-111111111111"
METADATA = {"event_type": "orders", "version": "1.0.0"}


def avro_line(value, **metadata):
    event = f'{{"v": {json.dumps(value)}, "metadata":{json.dumps(METADATA | metadata)}}}'
    return f'{{"cursor":{json.dumps(cursor(0))},"events":[{{"n":1.50}},{event}]}}\n'.encode()


def schema_reply(kind):
    return reply(200, {"version": "1.0.0", "schema": json.dumps(record(v=kind))})


def read(server, *pieces, **settings):
    server.streams.answer(stream(*pieces, end))
    where = {"nakadi_host": server.url, "subscription_id": SUBSCRIPTION, "decode_avro": True}
    with HttpConnector(Settings(**where | settings)) as connector, connector.batches() as batches:
        return [event for batch in batches for event in batch.events(bytes)]


def test_lines_may_be_cut_anywhere_and_json_events_keep_their_bytes(server):
    server.others.answer(schema_reply(MONEY))
    data = avro_line("1") + line(1, []) + avro_line("\xff")
    events = read(server, *(data[at : at + 7] for at in range(0, len(data), 7)))
    assert events[::2] == [b'{"n":1.50}'] * 2
    assert [json.loads(event)["v"] for event in events[1::2]] == ["0.49", "-0.01"]
    assert len(server.others.requests) == 1


@pytest.mark.parametrize(
    ("kind", "streamed", "decoded"),
    [
        (["null", "string", MOMENT], 0, "1970-01-01T00:00:00Z"),
        (["string", MONEY], "1", "1"),
        (["int", MOMENT], 5, 5),
        (MOMENT, 2**63 - 1, 2**63 - 1),
        ([record("A", a="string"), record("B", b=MONEY)], {"b": "1"}, {"b": "0.49"}),
    ],
)
def test_a_value_is_decoded_only_if_its_meaning_is_certain(server, kind, streamed, decoded):
    server.others.answer(schema_reply(kind))
    assert json.loads(read(server, avro_line(streamed))[1])["v"] == decoded


@pytest.mark.parametrize(
    ("text", "context"),
    [(json.dumps(TRACE), TRACE), (TRACE["traceparent"], TRACE), ("a=b", {"span_ctx": "a=b"})],
)
def test_the_trace_context_becomes_an_object(server, text, context):
    server.others.answer(schema_reply("int"))
    event = json.loads(read(server, avro_line(1, span_ctx=text))[1])
    assert event["metadata"]["span_ctx"] == context


def test_a_line_without_an_end_is_an_error(server):
    with pytest.raises(ConnectionFailedError, match="middle of a line"):
        read(server, avro_line(1)[:-5])
    with pytest.raises(LineTooLongError):
        read(server, b"[", b"x" * 2_000_000, max_line_bytes=1_100_000)


def test_an_outage_of_the_schemas_is_waited_out_and_skips_nothing(server, start):
    server.others.answer(problem(503), then=schema_reply(MONEY))
    server.streams.answer(stream(avro_line("1")), stream(avro_line("1")))
    seen = []

    def handle(events, info):
        seen.append(events[1]["v"])
        return AfterBatchAction.CONTINUE

    start(handle, decode_avro=True, on_error="skip")
    server.wait_for_commit(0, "stream-2")
    assert (seen, server.committed) == (["0.49"], [("stream-2", "0")])


def test_a_schema_that_may_not_be_read_ends_the_client(server, start):
    server.others.answer(then=problem(403))
    server.streams.answer(stream(avro_line("1")))
    client = start(lambda events, info: AfterBatchAction.CONTINUE, decode_avro=True)
    failure_of(client, ForbiddenError)
    assert server.committed == []


def test_undecoded_events_stay_as_they_are_and_are_warned_of_once(server, logs):
    events = read(server, avro_line("1"), avro_line("2"), decode_avro=False)
    assert [json.loads(event)["v"] for event in events[1::2]] == ["1", "2"]
    assert (len(logs.saying("undecoded")), server.others.requests) == (1, [])


def test_an_event_handler_gets_typed_events(nakadi, start, both_workers):
    seen = []

    class Collect(EventHandler[Payment]):
        def handle(self, payment, info):
            seen.append((payment.id, payment.amount, payment.paid_at, info.metadata.version))

    with Site(nakadi.url) as site:
        name = site.event_type(3, schema=PAYMENT, partition_key_fields=("id",)).name
        Publisher(name, site.connector).publish(
            Payment(n, Decimal(n) / 100, NOON) for n in range(60)
        )
        where = {"subscription_id": site.subscription(name).id, **site.where}
        client = start(Collect(), decode_avro=True, **where, **both_workers)
        wait_until(lambda: len(seen) >= 60)
        client.stop()
        assert client.join(30)
    assert sorted(seen) == [(n, Decimal(n) / 100, NOON, "1.0.0") for n in range(60)]
