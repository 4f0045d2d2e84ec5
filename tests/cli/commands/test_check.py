import json

import pytest

from dev.kafka_broker import reserve_port
from nakadipy import SettingsError
from nakadipy.cli.commands.check import check_all
from nakadipy.local import LocalNakadi
from tests.helpers.scripted import SUBSCRIPTION, problem, reply


def statuses(process):
    return [item["status"] for item in json.loads(process.out)["checks"]]


@pytest.fixture
def check(monkeypatch, capsys):
    """In this process, which is quicker. Gives the exit code and the report."""

    def run(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"NAKADION_{name.upper()}", str(value))
        return check_all(None, as_json=True), json.loads(capsys.readouterr().out)

    return run


def test_it_names_each_origin_and_masks_secrets(command, nakadi, orders):
    nakadi.accept_tokens("s3cret")
    where = orders([1], [2]).where
    saved = "NAKADION_BATCH_LIMIT=7\r\nNAKADION_ACCESS_TOKEN_FIXED=s3cret\r\nNAKADION_EVENT_TYPES=a"
    (command.folder / ".env").write_bytes(saved.encode("utf-16"))
    process = command.run("check", **where)
    rows = [line.split() for line in process.out.splitlines()]
    assert process.code == 0
    assert ["NAKADION_BATCH_LIMIT", "7", ".env"] in rows
    assert ["NAKADION_ACCESS_TOKEN_FIXED", "***", ".env"] in rows
    assert ["NAKADION_NAKADI_HOST", nakadi.url, "environment"] in rows
    assert not any("NAKADION_EVENT_TYPES" in row for row in rows)  # the id silences it
    assert rows[4] == ["slots", "ok", "2", "of", "2", "free"]
    assert "s3cret" not in process.out + process.err


def test_the_results_come_first_and_only_json_lists_the_defaults(check, orders, capsys):
    _, report = check(**orders().where)
    check_all(None, as_json=False)
    out, err = capsys.readouterr()
    results, settings = (part.splitlines() for part in out.split("\n\n"))
    names = [item["name"] for item in report["checks"]]
    defaults = [item for item in report["settings"] if item["origin"] == "default"]
    assert [line.split()[0] for line in results] == ["CHECK", *names]
    assert len(settings[1:-1]) == len(report["settings"]) - len(defaults)
    assert settings[-1].startswith(f"{len(defaults)} more settings have their defaults")
    assert err == ""


@pytest.fixture
def stream_application(command, nakadi, broker_address):
    command.write(
        ".env",
        f"""
        NAKADION_NAKADI_HOST={nakadi.url}
        NAKADION_KAFKA_BOOTSTRAP_SERVERS={broker_address}
        NAKADION_APPLICATION_ID=revenue
        """,
    )


@pytest.mark.parametrize("settings", [{}, {"owning_application": "shop"}], ids=["plain", "owned"])
def test_a_stream_application_needs_no_subscription(check, stream_application, settings):
    code, report = check(**settings)
    assert (code, report["ok"]) == (0, True)
    assert [item["status"] for item in report["checks"]] == ["ok", "ok", "skipped", "skipped", "ok"]
    reason = "a stream application (NAKADION_APPLICATION_ID) subscribes by itself"
    assert report["checks"][2:4] == [
        {"name": name, "status": "skipped", "detail": reason, "remedy": None}
        for name in ("subscription", "slots")
    ]


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"application_id": ""}, 2),
        ({"kafka_bootstrap_servers": ""}, 2),
        ({"subscription_id": SUBSCRIPTION}, 1),
    ],
    ids=["a consumer", "no Kafka", "an unknown id"],
)
def test_an_application_id_excuses_no_faulty_subscription(
    check, stream_application, settings, code
):
    found, report = check(**settings)
    assert (found, report["checks"][2]["status"]) == (code, "failed")


def test_a_stream_applications_own_settings_must_be_valid(check, stream_application):
    with pytest.raises(SettingsError, match="NAKADION_APPLICATION_ID"):
        check(application_id="shop revenue")


def test_a_stream_application_is_told_how_to_find_its_subscription(check, nakadi):
    _, report = check(nakadi_host=nakadi.url)
    assert "stream application" not in report["checks"][2]["detail"]
    _, report = check(application_id="revenue")
    assert report["checks"][2]["detail"].endswith("nakadipy subscriptions list")


def test_it_creates_no_subscription(command, nakadi, admin):
    nakadi.create_event_type("orders")
    described = {"nakadi_host": nakadi.url, "owning_application": "shop", "event_types": "orders"}
    process = command.run("check", "--json", **described)
    assert (process.code, statuses(process)) == (0, ["ok"] * 4)
    assert list(admin.subscriptions.list()) == []


def test_a_refused_token_comes_with_its_remedy(command, nakadi, orders):
    nakadi.accept_tokens("right")
    process = command.run("check", "--json", access_token_fixed="s3cret", **orders().where)
    assert (process.code, statuses(process)) == (1, ["ok", "failed", "skipped", "skipped"])
    assert "NAKADION_ACCESS_TOKEN" in json.loads(process.out)["checks"][1]["remedy"]
    assert "s3cret" not in process.out + process.err


def test_a_host_that_is_down_fails_first(command):
    with LocalNakadi() as gone:
        pass
    process = command.run("check", "--json", nakadi_host=gone.url)
    assert (process.code, statuses(process)) == (1, ["failed", "skipped", "skipped", "skipped"])


def test_no_free_slot_is_a_failure(command, orders, admin):
    subscription = orders()
    with admin.batches(subscription.id):
        process = command.run("check", **subscription.where)
    assert process.code == 1
    assert "no free slot" in process.out
    assert "would stand by" in process.out


def test_bad_settings_end_with_2(command):
    process = command.run("check", "--json")
    assert (process.code, statuses(process)) == (2, ["failed"])
    assert "NAKADION_NAKADI_HOST is not set" in process.err


def test_kafka_is_tried_even_if_nakadi_fails(check, nakadi, broker_address):
    code, report = check(nakadi_host=nakadi.url, kafka_bootstrap_servers=broker_address)
    found = [item["status"] for item in report["checks"]]
    assert (code, found) == (2, ["ok", "ok", "failed", "skipped", "ok"])


def test_kafka_alone_needs_no_nakadi(command, broker_address):
    process = command.run("check", kafka_bootstrap_servers=broker_address, kafka_linger_ms=5)
    rows = [line.split() for line in process.out.splitlines()]
    assert (process.code, process.err) == (0, "")
    assert ["NAKADION_KAFKA_LINGER_MS", "5", "environment"] in rows
    assert rows[5] == ["kafka", "ok", broker_address, "answers"]


def test_brokers_that_are_down_come_with_cause_and_remedy(check, orders, monkeypatch, logs):
    monkeypatch.setattr("nakadipy.kafka.admin._TIMEOUT_SECS", 0.5)
    address = f"127.0.0.1:{reserve_port()}"
    code, report = check(
        **orders().where, kafka_bootstrap_servers=address, kafka_sasl_password="s3cret"
    )
    *others, finding = report["checks"]
    assert (code, {item["status"] for item in others}, finding["status"]) == (1, {"ok"}, "failed")
    assert finding["detail"].startswith(f"cannot reach Kafka at {address}")
    assert "Connection refused" in finding["detail"]
    assert "NAKADION_KAFKA_BOOTSTRAP_SERVERS" in finding["remedy"]
    assert "s3cret" not in f"{report}{logs.lines}"


def test_bad_settings_of_nakadi_and_kafka_are_named_together(check):
    with pytest.raises(SettingsError) as raised:
        check(batch_limit=5, kafka_sasl_username="shop")
    assert [problem.split()[0] for problem in raised.value.problems] == [
        "NAKADION_NAKADI_HOST",
        "NAKADION_KAFKA_BOOTSTRAP_SERVERS",
    ]


def test_it_warns_that_nakadis_dead_letter_mode_skips_events(check, nakadi, admin):
    nakadi.create_event_type("orders")
    annotations = {
        "nakadi.zalando.org/subscription-max-event-send-count": "3",
        "nakadi.zalando.org/subscription-unprocessable-event-policy": "SKIP_EVENT",
    }
    subscription = admin.subscriptions.create("shop", "orders", annotations=annotations)
    code, report = check(nakadi_host=nakadi.url, subscription_id=subscription.id)
    assert (code, [item["status"] for item in report["checks"]]) == (0, [*["ok"] * 4, "warning"])
    assert "(SKIP_EVENT): it skips an event" in report["checks"][-1]["detail"]


def test_a_gateway_may_ask_for_the_token_with_a_403_of_its_own(check, server):
    server.others.answer(reply(403, b"<html>Forbidden</html>"), reply(200, {"items": []}))
    server.others.answer(then=problem(404))
    _, report = check(nakadi_host=server.url, subscription_id=SUBSCRIPTION)
    assert [item["status"] for item in report["checks"]] == ["ok", "ok", "failed", "skipped"]
