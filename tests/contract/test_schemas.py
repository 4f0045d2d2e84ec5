"""Beyond the numbered scenarios: which schemas are taken, what they let in, and how they change."""

import pytest

from tests.contract.api import BUSINESS, DATA, metadata, problem, schema

TEXT = {"type": "string"}


def having(member, **more):
    return {"properties": {"a": member}} | more


def complaint(response):
    assert response.status_code in (200, 422), response.text
    return None if response.ok else response.json()[0]["detail"]


@pytest.mark.parametrize(
    ("document", "fields"),
    [
        ({"type": "array"}, {}),
        (having({"type": "nope"}), {}),
        (having(TEXT | {"pattern": "(?=a)"}), {}),
        (having({"$ref": "#/definitions/missing"}), {}),
        (having({"$ref": "other.json"}), {}),
        ({"properties": {"metadata": {}}}, BUSINESS),
        (having({"example": 1}), {"compatibility_mode": "compatible"}),
        ({}, {"ordering_key_fields": ["a"]}),
    ],
)
def test_an_unfit_schema_is_refused(api, document, fields):
    assert problem(api.try_create(api.definition(schema=schema(document), **fields)))[0] == 422


@pytest.mark.parametrize(
    ("member", "good", "bad", "said"),
    [
        ({"type": "integer"}, 1, 1.0, "expected type: Integer, found: Double"),
        ({"required": ["b"]}, {"b": 1}, {}, "required key [b] not found"),
        ({"enum": ["A"]}, "A", "B", "B is not a valid enum value"),
        ({"multipleOf": 0.01}, 19.99, 0.001, "0.001 is not a multiple of 0.01"),
        ({"pattern": r"^[\w-.[]+{x}\/$"}, "a-.[{x}/", "é{x}/", "string [é{x}/] does not match"),
        (TEXT | {"format": "date-time"}, "2024-02-29T00:00:00Z", "2024-02-29", "must be a valid"),
        ({"$ref": "#/definitions/text"}, "x", None, "expected type: String, found: Null"),
    ],
)
def test_an_event_is_told_where_it_breaks_the_schema(api, member, good, bad, said):
    event_type = api.event_type(schema=schema(having(member, definitions={"text": TEXT})))
    assert complaint(event_type.publish([{"a": good}])) is None
    assert complaint(event_type.publish([{"a": bad}])).startswith(f"#/a: {said}")


def test_a_data_event_is_an_envelope_and_compatible_mode_allows_no_extras(api):
    event_type = api.event_type(
        **DATA, compatibility_mode="compatible", schema=schema(having(TEXT))
    )
    good = {"metadata": metadata(), "data_op": "C", "data_type": "t", "data": {"a": "x"}}
    changes = [{}, {"data": {"b": 1}}, {"b": 1}, {"data_op": "X"}, {"metadata": metadata(b=1)}]
    assert [complaint(event_type.publish([good | change])) for change in changes] == [
        None,
        "#/data: extraneous key [b] is not permitted",
        "#: extraneous key [b] is not permitted",
        "#/data_op: X is not a valid enum value",
        "#/metadata: extraneous key [b] is not permitted",
    ]


def test_an_integer_must_fit_64_bits(api):
    event_type = api.event_type()
    assert [event_type.publish([{"a": n}]).status_code for n in (2**63 - 1, 2**63)] == [200, 400]


@pytest.mark.parametrize(
    ("mode", "document", "status", "version"),
    [
        ("forward", having(TEXT), 200, "1.0.0"),
        ("forward", having(TEXT, title="T"), 200, "1.0.1"),
        ("forward", {"properties": {"a": TEXT, "b": TEXT}}, 200, "1.1.0"),
        ("forward", having(TEXT, required=["a"]), 200, "1.1.0"),
        ("compatible", having(TEXT, required=["a"]), 422, "1.0.0"),
        ("forward", having({"type": "integer"}), 422, "1.0.0"),
        ("forward", {"properties": {}}, 422, "1.0.0"),
        ("none", having({"type": "integer"}), 200, "2.0.0"),
    ],
)
def test_a_changed_schema_gets_a_version_or_is_refused(api, mode, document, status, version):
    event_type = api.event_type(compatibility_mode=mode, schema=schema(having(TEXT)))
    changed = event_type.definition | {"schema": schema(document)}
    assert api.call("PUT", event_type.path, json=changed).status_code == status
    assert api.call("GET", event_type.path).json()["schema"]["version"] == version
