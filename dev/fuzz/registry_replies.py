"""A Schema Registry's replies. A bad one may neither cost a sound record nor show the login."""

import base64
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
from unittest import mock

from google.protobuf.wrappers_pb2 import StringValue
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged_json, one_of
from dev.fuzz.server import quoting, replying, response
from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.kafka.schema_registry import RemoteRegistry
from nakadipy.settings import StreamsAppSettings
from nakadipy.streams import Avro, JsonSchema, Protobuf
from nakadipy.streams.errors import SerdeError
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.contextual import InTopic, Place

_CORE = "Zq7secret"
"""Every password has it, and no way of escaping changes it."""
_ID = 7
_PREFIX = b"\0" + _ID.to_bytes(4)
# By the type of schema: the serde, the schema's text, a value, and that value's payload.
_FORMS: dict[str, tuple[Any, str, Any, bytes]] = {
    "AVRO": (Avro("string"), '{"type": "string"}', "a", b"\x02a"),
    "JSON": (JsonSchema({"type": "string"}), '{"type": "string"}', "a", b'"a"'),
    "PROTOBUF": (
        Protobuf(StringValue),
        "message StringValue { string value = 1; }",
        StringValue(value="a"),
        b"\0\n\x01a",
    ),
}


def _answer(form: str) -> dict[str, Any]:
    """It serves for a registration and for a look-up by id alike."""
    return {"id": _ID, "version": 1, "subject": "t", "schemaType": form, "schema": _FORMS[form][1]}


@contextmanager
def serde_after(reply: bytes, form: str, password: str = _CORE) -> Iterator[BoundSerde]:
    """A serde whose registry sends this reply first, and sound ones from then on.

    A `SchemaRegistryError` ends the block, as it ends an application without losing a record.
    """
    replies, sound = iter([reply]), response(200, json.dumps(_answer(form)).encode())
    login, shown = f"shop:{password}", []
    with replying(lambda _: next(replies, sound)) as url:
        settings = StreamsAppSettings(
            kafka_bootstrap_servers="unused",
            application_id="fuzz",
            schema_registry_url=url,
            schema_registry={"basic.auth.user.info": login},
        )
        # The client loads all trusted certificates even for plain HTTP, which is most of a case.
        with mock.patch("ssl.SSLContext.load_verify_locations"):
            registry = RemoteRegistry(settings, on_wait=shown.append, on_slow=str, sleep=float)
        serde = InTopic(_FORMS[form][0], Place("t", False, "source", lambda: registry))
        with closing(registry):
            try:
                yield BoundSerde(serde, "value", "a topic")
            except SchemaRegistryError as error:
                assert reply != sound
                shown.append(str(error))
    for text in shown:
        assert text.isprintable(), text
        assert _CORE not in text, text
        assert base64.b64encode(login.encode()).decode() not in text, text


def _field(body: bytes, name: str) -> Any:
    with suppress(ValueError, RecursionError, AttributeError):
        return json.loads(body).get(name)
    return None


def a_record_is_read_unless_the_registry_says_otherwise(status: int, reply: Any) -> None:
    form, body = reply
    _, text, value, payload = _FORMS[form]
    with serde_after(response(status, body), form) as serde:
        try:
            read = serde.load(_PREFIX + payload)
        except SerdeError:
            read = None
        named = _field(body, "schema")
        is_another_schema = status == 200 and isinstance(named, str) and named not in ("", text)
        assert read == value or is_another_schema


def a_record_is_written_with_an_id_that_the_registry_gave(status: int, reply: Any) -> None:
    form, body = reply
    with serde_after(response(status, body), form) as serde:
        data = serde.dump(_FORMS[form][2])
        given = _field(body, "id")
        assert data[0] == 0
        assert int.from_bytes(data[1:5]) in (_ID, given if type(given) is int else _ID)


def no_error_shows_an_echoed_login(reply: bytes, password: str, form: str) -> None:
    basic = base64.b64encode(f"shop:{password}".encode()).decode()
    echo = {"plain": password, "json": json.dumps(password)[1:-1]}.get(form, basic)
    with serde_after(reply.replace(b"<echo>", echo.encode()), "AVRO", password) as serde:
        assert serde.load(_PREFIX + b"\x02a") == "a"


_STATUSES = one_of(200, 200, 200, 200, 204, 302, 401, 404, 409, 422, 500)
_REPLIES = one_of(*_FORMS).flatmap(
    lambda form: st.tuples(
        st.just(form),
        damaged_json(one_of(_answer(form), _answer(form), {"error_code": 40403, "message": "no"})),
    )
)

CHECKS = [
    check(a_record_is_read_unless_the_registry_says_otherwise, _STATUSES, _REPLIES),
    check(a_record_is_written_with_an_id_that_the_registry_gave, _STATUSES, _REPLIES),
    check(
        no_error_shows_an_echoed_login,
        one_of(response(401, b'{"error_code": 401, "message": "<echo>"}'), *quoting(b"<echo>")),
        one_of("", "+/=", '"', "'", "'\"\\", "é").map(lambda rest: _CORE + rest),
        one_of("plain", "json", "basic"),
    ),
]
