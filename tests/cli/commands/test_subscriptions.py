import json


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
