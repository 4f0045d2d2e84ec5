"""Whatever names the real Nakadi, the code of a test or of a local run does not reach it."""

import json
import os
import sys
from pathlib import Path

import pytest

from nakadipy import (
    AfterBatchAction,
    Handler,
    HttpConnector,
    NakadiError,
    NoEventTypeError,
    Publisher,
    Router,
    Settings,
    SettingsError,
    business_event,
)
from nakadipy.local import LocalNakadi
from nakadipy.settings.sources import ACCESS_TOKENS, OAUTH
from nakadipy.streams import StreamsBuilder, StreamsError
from nakadipy.support.sandbox import HIDDEN_SETTINGS
from nakadipy.testing import HandlerDriver, NakadiFixture, TopologyTestDriver, call_handler

APP = """
    import atexit, subprocess, sys
    from nakadipy import AfterBatchAction, HttpConnector, Publisher, Settings
    from nakadipy.streams import StreamsBuilder

    at_import = Publisher("shipments")
    CHILD = "from nakadipy import Publisher; Publisher('shipments').publish([{'by': 'child'}])"

    def ship(events, info):
        at_import.publish([{"by": "import"}])
        Publisher("shipments").publish([{"by": "call"}])
        subprocess.run([sys.executable, "-c", CHILD], check=True)
        return AfterBatchAction.CONTINUE

    def stubborn(events, info):
        connector = HttpConnector(Settings(nakadi_host=events[0]["host"]))
        Publisher("shipments", connector).publish([{"by": "code"}])
        atexit.register(lambda: Publisher("shipments").publish([{"by": "exit"}]))
        return AfterBatchAction.CONTINUE

    topology = StreamsBuilder()
    topology.stream("orders").foreach(lambda key, value: at_import.publish([value]))
"""


@pytest.fixture(autouse=True)
def production(server, monkeypatch):
    """A server that is Nakadi, token server and proxy to the settings, and must hear nothing."""
    Path(".env").write_text(
        f"NAKADION_NAKADI_BASE_URL={server.url}/\nNAKADION_OAUTH_TOKEN_URL={server.url}/token\n"
        "NAKADION_OAUTH_CLIENT_ID=shop\nNAKADION_OAUTH_CLIENT_SECRET=real\n"
    )
    monkeypatch.setenv("HTTP_PROXY", server.url)
    yield server
    assert server.accepted == 0


def shipping(publisher=None):
    def ship(events, info):
        (publisher or Publisher("shipments")).publish(events)
        return AfterBatchAction.CONTINUE

    return ship


def test_every_credential_is_hidden():
    assert {*ACCESS_TOKENS, *OAUTH} <= set(HIDDEN_SETTINGS)


@pytest.mark.parametrize("made", ["before", "within", "with other file", "with host in code"])
def test_a_handlers_events_go_to_the_fixture_of_each_test(made, production):
    Path("other.env").write_text(f"NAKADION_NAKADI_HOST={production.url}")
    settings = {
        "before": Settings(),
        "with other file": Settings(_env_file="other.env"),
        "with host in code": Settings(nakadi_host=production.url),
    }.get(made)
    publisher = settings and Publisher("shipments", HttpConnector(settings))
    for number in (1, 2):
        with NakadiFixture() as nakadi:
            nakadi.publish("orders", [{"n": number}])
            nakadi.drain(shipping(publisher))
            nakadi.drain(shipping(publisher))  # which does not read the shipments
            (event,) = nakadi.events("shipments")
        assert (event["n"], event["metadata"]["event_type"]) == (number, "shipments")


def test_a_connection_that_is_open_already_is_not_used(nakadi, monkeypatch):
    monkeypatch.delenv("HTTP_PROXY")
    Path(".env").write_text(f"NAKADION_NAKADI_HOST={nakadi.url}")
    nakadi.create_event_type("shipments")
    with Publisher("shipments") as publisher:
        publisher.publish([{"n": 1}])
        with NakadiFixture() as fixture:
            fixture.create_event_type("shipments")
            publisher.publish([{"n": 2}])
            assert fixture.events("shipments") == [{"n": 2}]
    assert nakadi.events("shipments") == [{"n": 1}]


def test_a_host_beyond_loopback_is_diverted_although_only_code_names_it(production):
    # Were it not, the request would go to the proxy, which is this test's own server.
    with NakadiFixture() as nakadi:
        connector = HttpConnector(Settings(nakadi_host="http://nakadi.invalid"))
        Publisher("prices", connector).publish([business_event({}, partition_compaction_key="a")])
        assert len(nakadi.events("prices")) == 1


def test_it_needs_no_settings_and_leaves_the_environment_as_it_was():
    Path(".env").unlink()
    before = dict(os.environ)
    with NakadiFixture() as outer:
        outer.accept_tokens("only-this")
        with NakadiFixture() as inner:
            Publisher("shipments").publish([{"n": 1}])
        Publisher("shipments").publish([{"n": 2}])
        assert [[e["n"] for e in each.events("shipments")] for each in (inner, outer)] == [[1], [2]]
    assert dict(os.environ) == before


def test_the_tests_own_connectors_and_servers_behave_as_ever():
    with NakadiFixture() as nakadi, LocalNakadi() as other:
        other.create_event_type("orders")
        Publisher("orders", HttpConnector(Settings(nakadi_host=other.url))).publish([{"n": 1}])
        assert other.events("orders") == [{"n": 1}]
        with pytest.raises(NoEventTypeError):
            Publisher("orders", nakadi.connector()).publish([{"n": 1}])


def test_a_plain_broker_has_no_way_in_without_a_token(nakadi, monkeypatch):
    monkeypatch.delenv("HTTP_PROXY")
    nakadi.accept_tokens("only-this")
    settings = Settings(nakadi_host=f"{nakadi.url}/sandbox", _env_file=None)
    with HttpConnector(settings) as connector, pytest.raises(NakadiError, match="401"):
        connector.publish_once("orders", [b"{}"])


def test_a_publisher_that_outlives_its_test_does_not_fall_back_to_production():
    publisher = Publisher("shipments")
    with NakadiFixture():
        publisher.publish([{"n": 1}])
    with pytest.raises(NakadiError, match="embedded broker that has closed"):
        publisher.publish([{"n": 2}])


def test_a_driver_refuses_requests_unless_a_fixture_takes_them():
    class Starting(Handler):
        handle = staticmethod(shipping())

        def on_start(self):
            Publisher("shipments").publish([{"n": 0}])

    for handler in (shipping(), Starting):
        with pytest.raises(SettingsError, match="add the pytest fixture"):
            call_handler(handler, [{"n": 1}])
    with NakadiFixture() as nakadi:
        call_handler(Starting, [{"n": 1}])
        assert [event["n"] for event in nakadi.events("shipments")] == [0, 1]


def test_a_drivers_block_covers_what_runs_between_its_calls():
    with HandlerDriver(shipping()), pytest.raises(SettingsError, match="add the pytest fixture"):
        Publisher("shipments").publish([{"n": 1}])


def test_publishing_from_an_event_loop_is_diverted_too():
    publisher = Publisher("shipments")

    async def ship(event, info):
        await publisher.publish_async([{"n": event["n"]}], caused_by=info)

    with publisher, NakadiFixture() as nakadi:
        nakadi.publish("orders", [{"n": 1}])
        nakadi.drain(Router(ship))
        assert [event["n"] for event in nakadi.events("shipments")] == [1]


def test_the_topology_driver_refuses_requests_too():
    builder = StreamsBuilder()
    builder.stream("orders").foreach(lambda key, value: Publisher("shipments").publish([value]))
    driver = TopologyTestDriver(builder.build())
    with driver, pytest.raises(StreamsError, match="add the pytest fixture"):
        driver.send("orders", "a", {"n": 1})


def test_the_pytest_fixture_covers_imports_and_child_processes(command):
    command.write("app.py", APP)
    command.write(
        "test_app.py",
        """
        import os
        from app import ship

        def test_it(monkeypatch, nakadi):
            nakadi.publish("orders", [{"n": 1}])
            nakadi.drain(ship)
            assert [e["by"] for e in nakadi.events("shipments")] == ["import", "call", "child"]
            monkeypatch.setenv("NAKADION_NAKADI_HOST", nakadi.url)

        def test_nothing_is_left():
            assert not [name for name in os.environ if name.startswith("NAKADION_")]
        """,
    )
    assert "2 passed" in command.run("-m", "pytest", "-q", program=sys.executable).out


def published(process):
    lines = [json.loads(line) for line in process.err.splitlines() if line.startswith('{"')]
    return [json.loads(line["json"])["by"] for line in lines if line["event"] == "published"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("run", "app:ship"), ["import", "call", "child"]),
        (("run", "app:stubborn"), ["code"]),
        (("streams", "run", "app:topology"), ["file"]),
    ],
)
def test_a_local_run_keeps_and_shows_what_is_published(command, production, arguments, expected):
    command.write("app.py", APP)
    host = production.url.replace("127.0.0.1", "localhost")
    command.write("orders.jsonl", json.dumps({"by": "file", "host": host}))
    process = command.run(*arguments, "--local", "orders.jsonl", "--log-level", "debug")
    assert (process.code, published(process)) == (0, expected)
    assert f'"event_type": "shipments", "events": {len(expected)}' in process.err


def test_a_driver_reaches_a_plain_broker_that_the_test_has_named_in_a_variable(monkeypatch):
    monkeypatch.delenv("HTTP_PROXY")
    Path(".env").unlink()
    with LocalNakadi() as broker:
        broker.create_event_type("shipments")
        monkeypatch.setenv("NAKADION_NAKADI_HOST", broker.url)
        call_handler(shipping(), [{"n": 1}])
        assert broker.events("shipments") == [{"n": 1}]


@pytest.mark.parametrize("conftest", ["", "import app"])
def test_a_modules_publisher_needs_no_host_under_pytest(command, conftest):
    Path(".env").unlink()
    command.write("app.py", APP)
    command.write("conftest.py", conftest)
    command.write(
        "test_app.py",
        """
        import pytest
        from app import at_import
        from nakadipy import Publisher, SettingsError

        def test_without_the_fixture_a_host_is_still_needed():
            for use in (lambda: at_import.publish([{}]), lambda: Publisher("shipments")):
                with pytest.raises(SettingsError, match="NAKADION_NAKADI_HOST"):
                    use()

        @pytest.mark.parametrize("n", [1, 2])
        def test_each_fixture_gets_its_own_events(nakadi, n):
            at_import.publish([{"n": n}])
            assert [event["n"] for event in nakadi.events("shipments")] == [n]
        """,
    )
    assert "3 passed" in command.run("-m", "pytest", "-q", program=sys.executable).out
