import json

import pytest

SCHEMA = {"type": "object", "properties": {"schema": {"type": "string"}}, "required": ["schema"]}
WRAPPED = {"type": "json_schema", "schema": json.dumps(SCHEMA), "version": "1.0.0"}


@pytest.fixture
def create(command, nakadi):
    def run(saved):
        command.write("saved.json", json.dumps(saved))
        options = ("--application", "shop", "--schema", "saved.json")
        return command.run("event-types", "create", "copy", *options, nakadi_host=nakadi.url)

    return run


@pytest.mark.parametrize(
    ("saved", "category"),
    [
        ({"name": "orders", "category": "data", "schema": WRAPPED}, "data"),
        ({"name": "orders", "category": "undefined", "schema": SCHEMA}, "undefined"),
        (WRAPPED, "business"),
        (SCHEMA, "business"),
    ],
)
def test_a_schema_is_taken_out_of_a_definition(create, admin, saved, category):
    assert create(saved).code == 0
    created = admin.event_types.get("copy")
    assert (created.schema, created.category) == (SCHEMA, category)


@pytest.mark.parametrize(
    ("saved", "complaint"),
    [
        ({"name": "orders", "category": "data"}, "without a JSON Schema"),
        ({"name": "orders", "schema": {"type": "json_schema"}}, "without a JSON Schema"),
        ({"name": "orders", "category": "dta", "schema": WRAPPED}, "category 'dta'; use one of"),
        ({"name": "orders", "schema": WRAPPED | {"type": "avro_schema"}}, "give a JSON Schema"),
        ({"name": "orders", "schema": WRAPPED | {"schema": "{"}}, "schema in saved.json is not"),
        ({"name": "Order", "fields": []}, 'but no type; write "type": "record"'),
        ({"name": "Order", "type": "Record", "fields": []}, "but the type 'Record'; write"),
    ],
)
def test_a_definition_without_a_usable_schema_is_refused(create, saved, complaint):
    refused = create(saved)
    assert (refused.code, complaint in refused.err) == (2, True)


def test_an_event_type_from_creation_to_deletion(command, nakadi, admin):
    def run(*arguments):
        return command.run("event-types", *arguments, nakadi_host=nakadi.url)

    command.write("schema.json", '{"type": "object", "description": "[red]x"}')
    options = ("--application", "shop", "--partitions", 2, "--schema", "schema.json")
    created = run("create", "orders", "--category", "undefined", *options)
    assert (created.code, created.out) == (0, "Created the event type orders with 2 partitions.\n")
    nakadi.publish("orders", [{}, {}], partition="1")
    assert run("list").out.splitlines()[1].split() == ["orders", "shop", "undefined"]
    assert "[red]x" in run("show", "orders").out
    spans = json.loads(run("partitions", "orders", "--json").out)
    assert [span["events"] for span in spans] == [0, 2]
    refused = run("delete", "orders")
    assert (refused.code, "its 2 events" in refused.err) == (2, True)
    assert run("delete", "orders", "--yes").code == 0
    assert admin.event_types.list() == []
