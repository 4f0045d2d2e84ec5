"""A class reads an Avro event rightly, or is refused."""

import sys
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest

from nakadipy import (
    AfterBatchAction,
    EventHandler,
    Handler,
    HttpConnector,
    Publisher,
    Router,
    Settings,
    SettingsError,
    business_event,
)
from tests.connector.avro.test_reading import SUBSCRIPTION, avro_line, schema_reply
from tests.helpers.avro import MOMENT, MONEY, record
from tests.helpers.scripted import end, line, problem, stream
from tests.helpers.site import Site
from tests.helpers.waiting import failure_of

MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
DAY = {"type": "int", "logicalType": "date"}
FIXED = {"type": "fixed", "name": "F", "size": 1}
BASE64 = {"val_json_bytes": "base64", "ser_json_bytes": "base64"}
Cents = Annotated[Decimal, pydantic.BeforeValidator(lambda text: Decimal(ord(text)) / 100)]


def plain(kind):
    return make_dataclass("Plain", [("v", kind, None)])


def model(kind, **config):
    return pydantic.create_model("Model", v=(kind, None), __config__=config)


class Node(pydantic.BaseModel):
    next: "Node | None" = None
    price: Decimal = pydantic.Field(Decimal(0), alias="cost")


@dataclass
class Priced:
    v: Decimal = Decimal(0)


def read_as(server, cls, kind, streamed, decode_avro):
    server.others.answer(schema_reply(kind))
    server.streams.answer(stream(avro_line(streamed), end))
    settings = Settings(
        nakadi_host=server.url, subscription_id=SUBSCRIPTION, decode_avro=decode_avro
    )
    with HttpConnector(settings) as connector, connector.batches() as batches:
        return next(iter(batches)).events(cls)[1].v


@pytest.mark.parametrize(
    ("cls", "kind", "streamed", "decode_avro", "complaint"),
    [
        (Priced, MONEY, "1", False, "`$.v`, which is an Avro decimal; set NAKADION_DECODE_AVRO"),
        (plain(bytes | None), ["null", "bytes"], "abcd", False, "Avro bytes; set"),
        (plain(datetime), MILLIS, 5, False, "timestamp-millis; set"),
        (plain(list[Priced]), {"type": "array", "items": record("P", v=MONEY)}, [], False, "[*].v"),
        (plain(dict[str, Decimal]), record("P", a=MONEY), {"a": "1"}, False, "`$.v.a`"),
        (plain(model(bytes)), record("P", a=FIXED, v="F"), {}, False, "`$.v.v`"),
        (model(Node), record("a.N", next=["null", "N"], cost=MONEY), {}, False, "`$.v.cost`"),
        (model(float), MONEY, "1", False, "Avro decimal; set"),
        (model(date), DAY, 0, False, "Avro date; set"),
        (model(datetime), MOMENT, 5, False, "timestamp-micros; set"),
        (model(datetime), MILLIS, 86_400_000, False, "timestamp-millis; set"),
        (model(bytes), "bytes", "\xff", False, "extra, and give its model val_json_bytes"),
        (model(bytes), "bytes", "abcd", True, "bytes; give its model val_json_bytes"),
        (Priced, [MONEY, "string"], "1", True, "look alike"),
        (Priced, [MONEY, "string"], "1", False, "look alike"),
        (model(datetime), ["int", MOMENT], 5, True, "look alike"),
        (plain(Priced), [record("A", v=MONEY), record("B", v="string")], {"v": "1"}, True, "alike"),
    ],
)
def test_a_field_that_would_be_misread_is_named(
    server, cls, kind, streamed, decode_avro, complaint
):
    with pytest.raises(SettingsError, match=f"of orders, {cls.__name__} would misread") as raised:
        read_as(server, cls, kind, streamed, decode_avro)
    assert complaint in str(raised.value)


@pytest.mark.parametrize(
    ("cls", "kind", "streamed", "value"),
    [
        (Priced, "string", "1", Decimal(1)),
        (Priced, "double", 0.49, Decimal("0.49")),
        (model(str), MONEY, "1", "1"),
        (model(int), MOMENT, 5, 5),
        (model(Cents), MONEY, "1", Decimal("0.49")),
        (model(bytes), "bytes", "abcd", b"abcd"),
        (model(datetime), MILLIS, 1_893_456_000_000, datetime(2030, 1, 1, tzinfo=UTC)),
    ],
)
def test_a_field_that_is_right_undecoded_needs_no_extra(
    server, monkeypatch, cls, kind, streamed, value
):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    assert read_as(server, cls, kind, streamed, decode_avro=False) == value


@pytest.mark.parametrize(
    ("cls", "kind", "streamed", "value"),
    [
        (Priced, ["null", "long", MONEY], "1", Decimal("0.49")),
        (plain(str), [MONEY, "string"], "1", "1"),
        (model(bytes, **BASE64), "bytes", "\xff\xfe", b"\xff\xfe"),
        (model(pydantic.Base64Bytes), FIXED, [-1], b"\xff"),
        (
            plain(Priced),
            [record("A", v=MONEY), record("B", v=MONEY)],
            {"v": "1"},
            Priced(Decimal("0.49")),
        ),
    ],
)
def test_a_field_that_is_right_decoded_is_read(server, cls, kind, streamed, value):
    assert read_as(server, cls, kind, streamed, decode_avro=True) == value


class Batches(Handler[Priced]):
    def handle(self, events, info):
        return AfterBatchAction.CONTINUE


class Events(EventHandler[Priced]):
    def handle(self, event, info):
        pass


def routed(event_type, default):
    router = Router(default)
    router.add(event_type, lambda event, info: None, event_class=dict if default else Priced)
    return router


@pytest.mark.parametrize(
    "handler", [Batches(), Events, routed("orders", None), routed("other", Events)]
)
def test_a_client_ends_and_skips_nothing(server, start, both_workers, handler):
    server.others.answer(then=schema_reply(MONEY))
    server.streams.answer(stream(avro_line("1")))
    client = start(handler, on_error="skip", **both_workers)
    assert "Priced would misread `$.v`" in str(failure_of(client, SettingsError))
    assert server.committed == []


def test_an_outage_of_the_schemas_is_waited_out(server, start):
    server.others.answer(problem(503), then=schema_reply("string"))
    server.streams.answer(stream(avro_line("1")), stream(avro_line("1")))
    start(Batches(), on_error="skip")
    server.wait_for_commit(0, "stream-2")
    assert server.committed == [("stream-2", "0")]


@pytest.mark.parametrize(
    ("handler", "data"),
    [(Batches(), line(0, [{"v": "1"}])), (routed("orders", Events), avro_line("1"))],
)
def test_json_events_and_dicts_need_no_schema(server, start, handler, data):
    server.streams.answer(stream(data))
    start(handler)
    server.wait_for_commit(0)
    assert [each for each in server.others.requests if "/schemas/" in each.path] == []


def test_a_model_publishes_its_bytes_only_as_base64(nakadi):
    as_text, rejected = model(bytes)(v=b"abcd"), []
    events = [as_text, business_event(as_text), model(bytes, **BASE64)(v=b"abcd\xff")]
    with Site(nakadi.url) as site:
        name = site.event_type(schema=record(v="bytes")).name
        Publisher(name, site.connector).publish(events, rejected.append)
        assert [each["v"] for each in nakadi.events(name)] == ["abcd\xff"]
    assert [each.index for each in rejected] == [0, 1]
    assert all("`$.v`" in each.reason and "ser_json_bytes" in each.reason for each in rejected)
