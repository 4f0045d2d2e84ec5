"""Avro event types on both sides of the bridge."""

import dataclasses
from decimal import Decimal

import pydantic
import pytest

from nakadipy import EventTypeDefinition, Publisher, SettingsError, business_event
from nakadipy.bridge import NakadiSink, NakadiSource, ReverseBridge
from nakadipy.streams import Json, StreamsApp, StreamsBuilder, TopologyError
from tests.helpers.avro import NOON, PAYMENT, TRACE, Payment, record
from tests.helpers.waiting import wait_until


def publish(site, count):
    events = [business_event(Payment(n, Decimal("0.49"), NOON)) for n in range(count)]
    for event in events:
        event["metadata"] |= {"span_ctx": TRACE, "occurred_at": "2026-01-01T00:00:00.001Z"}
    Publisher(site.name, site.nakadi.connector()).publish(events)


@pytest.mark.parametrize(("decode_avro", "amount"), [(True, "0.49"), (False, "1")])
def test_a_record_has_the_events_key_time_and_trace_context(site, decode_avro, amount):
    publish(site.create(schema=PAYMENT, partition_key_fields=("id",)), 1)
    site.copy(decode_avro=decode_avro)
    (message,) = site.messages()
    assert (message.key(), message.timestamp()[1]) == (b"0", 1_767_225_600_001)
    assert dict(message.headers())["traceparent"] == TRACE["traceparent"].encode()
    assert site.kafka.read(site.name)[0][1]["amount"] == amount


def test_the_reverse_bridge_sets_aside_what_does_not_fit(site):
    site.kafka.topic("orders")
    site.create(schema=record(n="int"), category="undefined")
    site.kafka.send(site.name, [("k", {"n": n}) for n in (1, "two", 3)], timestamp=5000)
    bridge = site.start(ReverseBridge, topics={site.name: site.name}, on_error="skip")
    wait_until(lambda: bridge.join(0) or bridge.metrics().published_events == 2, 60)
    got = [(each["n"], each["metadata"]["occurred_at"]) for each in site.nakadi.events(site.name)]
    assert got == [(1, "1970-01-01T00:00:05Z"), (3, "1970-01-01T00:00:05Z")]


def test_a_source_copies_nothing_that_its_class_would_misread(site, monkeypatch):
    publish(site.create(schema=PAYMENT, partition_key_fields=("id",)), 1)
    for name, value in site.values(subscription_id="", on_error="skip").items():
        monkeypatch.setenv(f"NAKADION_{name.upper()}", str(value))
    builder = StreamsBuilder()
    source = NakadiSource(site.name, kafka_topic=site.name)
    builder.stream(source, value_serde=Json(Payment)).foreach(print)
    with pytest.raises(SettingsError, match=r"Payment would misread `\$.amount`"):
        StreamsApp(site.kafka.name, builder.build()).run()
    assert site.messages() == []


def test_a_topology_reads_and_writes_avro(site, monkeypatch):
    publish(site.create(3, schema=PAYMENT, partition_key_fields=("id",)), 300)
    target = EventTypeDefinition(name="doubled", owning_application="shop", schema=PAYMENT)
    site.nakadi.connector().event_types.create(target)
    for name, value in site.values(subscription_id="", decode_avro=True).items():
        monkeypatch.setenv(f"NAKADION_{name.upper()}", str(value))
    builder = StreamsBuilder()
    builder.stream(NakadiSource(site.name), value_serde=Json(Payment)).map_values(
        lambda payment: dataclasses.replace(payment, amount=2 * payment.amount)
    ).to(NakadiSink("doubled"))
    site.services.append(app := StreamsApp(site.kafka.name, builder.build()))
    app.start()
    wait_until(lambda: app.join(0) or len(site.nakadi.events("doubled")) >= 300, 90)
    got = {(each["id"], each["amount"]) for each in site.nakadi.events("doubled")}
    assert got == {(n, chr(98)) for n in range(300)}


@pytest.mark.parametrize("is_avro", [True, False])
def test_a_sink_refuses_bytes_as_text_only_for_avro(site, monkeypatch, is_avro):
    site.kafka.topic("orders")
    site.create()
    site.kafka.send(site.name, [("k", "abcd")], timestamp=5000)
    for name, value in site.values(subscription_id="").items():
        monkeypatch.setenv(f"NAKADION_{name.upper()}", str(value))
    model = pydantic.create_model("Blob", v=(bytes, ...))
    builder = StreamsBuilder(on_processing_error="skip")
    source = builder.stream(site.name).map_values(lambda text: model(v=text.encode()))
    schema = record(v="bytes") if is_avro else {"type": "object"}
    target = EventTypeDefinition(name="blobs", owning_application="shop", schema=schema)
    site.nakadi.connector().event_types.create(target)
    source.to(NakadiSink("blobs"))
    app = StreamsApp(site.kafka.name, builder.build())
    if is_avro:
        with pytest.raises(TopologyError, match=r"Blob would miswrite the bytes at `\$.v`"):
            app.run()
        assert site.nakadi.events("blobs") == []
    else:
        with app:
            wait_until(lambda: app.join(0) or site.nakadi.events("blobs"), 60)
        assert [each["v"] for each in site.nakadi.events("blobs")] == ["abcd"]
