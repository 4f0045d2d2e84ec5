"""Avro schemas that fastavro takes as they are, and Java's parser does not."""

import pytest

from tests.contract.api import BUSINESS
from tests.contract.test_avro import avro

RECORD = {"type": "record", "name": "A", "fields": []}


def holding(kind, **more):
    return RECORD | {"fields": [{"name": "a", "type": kind, **more}]}


def create(api, schema):
    definition = {"name": "e", "owning_application": "a", "schema": avro(schema), **BUSINESS}
    return api.call("POST", "/event-types", json=definition)


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        (RECORD | {"aliases": 2}, "aliases must be a list of strings"),
        (RECORD | {"aliases": [1]}, "aliases must be a list of strings"),
        (holding("int", aliases=[1]), "aliases must be a list of strings"),
        (holding({"type": "fixed", "name": "F", "size": 1, "aliases": None}), "aliases must be"),
        (holding({"type": "enum", "name": "E", "symbols": {"X": 1}}), "symbols must be a list"),
        (holding({"type": "enum", "name": "E", "symbols": "XY"}), "symbols must be a list"),
        (RECORD | {"namespace": "\ud800"}, "surrogates not allowed"),
    ],
)
def test_a_malformed_schema_is_refused_when_it_is_given(api, schema, complaint):
    reply = create(api, schema)
    assert (reply.status_code, complaint in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("later", "is_compatible"),
    [(holding("string") | {"type": "error"}, False), (holding("int"), True)],
)
def test_an_error_evolves_as_the_record_that_it_is(api, later, is_compatible):
    assert create(api, holding("int") | {"type": "error"}).status_code == 201
    path = "/event-types/e/schemas/latest/compatibility-check"
    assert api.call("POST", path, json=avro(later)).json()["compatible"] is is_compatible
