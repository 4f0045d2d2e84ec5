"""Opens the dead letters and the exported cursors that the first release wrote."""

import json

from tests.helpers.command import ROOT
from tests.release import programs
from tests.release.recordings import recording


def test_a_file_of_dead_letters_is_read_whole(command):
    path = ROOT / "tests" / "data" / "dead-letters-format-1.jsonl"
    listed = command.run("dead-letters", "list", "--json", path)
    assert (listed.code, listed.out) == (0, path.read_text())


def test_an_event_type_of_dead_letters_is_read_whole(command, nakadi):
    recorded = recording("dead-letters.json.gz")
    assert [("piece" in letter) for letter in recorded["letters"]] == [False, True, True, False]
    nakadi.create_event_type("dead")
    for letter in recorded["letters"]:
        nakadi.publish("dead", [letter])
    arguments = "dead-letters", "list", "--json", "--event-type", "dead"
    listed = command.run(*arguments, nakadi_host=nakadi.url)
    letters = [json.loads(line) for line in listed.out.splitlines()]
    assert [json.loads(letter["raw"]) for letter in letters] == recorded["failed"]
    stored = [recorded["letters"][n] for n in (0, 1, 3)]
    assert list(map(details, letters)) == list(map(details, stored))


def details(letter):
    return {
        name: letter[name] for name in letter.keys() - {"raw", "raw_base64", "piece", "metadata"}
    }


def test_exported_cursors_are_restored(command, nakadi):
    nakadi.create_event_type("orders", partitions=3)
    programs.publish_orders(nakadi, "orders", 0, 9)
    subscription = nakadi.subscribe("orders")
    exported = recording("cursors.json", subscription_id=subscription)
    command.write("cursors.json", json.dumps(exported))
    where = {"nakadi_host": nakadi.url, "subscription_id": subscription}
    assert command.run("cursors", "restore", "cursors.json", "--yes", **where).code == 0
    assert nakadi.lag(subscription) == 3
    assert (
        json.loads(command.run("cursors", "export", **where).out)["cursors"] == exported["cursors"]
    )
