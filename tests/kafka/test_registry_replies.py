"""Replies that no sound Schema Registry sends. The fuzzer's checks say what must hold."""

import pytest

from dev.fuzz import registry_replies
from dev.fuzz.server import response


@pytest.mark.parametrize(
    "body", [b'{"schema": 7}', b'{"schema": ""}', b'{"schema": "\\"string\\"", "schemaType": []}']
)
def test_a_record_is_read_after_a_reply_that_is_no_schema(body):
    with registry_replies.serde_after(response(200, body), "AVRO") as serde:
        read = serde.load(b"\0\0\0\0\7\2a")
    assert read == "a"


@pytest.mark.parametrize("schema_id", [b"true", b'"1"', b"-1", b"4294967296"])
def test_a_record_is_written_after_a_reply_that_is_no_id(schema_id):
    with registry_replies.serde_after(response(200, b'{"id": %b}' % schema_id), "AVRO") as serde:
        written = serde.dump("a")
    assert written == b"\0\0\0\0\7\2a"


@pytest.mark.parametrize("form", ["plain", "json", "basic"])
def test_a_proxy_s_page_does_not_show_the_login(form):
    page = response(502, b"<html><echo>")
    registry_replies.no_error_shows_an_echoed_login(page, "Zq7secret'\\é", form)
