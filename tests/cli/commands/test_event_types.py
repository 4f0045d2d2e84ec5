import json


def test_an_event_type_from_creation_to_deletion(command, nakadi, admin):
    def run(*arguments):
        return command.run("event-types", *arguments, nakadi_host=nakadi.url)

    command.write("schema.json", '{"type": "object", "description": "[red]x"}')
    options = ("--application", "shop", "--partitions", 2, "--schema", "schema.json")
    assert run("create", "orders", "--category", "undefined", *options).code == 0
    nakadi.publish("orders", [{}, {}], partition="1")
    assert run("list").out.splitlines()[1].split() == ["orders", "shop", "undefined"]
    assert "[red]x" in run("show", "orders").out
    spans = json.loads(run("partitions", "orders", "--json").out)
    assert [span["events"] for span in spans] == [0, 2]
    refused = run("delete", "orders")
    assert (refused.code, "its 2 events" in refused.err) == (2, True)
    assert run("delete", "orders", "--yes").code == 0
    assert admin.event_types.list() == []
