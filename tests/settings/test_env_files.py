"""The arguments that a group inherits from pydantic-settings either work or are refused."""

import inspect
import os
import threading
from pathlib import Path

import pytest
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict

from nakadipy import (
    ConnectorSettings,
    HttpConnector,
    KafkaSettings,
    NakadiClient,
    Settings,
    SettingsError,
    StreamsAppSettings,
    WorkerSettings,
)
from nakadipy.bridge import Bridge, NakadiSink, NakadiSource, ReverseBridge
from nakadipy.streams import StreamsApp, StreamsBuilder
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION

STAGING, PRODUCTION = "http://127.0.0.1:1", "http://127.0.0.1:2"  # never connected to


def write(name, encoding="utf-8", **variables):
    lines = (f"NAKADION_{key.upper()}={value}\n" for key, value in variables.items())
    Path(name).write_text("".join(lines), encoding)


def problems_of(group, **arguments):
    with pytest.raises(SettingsError) as caught:
        group(**arguments)
    return list(caught.value.problems)


@pytest.fixture(autouse=True)
def _files(_isolated):
    write(
        ".env",
        nakadi_host=PRODUCTION,
        batch_limit=99,
        max_workers=99,
        max_handler_secs=99,
        kafka_bootstrap_servers="127.0.0.1:2",
        kafka_linger_ms=99,
    )
    write(
        "staging.env",
        nakadi_host=STAGING,
        subscription_id=SUBSCRIPTION,
        max_handler_secs=7,
        kafka_bootstrap_servers="127.0.0.1:1",
        kafka_retries=7,
    )


@pytest.mark.parametrize("path", ["staging.env", Path("staging.env"), "~/staging.env"])
def test_a_named_file_is_read_in_place_of_the_default_one(path, monkeypatch, tmp_path, logs):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = ConnectorSettings(_env_file=path)
    assert (settings.nakadi_host, settings.batch_limit) == (STAGING, None)
    assert logs.lines == []


def test_code_and_the_environment_win_over_a_named_file(monkeypatch):
    monkeypatch.setenv("NAKADION_MAX_HANDLER_SECS", "8")
    settings = Settings(_env_file="staging.env", event_types=["orders"])
    assert (settings.max_handler_secs, settings.subscription_id) == (8, None)


@pytest.mark.parametrize("nothing", [None, []])
def test_no_file_is_read_if_none_is_wanted(nothing):
    Path(".env").write_text("NAKADION_MAX_WORKERS=99\nNAKADION_ON_ERROR='open")
    assert WorkerSettings(_env_file=nothing).max_workers == 16


def test_a_later_file_wins_as_the_environment_does():
    write("a.env", nakadi_host=PRODUCTION, batch_limit=1, stream_limit=1, access_token_path="a")
    write("b.env", nakadi_base_url=STAGING, batch_limit="", access_token_fixed="b")
    settings = Settings(_env_file=["a.env", "b.env"])
    assert (settings.nakadi_host, settings.batch_limit, settings.stream_limit) == (STAGING, None, 1)
    assert (settings.access_token_path, bool(settings.access_token_fixed)) == (None, True)
    both = KafkaSettings(_env_file=(".env", "staging.env"))
    assert both.kafka == {"linger.ms": "99", "retries": "7"}


@pytest.mark.parametrize("name", ["stagign.env", "folder"])
def test_a_missing_file_is_skipped_with_a_warning_and_nothing_is_read_instead(name, logs):
    Path("folder").mkdir()
    assert WorkerSettings(_env_file=name).max_workers == 16
    assert [line["event"] for line in logs.lines] == [
        f"the env file {name} was not found, and is skipped"
    ]


def test_errors_name_the_file_that_is_at_fault():
    write("a.env", max_workers=0, on_error="'open")
    write("b.env", handler_max_attempts=0)
    Path("huge.env").write_text("#" * 2_000_000)
    Path("loop.env").symlink_to("loop.env")
    assert problems_of(WorkerSettings, _env_file=["a.env", "b.env", "huge.env", "loop.env"]) == [
        "a.env line 2: write NAKADION_ON_ERROR=value, and close any quote",
        "huge.env is over 1 MiB; it should hold only lines of NAME=value",
        "loop.env cannot be read: Too many levels of symbolic links",
        "NAKADION_HANDLER_MAX_ATTEMPTS='0' (in b.env): expected a whole number, 1 or more",
        "NAKADION_MAX_WORKERS='0' (in a.env): expected a whole number, 1 or more",
    ]


def test_a_named_pipe_is_read_once():
    """Secret managers serve an env file through one."""
    os.mkfifo("pipe.env")
    variables = {"kafka_bootstrap_servers": "b:1", "kafka_retries": 1}
    threading.Thread(target=write, args=["pipe.env"], kwargs=variables, daemon=True).start()
    assert KafkaSettings(_env_file="pipe.env").kafka == {"retries": "1"}


def test_a_given_encoding_is_used_for_the_group_and_for_the_rest():
    write(".env", "cp1252", nakadi_host=STAGING, consumer_group="Zürich", dead_letter_path="ü")
    settings = ConnectorSettings(_env_file_encoding="cp1252", subscription_id=SUBSCRIPTION)
    everything = NakadiClient(Recorder(), settings=settings).settings
    assert (everything.consumer_group, everything.dead_letter_path) == ("Zürich", Path("ü"))


@pytest.mark.parametrize("encoding", ["utf-8", "no-such-codec"])
def test_a_wrong_encoding_is_an_error(encoding):
    write(".env", "utf-16", max_workers=2)
    assert problems_of(WorkerSettings, _env_file_encoding=encoding) == [
        f".env cannot be read as {encoding}; correct _env_file_encoding, or leave it out"
    ]


@pytest.mark.parametrize("bad", [True, b"staging.env", [None]])
def test_what_is_no_path_is_refused(bad):
    assert problems_of(WorkerSettings, _env_file=bad) == [
        "_env_file must be a path, a list of paths, or None"
    ]


def test_every_other_argument_of_the_library_is_refused():
    _, *names, _ = inspect.signature(BaseSettings.__init__).parameters
    others = [name for name in names if name not in ("_env_file", "_env_file_encoding")]
    assert {"_secrets_dir", "_env_prefix", "_cli_parse_args"} < set(others)
    assert problems_of(WorkerSettings, **dict.fromkeys(others, "x")) == [
        f"{name} is not supported; of pydantic-settings' arguments, WorkerSettings takes only "
        "_env_file and _env_file_encoding"
        for name in others
    ]


def test_a_subclass_can_name_its_file_and_add_a_source():
    class Own(Settings):
        model_config = SettingsConfigDict(env_file="staging.env")

        @classmethod
        def settings_customise_sources(cls, settings_cls, **usual):
            return (*usual.values(), InitSettingsSource(cls, {"max_workers": 3}))

    assert (Own().nakadi_host, Own().max_workers) == (STAGING, 3)
    assert NakadiClient(Recorder(), settings=Own()).settings.batch_limit is None


@pytest.mark.parametrize(("env_file", "max_handler_secs"), [("staging.env", 7), (None, 600)])
@pytest.mark.parametrize("through_a_connector", [False, True])
def test_a_client_takes_the_rest_from_the_same_file(
    env_file, max_handler_secs, through_a_connector
):
    given = ConnectorSettings(_env_file=env_file, nakadi_host=STAGING, subscription_id=SUBSCRIPTION)
    arguments = {"connector": HttpConnector(given)} if through_a_connector else {"settings": given}
    settings = NakadiClient(Recorder(), **arguments).settings
    assert (settings.max_handler_secs, settings.max_workers) == (max_handler_secs, 16)


def test_a_later_groups_default_file_does_not_override_a_chosen_one():
    groups = [ConnectorSettings(_env_file="staging.env"), Settings(on_error="retry")]
    settings = NakadiClient(Recorder(), settings=groups).settings
    assert (settings.nakadi_host, settings.batch_limit) == (STAGING, None)
    assert settings.on_error == "retry"


@pytest.mark.parametrize("kind", [Bridge, ReverseBridge])
def test_a_bridge_takes_the_rest_from_the_same_file(kind):
    given = ConnectorSettings(_env_file="staging.env")
    settings = kind(topics={"orders": "orders"}, settings=given).settings
    assert (settings.kafka_bootstrap_servers, settings.kafka) == ("127.0.0.1:1", {"retries": "7"})


def test_an_application_takes_the_rest_from_the_same_file():
    builder = StreamsBuilder()
    builder.stream("in").to("out")
    given = KafkaSettings(_env_file="staging.env")
    settings = StreamsApp("app", builder.build(), settings=given).settings
    assert (settings.max_handler_secs, settings.kafka) == (7, {"retries": "7"})


@pytest.mark.parametrize("kind", [NakadiSource, NakadiSink])
def test_an_applications_bridges_take_the_rest_from_its_file(kind):
    given = StreamsAppSettings(_env_file="staging.env")
    (bridge,) = kind.services([kind("orders")], "app", given)
    assert (bridge.settings.nakadi_host, bridge.settings.kafka) == (STAGING, {"retries": "7"})
