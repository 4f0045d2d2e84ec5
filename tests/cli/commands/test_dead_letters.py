import json
import queue
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from nakadipy import (
    DeadLetter,
    DeadLetterEventType,
    DeadLetterFile,
    EventHandler,
    EventTypeDefinition,
    Handler,
    Publisher,
    Reject,
    data_change_event,
)
from nakadipy.bridge import Bridge, BridgeSettings, ReverseBridge
from tests.helpers.command import ROOT
from tests.helpers.scripted import line, stream
from tests.helpers.waiting import wait_until

RELEASED = ROOT / "tests" / "data" / "dead-letters-format-1.jsonl"
LETTERS = list(map(DeadLetter.from_json, RELEASED.read_bytes().splitlines()))


def eid(n):
    return f"0000000a-0000-4000-8000-00000000000{n}"


def test_letters_are_counted_by_source_and_error(command):
    counted = command.run("dead-letters", "count", dead_letter_path=RELEASED)
    assert [line.split() for line in counted.out.splitlines()] == [
        ["SOURCE", "ERROR", "LETTERS", "FIRST", "LAST"],
        ["orders", "TimeoutError", "2", "2026-01-01T03:04:05Z", "2026-01-03T03:04:05Z"],
        ["orders", "KeyError", "1", *["2026-01-02T03:04:05Z"] * 2],
        ["order-totals", "EventRefusedError", "1", *["2026-01-04T03:04:05Z"] * 2],
        ["unknown", "UnparsableBatchError", "1", *["2026-01-05T03:04:05Z"] * 2],
        ["5", "dead", "letters."],
    ]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ((), [1, 2, 3, 4, 5]),
        (("--eid", eid(2).upper(), "--eid", eid(4), "--eid", eid(5)), [2, 4, 5]),
        (("--error", "NO ANSWER", "--error", "eventrefused"), [1, 3, 4]),
        (("--error", "timeout", "--since", "2026-01-02"), [3]),
    ],
)
def test_a_letter_is_listed_if_it_passes_every_filter(command, filters, expected):
    listed = command.run("dead-letters", "list", RELEASED, *filters)
    eids = [line.split()[1] for line in listed.out.splitlines()[1:]]
    assert (listed.code, eids) == (0, list(map(eid, expected)))


def listed_reasons(command):
    lines = command.run("dead-letters", "list", "dead").out.splitlines()[1:]
    return [row.split(maxsplit=3)[3] for row in lines]


@dataclass
class Numbered:
    n: int


class Failing(Handler[Numbered]):
    def handle(self, events, info):
        raise queue.Full("no room")


class Rejecting(EventHandler[dict]):
    def handle(self, event, info):
        raise Reject("no address")


def test_a_list_gives_a_consumers_reasons_without_the_place(command, server, start):
    policy = {"on_error": "dead_letter", "dead_letter_path": "dead", "handler_max_attempts": 1}
    broken = line(3, [{"n": 7}]).replace(b":7}", b":007}")
    server.streams.answer(stream(line(1, [{"n": 1}]), line(2, [{"n": "two"}]), broken))
    client = start(Failing(), **policy)
    server.wait_for_commit(3)
    client.stop()
    assert client.join(30)
    server.streams.answer(stream(line(4)))
    start(Rejecting(), **policy)
    server.wait_for_commit(4, "stream-2")
    # Here the place is a part of the user's own message, which must stay whole.
    quoting = f"on_tick failed: the batch at {LETTERS[1].cursor} is odd"
    DeadLetterFile("dead").write([replace(LETTERS[1], error=quoting)])

    assert [reason.split(": ")[0] for reason in listed_reasons(command)] == [
        "Full",
        "does not fit the event class",
        "is not a batch",
        "Reject",
        "on_tick failed",
    ]


def test_a_list_gives_the_bridges_reasons_without_the_place(command, nakadi, admin, kafka):
    topic = kafka.topic("orders")
    kafka.send(topic, [("k", [1])])
    nakadi.create_event_type(topic)
    nakadi.publish(topic, [{"n": 1}])
    settings = BridgeSettings(
        nakadi_host=nakadi.url,
        subscription_id=admin.subscriptions.create("shop", topic, read_from="begin").id,
        kafka_bootstrap_servers=kafka.address,
        bridge_topics=[f"{topic}={topic}"],
        bridge_key="id",
        on_error="dead_letter",
        dead_letter_path="dead",
    )
    for kind in (Bridge, ReverseBridge):
        with kind(settings=settings) as bridge:
            wait_until(lambda: bridge.metrics().dead_lettered_events, 60)

    to_kafka, to_nakadi = listed_reasons(command)
    assert to_kafka == "cannot go to Kafka: its key field id is missing"
    assert to_nakadi.startswith("it or its metadata is not a JSON object")


def test_released_letters_are_written_again_as_they_were(command):
    assert command.run("dead-letters", "list", RELEASED, "--json").out == RELEASED.read_text()


def test_an_event_type_is_read_like_a_file(command, nakadi, admin):
    nakadi.create_event_type("dead", partitions=2)
    large = replace(LETTERS[0], raw=b"x" * 1_500_000, traceback="\U0001f600" * 16_100)
    DeadLetterEventType(admin, "dead").write([large, *LETTERS[1:]])
    options = ("--event-type", "dead", "--error", "timeout", "--json")
    listed = command.run("dead-letters", "list", *options, nakadi_host=nakadi.url)
    assert set(map(DeadLetter.from_json, listed.out.splitlines())) == {large, LETTERS[2]}
    assert list(admin.subscriptions.list()) == []


def test_a_selection_is_replayed_and_an_eid_that_is_not_there_is_named(command):
    replay = command.run("replay", "app:show", RELEASED, "--error", "timeout")
    assert (replay.code, replay.out) == (0, "1\n3\n")
    replay = command.run("replay", "app:show", RELEASED, "--eid", eid(2), "--eid", eid(9))
    assert (replay.code, replay.out) == (1, "2\n")
    assert f"no dead letter matches --eid {eid(9)};" in replay.err


def test_a_reverse_bridges_letter_is_published_and_not_replayed(command, shell, nakadi):
    assert "Publish it again" in command.run("replay", "app:show", RELEASED, "--eid", eid(4)).err
    nakadi.create_event_type("totals")
    line = "nakadipy dead-letters list --error schema --events | nakadipy publish totals -"
    assert shell(line, nakadi_host=nakadi.url, dead_letter_path=RELEASED).code == 0
    assert nakadi.events("totals") == [{"metadata": {"eid": eid(4)}, "n": 4}]


def test_what_is_no_event_is_left_out_of_the_events_and_named(command):
    listed = command.run("dead-letters", "list", RELEASED, "--events")
    assert [json.loads(line)["n"] for line in listed.out.splitlines()] == [1, 2, 3, 4]
    assert (listed.code, "not a JSON object: the whole line" in listed.err) == (1, True)


def test_the_traceback_is_shown_and_a_replay_that_fails_renews_it(command):
    command.write("events.jsonl", '{"text": "boom"}')
    command.run("run", "app:fail", "--local", "events.jsonl", on_error="dead_letter")
    shown = command.run("dead-letters", "show", "dead-letters.jsonl").out
    assert 'event       {"text":"boom"}\n    Traceback' in shown
    assert 'raise ValueError(events[0]["text"])' in shown
    command.run("replay", "app:show", "dead-letters.jsonl", "--failed", "again.jsonl")
    assert DeadLetter.from_json(Path("again.jsonl").read_bytes()).traceback.endswith(
        "KeyError: 'n'"
    )


@pytest.mark.parametrize("form", ["count", "list", "list --json", "list --events", "show"])
def test_no_text_of_a_letter_can_drive_a_terminal(command, form):
    text = "[red]\x1b]0;x\x07\x9b\r\u202e"
    raw = json.dumps({"metadata": {"eid": text}}, ensure_ascii=False).encode()
    letter = replace(LETTERS[3], raw=raw, error=text, error_kind=text, traceback=text)
    DeadLetterFile("dead").write([replace(letter, subscription_id=f"{text}:0")])
    out = command.run("dead-letters", *form.split(), "dead").out
    assert "[red]" in out
    assert out.replace("\n", "").isprintable()


def test_an_unreadable_record_is_named_and_the_rest_are_counted(command):
    command.write("dead", '{"format":1,"fail\n' + RELEASED.read_text())
    counted = command.run("dead-letters", "count", "dead", "--json")
    assert (counted.code, json.loads(counted.out)["letters"]) == (1, 5)
    assert "dead, line 1" in counted.err


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "name a file"),
        ((RELEASED, "--error", ""), "it is empty"),
        ((RELEASED, "--json", "--events"), "not both"),
    ],
)
def test_bad_usage_is_explained(command, arguments, complaint):
    listed = command.run("dead-letters", "list", *arguments)
    assert (listed.code, listed.out, complaint in listed.err) == (2, "", True)


ROUTED = """
    import os
    from nakadipy import DataChange, EventInfo, Publisher, Reject, Router

    router = Router()
    shipments = Publisher("shipments")

    @router.on("orders")
    async def ordered(order: dict, info: EventInfo) -> None:
        for _ in range(2):
            await shipments.publish_async([{"order": order["n"]}], caused_by=info)
        if "MENDED" not in os.environ:
            raise Reject("no address")

    @router.on("customers")
    def changed(change: DataChange, info: EventInfo) -> None:
        print(change.data["id" if "MENDED" in os.environ else "key"])
"""


def test_a_router_replays_its_letters_and_repeats_their_follow_ups_eids(command, nakadi, admin):
    for name, category in (
        ("orders", "business"),
        ("customers", "data"),
        ("shipments", "business"),
    ):
        admin.event_types.create(
            EventTypeDefinition(name=name, owning_application="shop", category=category)
        )
    Publisher("orders", admin).publish([{"n": 1}])
    Publisher("customers", admin).publish([data_change_event("create", "customer", {"id": 7})])
    command.write("routed.py", ROUTED)
    where = {"nakadi_host": nakadi.url, "dead_letter_path": "dead"}
    subscription = admin.subscriptions.create("shop", ["orders", "customers"], read_from="begin")
    policy = {"on_error": "dead_letter", "handler_max_attempts": 1, "batch_flush_timeout_secs": 1}
    run = ("run", "routed:router", "--until-caught-up")
    assert command.run(*run, subscription_id=subscription.id, **policy, **where).code == 0
    letters = map(DeadLetter.from_json, Path("dead").read_bytes().splitlines())
    assert {it.error_kind: it.traceback.splitlines()[1].split()[-1] for it in letters} == {
        "Reject": "ordered",
        "KeyError": "changed",
    }

    for error, printed in (("no address", ""), ("KeyError", "7\n")):
        replay = command.run(
            "replay", "routed:router", "--error", error, env={"MENDED": "1"}, **where
        )
        assert (replay.code, replay.out) == (0, printed)
    eids = [event["metadata"]["eid"] for event in nakadi.events("shipments")]
    assert (len(set(eids)), eids[:2]) == (2, eids[2:])
