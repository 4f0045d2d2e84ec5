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


def test_a_subscription_from_creation_to_deletion(command, nakadi, admin):
    def run(*arguments):
        described = {"owning_application": "shop", "event_types": "orders"}
        return command.run("subscriptions", *arguments, nakadi_host=nakadi.url, **described)

    nakadi.create_event_type("orders")
    nakadi.publish("orders", [{}])
    created = json.loads(run("create", "--from", "begin", "--json").out)
    nakadi.reset_cursors(created["id"], "begin")
    assert json.loads(run("show", "--json").out) == created
    plan = json.loads(run("delete", "--dry-run", "--yes", "--json").out)
    assert (plan["unconsumed_events"], plan["applied"]) == (1, False)
    assert run("delete", created["id"], "--yes").code == 0
    assert list(admin.subscriptions.list()) == []


def test_the_servers_text_stays_text(screen, nakadi, admin):
    nakadi.create_event_type("orders")
    created = admin.subscriptions.create("[red]a\x1b[2J\x9b:smile:", "orders")
    for arguments in (["list"], ["delete", created.id, "--dry-run"]):
        view = screen("subscriptions", *arguments, nakadi_host=nakadi.url)
        assert view.code == 0
        assert r"[red]a\x1b[2J\x9b:smile:" in view.text
