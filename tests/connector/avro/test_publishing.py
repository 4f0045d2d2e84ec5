import sys
from datetime import datetime
from decimal import Decimal

import pytest

from nakadipy import Publisher, PublishError, SettingsError
from tests.helpers.avro import MOMENT, MONEY, PAYMENT, record
from tests.helpers.site import Site


@pytest.fixture
def site(nakadi):
    with Site(nakadi.url) as site:
        yield site


@pytest.mark.parametrize(
    ("kind", "value", "complaint"),
    [
        ("int", 2**31, "`$.v` must be of the type int"),
        ("long", True, "`$.v` must be of the type long"),
        ("long", 1.5, "`$.v` must be of the type long"),
        ("float", 1e39, "`$.v` must be of the type float"),
        ("string", None, "`$.v` must be of the type string"),
        (["null", "int"], "secret", "of the type null, or `$.v` must be of the type int"),
        (MONEY, Decimal("0.001"), "28 digits before the point and 2 after it"),
        (MONEY, Decimal("1E+28"), "28 digits before the point"),
        (MONEY, "1E+999999999", "28 digits before the point"),
        (MONEY, "NaN", "28 digits before the point"),
        (MOMENT, datetime(2030, 1, 1), "ISO 8601 with a zone"),
        ({"type": "string", "logicalType": "uuid"}, "secret", "of the type uuid"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, "secret", "one of A"),
        ({"type": "fixed", "name": "F", "size": 2}, b"abc", "2 bytes"),
        ("bytes", "secret!", "base64"),
        ({"type": "array", "items": "int"}, [1, None], "`$.v[1]` must be"),
        (record("Inner", a="int"), {}, "`$.v.a` is missing"),
        (record("Inner", a="int"), {"a": 1, "b": 2}, "`$.v.b` is not in the schema"),
        pytest.param("string", "x" * 999_000, "the limit is 999,000", id="large"),
    ],
)
def test_a_value_that_would_not_come_back_is_rejected(site, nakadi, kind, value, complaint):
    name, rejected = site.event_type(schema=record(v=kind)).name, []
    assert Publisher(name, site.connector).publish([{"v": value}], rejected.append) == 0
    ((step, reason),) = [(each.step, each.reason) for each in rejected]
    assert (step, complaint in reason, "secret" in reason) == ("validating", True, False)
    assert nakadi.events(name) == []


def test_a_missing_field_gets_its_default_but_none_stays_none(site, nakadi):
    schema = record(a=(MONEY, "\xff"), b=("double", 1.5), c=(["string", "null"], "usual"))
    name = site.event_type(schema=schema).name
    Publisher(name, site.connector, omit_none=True).publish([{}, {"c": None}])
    got = [(event["a"], event["b"], event["c"]) for event in nakadi.events(name)]
    assert got == [("\xff", 1.5, "usual"), ("\xff", 1.5, None)]


def test_only_the_events_of_a_failed_write_are_sent_again(site, nakadi):
    name = site.event_type(schema=record(n="int")).name
    nakadi.faults.fail_publishes()
    assert Publisher(name, site.connector).publish({"n": n} for n in range(200)) == 200
    assert sorted(event["n"] for event in nakadi.events(name)) == list(range(200))


def test_a_newer_version_does_not_turn_a_running_publishers_events_bad(site, nakadi):
    name = site.event_type(schema=record(n="int")).name
    publisher, rejected = Publisher(name, site.connector), []
    publisher.publish([{"n": 0}])
    site.connector.event_types.add_schema(name, record(n="int", note="string"))
    publisher.publish([{"n": "bad"}, {"n": 1}, {"n": 2, "note": ""}], rejected.append)
    versions = [event["metadata"]["version"] for event in nakadi.events(name)]
    assert (versions, [each.index for each in rejected]) == (["1.0.0", "1.0.0", "2.0.0"], [0])


def test_an_undecoded_decimal_is_not_taken_for_its_digits(site, nakadi):
    name = site.event_type(schema=record(amount=MONEY)).name
    publisher = Publisher(name, site.connector)
    publisher.publish([{"amount": Decimal("0.49")}])
    (event,) = site.read(name, 1)
    assert event["amount"] == "1"
    with pytest.raises(PublishError, match="NAKADION_DECODE_AVRO") as failure:
        publisher.publish([event])
    assert (failure.value.rejected, len(nakadi.events(name))) == ((), 1)


@pytest.mark.parametrize("schema", [record(), record(metadata="string")])
def test_a_schema_that_nakadi_could_not_stream_is_refused(site, schema):
    with pytest.raises(SettingsError, match="give it a field, and none named metadata"):
        Publisher(site.event_type(schema=schema).name, site.connector).publish([{}])


def test_only_avro_needs_the_extra(site, nakadi, monkeypatch):
    name = site.event_type(schema=PAYMENT).name
    monkeypatch.setitem(sys.modules, "fastavro", None)
    assert site.read(site.numbers([7]), 1)[0]["n"] == 7
    with pytest.raises(SettingsError, match="`avro` extra"):
        Publisher(name, site.connector).publish([])
    with pytest.raises(SettingsError, match="`avro` extra"):
        Site(nakadi.url, decode_avro=True)
