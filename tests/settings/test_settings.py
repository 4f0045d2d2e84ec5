import re
import traceback
import uuid
from pathlib import Path

import pytest

from nakadipy import (
    ConnectorSettings,
    HttpConnector,
    NakadiClient,
    Settings,
    SettingsError,
    StreamParameters,
    StreamsAppSettings,
    WorkerSettings,
)
from nakadipy.settings import BridgeSettings
from nakadipy.settings.kafka import SCOPES
from tests.helpers.command import ROOT
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION

HOST = "http://127.0.0.1:1"  # never connected to
OAUTH = {"oauth_token_url": f"{HOST}/token", "oauth_client_id": "shop"}


@pytest.fixture
def environment(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"NAKADION_{name}", value)

    return set_variables


def problems_of(build):
    with pytest.raises(SettingsError) as caught:
        build()
    return list(caught.value.problems)


def test_nakadions_variables_become_nakadis_parameters(environment):
    environment(
        NAKADI_HOST=HOST,
        MAX_UNCOMMITED_EVENTS="500",
        BATCH_LIMIT="50",
        BATCH_FLUSH_TIMEOUT_SECS="7",
        BATCH_TIMESPAN_SECS="3",
        STREAM_TIMEOUT_SECS="600",
        STREAM_LIMIT="9000",
        STREAM_KEEP_ALIVE_LIMIT="4",
        COMMIT_TIMEOUT_SECS="20",
        PARTITIONS="orders:0, orders:1",
    )
    assert ConnectorSettings.from_env().stream_parameters() == StreamParameters(
        batch_limit=50,
        max_uncommitted_events=500,
        batch_flush_timeout=7,
        batch_timespan=3,
        stream_limit=9000,
        stream_timeout=600,
        stream_keep_alive_limit=4,
        commit_timeout=20,
        partitions=(("orders", "0"), ("orders", "1")),
    )


def test_worker_settings_need_no_host():
    assert WorkerSettings().model_dump() == {
        "handler_max_attempts": 3,
        "handler_backoff_secs": None,
        "handler_max_backoff_secs": None,
        "max_events_per_sec": None,
        "on_error": "stop",
        "max_failures_in_a_row": 10,
        "dead_letter_path": None,
        "dead_letter_event_type": None,
        "use_concurrent_worker": False,
        "max_workers": 16,
        "max_streams": None,
        "worker_buffer_size": 10,
        "worker_buffer_bytes": 64_000_000,
        "commit_strategy": None,
        "metrics_port": None,
        "metrics_host": "0.0.0.0",
        "lag_interval_secs": 15,
        "max_handler_secs": 600,
    }


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({}, 100),
        ({"commit_strategy": "background"}, 1000),
        ({"commit_strategy": "background", "batch_limit": 100}, 10_000),
        ({"commit_strategy": "background", "batch_limit": 1000}, 20_000),
        ({"use_concurrent_worker": True, "commit_strategy": "each_batch"}, 160),
        ({"use_concurrent_worker": True, "batch_limit": 100, "max_workers": 40}, 40_000),
        ({"use_concurrent_worker": True, "max_uncommitted_events": 5}, 5),
    ],
)
def test_an_unset_limit_is_high_enough_for_threads_and_background_commits(settings, limit):
    made = Settings(nakadi_host=HOST, **settings)
    assert (made.uncommitted_limit, made.window) == (limit, limit)


def test_code_wins_over_the_environment_which_wins_over_the_file(environment):
    Path(".env").write_text(
        "NAKADION_NAKADI_HOST=http://file\nNAKADION_BATCH_LIMIT=1\nNAKADION_STREAM_LIMIT=11\n"
    )
    environment(NAKADI_BASE_URL=HOST, BATCH_LIMIT="broken", CONSUMER_GROUP="")
    settings = Settings(batch_limit=3)
    assert (settings.nakadi_host, settings.batch_limit, settings.stream_limit) == (HOST, 3, 11)
    assert settings.consumer_group is None


def test_an_empty_variable_hides_the_files_value(environment):
    Path(".env").write_text("NAKADION_BATCH_LIMIT=5")
    environment(NAKADI_HOST=HOST, NAKADI_BASE_URL="", BATCH_LIMIT="")
    assert (Settings().nakadi_host, Settings().batch_limit) == (HOST, None)


def test_the_stronger_source_decides_between_two_ways_to_say_one_thing(environment, logs):
    Path(".env").write_text("NAKADION_ACCESS_TOKEN_PATH=file\nNAKADION_EVENT_TYPES=a")
    environment(NAKADI_HOST=HOST, ACCESS_TOKEN_FIXED="t", SUBSCRIPTION_ID=SUBSCRIPTION)
    assert (Settings().access_token_path, Settings().event_types) == (None, ())
    in_code = Settings(access_token_path="mine", event_types=["b"])
    assert (in_code.access_token_fixed, in_code.subscription_id) == (None, None)
    assert logs.lines == []


@pytest.mark.parametrize("through_a_connector", [False, True])
def test_one_groups_variables_never_override_anothers_code(environment, through_a_connector):
    environment(NAKADI_HOST=HOST, SUBSCRIPTION_ID=str(uuid.uuid4()), BATCH_LIMIT="99")
    first = ConnectorSettings(subscription_id=SUBSCRIPTION, batch_limit=7)
    second = Settings(on_error="retry")
    if through_a_connector:
        client = NakadiClient(Recorder(), connector=HttpConnector(first), settings=second)
    else:
        client = NakadiClient(Recorder(), settings=[first, second])
    assert client.subscription_id == SUBSCRIPTION
    assert (client.settings.batch_limit, client.settings.on_error) == (7, "retry")


def test_one_error_lists_every_bad_variable_with_its_value(environment):
    Path(".env").write_text("NAKADION_ON_ERROR=ignore\n")
    environment(
        BATCH_LIMIT="100",
        MAX_UNCOMMITED_EVENTS="10",
        STREAM_LIMIT="-1",
        MAX_WORKERS="0",
        USE_CONCURRENT_WORKER="maybe",
        EVENT_TYPES="a b,c d",
        SUBSCRIPTION_ID="orders",
    )
    problems = problems_of(lambda: NakadiClient.from_env(Recorder()))
    assert sorted(problem.partition(": ")[0] for problem in problems) == [
        "NAKADION_EVENT_TYPES='a b,c d'",
        "NAKADION_MAX_UNCOMMITED_EVENTS='10'",
        "NAKADION_MAX_WORKERS='0'",
        "NAKADION_NAKADI_HOST is not set",
        "NAKADION_ON_ERROR='ignore' (in .env)",
        "NAKADION_STREAM_LIMIT='-1'",
        "NAKADION_SUBSCRIPTION_ID='orders'",
        "NAKADION_USE_CONCURRENT_WORKER='maybe'",
    ]
    assert "NAKADION_MAX_WORKERS='0': expected a whole number, 1 or more" in problems


def test_every_setting_can_say_what_it_expects():
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []


@pytest.mark.parametrize("given", [{}, {"OWNING_APPLICATION": "shop"}, {"EVENT_TYPES": "orders"}])
def test_a_client_needs_a_subscription_or_the_means_to_find_one(environment, given):
    environment(**given)
    host, subscription = sorted(problems_of(lambda: NakadiClient.from_env(Recorder())))
    assert host.startswith("NAKADION_NAKADI_HOST is not set")
    assert "NAKADION_OWNING_APPLICATION and NAKADION_EVENT_TYPES" in subscription
    in_code = Settings(nakadi_host=HOST)
    assert problems_of(lambda: NakadiClient(Recorder(), settings=in_code)) == [subscription]


@pytest.mark.parametrize(
    "variables",
    [
        {"ACCESS_TOKEN_FIXED": "Bearer hunter2"},
        {"ACCESS_TOKEN_FIXED": "hunter2", "ACCESS_TOKEN_PATH": "token"},
        {"NAKADI_HOST": "https://me:hunter2@127.0.0.1"},
        {"NAKADI_HOST": "me:hunter2@127.0.0.1"},
        {"OAUTH_FORM_FIELDS": "username=me,password=hunter2"},
        {"OAUTH_TOKEN_URL": "https://me:hunter2@127.0.0.1", "OAUTH_CLIENT_SECRET": "hunter2"},
        {"NAKADI_HOST": "https://me:hunter2#x/y@127.0.0.1"},
        {"NAKADI_HOST": "https://127.0.0.1?access_token=hunter2"},
    ],
)
def test_errors_hide_secrets(environment, variables):
    environment(**{"NAKADI_HOST": HOST} | variables)
    with pytest.raises(SettingsError) as caught:
        Settings()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("host", ["nakadi", "ftp://x", "http://", "http://x:port", "http://a b"])
def test_a_host_must_be_a_base_url(host):
    (problem,) = problems_of(lambda: Settings(nakadi_host=host))
    assert "expected Nakadi's base URL" in problem


def test_two_spellings_of_one_setting_may_not_disagree(environment):
    environment(NAKADI_HOST=HOST, MAX_UNCOMMITED_EVENTS="5", MAX_UNCOMMITTED_EVENTS="6")
    assert "are one setting" in problems_of(Settings)[0]


def test_a_misspelt_name_draws_one_warning_without_its_value(environment, logs):
    environment(NAKADI_HOST=HOST, ACCES_TOKEN_FIXED="hunter2", KAFKA_LINGER_MS="5", MAX_WORKERS="2")
    ConnectorSettings()
    WorkerSettings()
    assert [line["event"] for line in logs.lines] == [
        "NAKADION_ACCES_TOKEN_FIXED is not a setting, and is ignored; "
        "did you mean NAKADION_ACCESS_TOKEN_FIXED?"
    ]


def test_a_misspelt_argument_is_an_error():
    problems = problems_of(lambda: Settings(nakadi_host=HOST, batch_limt=5))
    assert problems == ["batch_limt is not one of Settings; try batch_limit"]


def test_a_silence_limit_must_outlast_the_keep_alive_period():
    assert "every 30 s" in problems_of(lambda: Settings(nakadi_host=HOST, max_silence_secs=20))[0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ON_ERROR", "dead_letter"),
        ("OAUTH_CLIENT_SECRET", "hunter2"),
    ],
)
def test_what_cannot_be_honoured_is_refused_not_ignored(environment, name, value):
    environment(NAKADI_HOST=HOST, SUBSCRIPTION_ID=SUBSCRIPTION, **{name: value})
    (problem,) = problems_of(lambda: NakadiClient.from_env(Recorder()))
    assert problem.startswith(f"NAKADION_{name}")
    assert "hunter2" not in problem


def test_incomplete_oauth_is_listed_with_the_other_problems(environment):
    environment(NAKADI_HOST=HOST, OAUTH_TOKEN_URL=HOST, MAX_WORKERS="0")
    assert problems_of(Settings) == [
        "NAKADION_MAX_WORKERS='0': expected a whole number, 1 or more",
        "NAKADION_OAUTH_TOKEN_URL is set, but OAuth also needs NAKADION_OAUTH_CLIENT_ID, and "
        "NAKADION_OAUTH_CLIENT_SECRET or NAKADION_OAUTH_CLIENT_SECRET_PATH",
    ]


@pytest.mark.parametrize(
    "rival", ["access_token_fixed", "access_token_path", "oauth_client_secret_path"]
)
def test_oauth_may_not_be_contradicted(rival):
    given = OAUTH | {"oauth_client_secret": "s", rival: "x"}
    (problem,) = problems_of(lambda: Settings(nakadi_host=HOST, **given))
    assert re.search(f"NAKADION_{rival.upper()} .*keep one of them", problem)


def test_the_stronger_source_decides_between_oauth_and_a_token(environment):
    Path(".env").write_text("NAKADION_ACCESS_TOKEN_PATH=file\nNAKADION_OAUTH_CLIENT_ID=shop")
    environment(NAKADI_HOST=HOST, OAUTH_TOKEN_URL=HOST, OAUTH_CLIENT_SECRET="s")
    assert (Settings().access_token_path, Settings().oauth_client_id) == (None, "shop")
    assert Settings(access_token_fixed="t").oauth_token_url is None
    assert Settings(oauth_token_url=None).oauth_client_id is None


def test_groups_are_combined_and_the_rest_comes_from_the_environment(environment):
    environment(HANDLER_MAX_ATTEMPTS="7")
    connector = ConnectorSettings(nakadi_host=HOST, batch_limit=5)
    subscription = uuid.UUID(SUBSCRIPTION)
    alone = NakadiClient(Recorder(), settings=connector, subscription_id=subscription)
    both = NakadiClient(
        Recorder(),
        settings=[connector, WorkerSettings(handler_max_attempts=2)],
        subscription_id=subscription,
    )
    assert (alone.settings.batch_limit, alone.settings.handler_max_attempts) == (5, 7)
    assert (both.settings.batch_limit, both.settings.handler_max_attempts) == (5, 2)
    assert alone.subscription_id == SUBSCRIPTION


CLEAN = f"NAKADION_NAKADI_HOST={HOST}\nNAKADION_BATCH_LIMIT=5\nNAKADION_EVENT_TYPES=a,b\n"
SAVED = {
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "cp1252 comment": f"# Zürich\n{CLEAN}".encode("cp1252"),
    "export": CLEAN.replace("NAKADION", "export NAKADION").encode(),
    "double quotes": re.sub("=(.*)", r'="\1"', CLEAN).encode(),
    "single quotes": re.sub("=(.*)", r"='\1' # why", CLEAN).encode(),
    "spaces": CLEAN.replace("=", " = ").replace(",", ", ").replace("\n", " \n\n").encode(),
    "lower case": CLEAN.lower().encode(),
    "other programs": f'DEBUG\nBATCH_LIMIT=9\nif true; then\nKEY="open\n{CLEAN}END="\n'.encode(),
    "expansion": f"SIZE=5\nLIMIT=${{SIZE}}\n{CLEAN.replace('=5', '=${LIMIT}')}".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_an_env_file_works_however_it_was_saved(form, logs):
    Path(".env").write_bytes(SAVED[form])
    settings = Settings()
    assert (settings.nakadi_host, settings.batch_limit) == (HOST, 5)
    assert settings.event_types == ("a", "b")
    assert logs.lines == []


PEM = "-----BEGIN CERTIFICATE-----\nMIIB+/==\n\nAB#c=\n-----END CERTIFICATE-----"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("'a${b}c'", "a${b}c"),
        ("'${B:-x} $B # \"' # why", '${B:-x} $B # "'),
        ('"a${B}c"', "a${literal}c"),
        ("a${B}c${UNSET:-d}", "a${literal}cd"),
        (f'"{PEM}"', PEM),
        (f"'{PEM}\n' # why", PEM),
        ('"{\n\\"a\\": 1\n}"', '{\n"a": 1\n}'),
        ("${CA}", PEM),
    ],
)
def test_quotes_in_an_env_file_work_as_in_a_shell(written, value, newline):
    others = f"B='${{literal}}'\nOPEN='it\nCA=\"{PEM}\"\n# it's a comment\n"
    text = f"{others}NAKADION_KAFKA_SSL_CA_PEM={written}\nNAKADION_KAFKA_BOOTSTRAP_SERVERS=b:1\n"
    Path(".env").write_text(text, newline=newline)
    assert StreamsAppSettings().kafka == {"ssl.ca.pem": value}


@pytest.mark.parametrize("following", ['NAKADION_CONSUMER_GROUP="', 'OTHER="value"'])
def test_an_open_quote_of_ours_does_not_swallow_later_lines(following):
    Path(".env").write_text(f'A="1\n2"\nNAKADION_OWNING_APPLICATION="open\n{following}\n{CLEAN}')
    assert problems_of(Settings)[0].startswith(".env line 3: write NAKADION_OWNING_APPLICATION=")


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"client_key_path": "key"}, "also needs NAKADION_CLIENT_CERT_PATH"),
        ({"authorization_admins": "a:b"}, "also needs NAKADION_AUTHORIZATION_READERS"),
        ({"authorization_readers": "a:b"}, "also needs NAKADION_AUTHORIZATION_ADMINS"),
        ({"authorization_admins": "a:b", "authorization_readers": "shop"}, "such as service:shop"),
        ({"oauth_form_fields": "a=b"}, "OAuth also needs NAKADION_OAUTH_TOKEN_URL"),
        (OAUTH | {"oauth_client_secret": "s", "oauth_form_fields": "audience"}, "a URL's query"),
    ],
)
def test_half_a_setting_is_refused(given, problem):
    (found,) = problems_of(lambda: Settings(nakadi_host=HOST, **given))
    assert problem in found


def test_a_quoted_windows_path_keeps_its_backslashes():
    Path(".env").write_text(CLEAN + r'NAKADION_ACCESS_TOKEN_PATH="C:\tokens\nakadi"')
    assert str(Settings().access_token_path) == r"C:\tokens\nakadi"


@pytest.mark.parametrize(
    "bad", ['{}="hunter2', "{}: hunter2", "set {}=hunter2", "$env:{}='hunter2'"]
)
def test_an_unreadable_line_of_ours_is_named_not_skipped(bad):
    Path(".env").write_text(CLEAN + bad.format("NAKADION_ACCESS_TOKEN_FIXED"))
    assert problems_of(Settings) == [
        ".env line 4: write NAKADION_ACCESS_TOKEN_FIXED=value, and close any quote"
    ]


def test_a_virtual_environment_called_env_is_no_settings_file():
    Path(".env").mkdir()
    assert Settings(nakadi_host=HOST).batch_limit is None


def test_a_huge_env_file_is_refused():
    Path(".env").write_text("#" * 2_000_000)
    assert "over 1 MiB" in problems_of(WorkerSettings)[0]


EXAMPLE = (ROOT / ".env.example").read_text()


def test_the_example_lists_exactly_the_settings():
    listed = re.findall(r"^#?NAKADION_(\w+)=", EXAMPLE, re.MULTILINE)
    known = {*BridgeSettings.model_fields, *StreamsAppSettings.model_fields} - set(SCOPES)
    known.remove("schema_registry")  # it holds properties too
    assert sorted(name.lower() for name in listed) == sorted(known)


def test_the_example_configures_a_client_without_a_warning(logs):
    Path(".env").write_text(EXAMPLE)
    assert NakadiClient.from_env(Recorder()).settings.batch_limit == 100
    assert logs.lines == []


def test_the_examples_commented_values_are_valid_and_show_the_defaults():
    found = re.findall(r"(.*)\n(?=#NAKADION_(\w+)=(.+))", EXAMPLE)
    assert len(found) > 20
    for comment, name, value in found:
        given = {name.lower(): value}
        if name.startswith("OAUTH_"):
            given = OAUTH | {"oauth_client_secret": None if "SECRET" in name else "s"} | given
        if name.startswith("AUTHORIZATION_"):
            given = {"authorization_admins": "a:b", "authorization_readers": "a:b"} | given
        if name == "CLIENT_KEY_PATH":
            given |= {"client_cert_path": "client.pem"}
        if name.startswith("ADVERTISED_"):
            given = {"advertised_host": "host", "advertised_port": 1} | given
        group, required = Settings, {"nakadi_host": HOST}
        if name.lower() not in Settings.model_fields:
            group = BridgeSettings if name.startswith("BRIDGE_") else StreamsAppSettings
            required = {"nakadi_host": "http://127.0.0.1:1"} if group is BridgeSettings else {}
            required |= {"kafka_bootstrap_servers": "127.0.0.1:1"}
        defaults, shown = group(**required), getattr(group(**required | given), name.lower())
        if "Example" not in comment:
            assert (name, shown or None) == (name, getattr(defaults, name.lower()) or None)
