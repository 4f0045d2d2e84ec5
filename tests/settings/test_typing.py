"""A type checker accepts what the constructors take, and knows what their fields hold."""

import re
import subprocess
import sys

import pytest

from tests.helpers.command import ROOT

pytestmark = pytest.mark.slow

RIGHT = """
from pathlib import Path
from typing import assert_type

from pydantic import SecretStr

from nakadipy import *
from nakadipy.bridge import BridgeSettings

HOST = "http://127.0.0.1:1"
settings = Settings(
    nakadi_base_url=HOST, event_types=["a"], partitions={"a:0"}, access_token_fixed="token",
    dead_letter_path="dead.jsonl", client_cert_path="a.pem", client_key_path=Path("a.key"),
    authorization_admins=["a:b"], authorization_readers="a:b", max_uncommited_events=5,
    _env_file=None,
)
assert_type(settings.event_types, tuple[str, ...])
assert_type(settings.access_token_fixed, SecretStr | None)
assert_type(settings.dead_letter_path, Path | None)
Settings(nakadi_host=HOST, event_types="a,b", access_token_path="token", _env_file=[Path("a")])
oauth = ConnectorSettings(
    nakadi_host=HOST, oauth_token_url=HOST, oauth_client_id="a", oauth_client_secret="b",
    oauth_scopes=["c"], oauth_form_fields={"audience": "d"}, _env_file_encoding="utf-8",
)
WorkerSettings(dead_letter_path="dead.jsonl")
kafka = StreamsAppSettings(kafka={"linger.ms": 5}, state_dir="state", interceptors=[object()])
assert_type(kafka.state_dir, Path)
assert_type(kafka.kafka["linger.ms"], str)
KafkaSettings(kafka_topic={"a": "b"}, kafka_consumer={}, kafka_producer={})
BridgeSettings(nakadi_host=HOST, bridge_topics=["a=b"], bridge_key="id")

class Own(Settings):
    colour: str = "red"

Own(nakadi_host=HOST, event_types=["a"], colour="blue")
HttpConnector(oauth, verify=Path("ca.pem"), cert=(Path("a.pem"), "a.key"))
OAuthToken(HOST, "a", "b", cert=Path("a.pem"), form_fields={"resource": ["a", "b"]})
shop = Principal("service", "shop")
definition = EventTypeDefinition(
    name="a", partition_key_fields=["id"], ordering_key_fields=["at"], ordering_instance_ids=["id"],
    authorization=Authorization([shop], [shop], [shop]),
)
assert_type(definition.partition_key_fields, tuple[str, ...] | None)
cursor = Cursor("orders", "0", "1", "token")
assert_type(cursor.event_type, EventType)
BatchInfo("subscription", "stream", cursor, lambda: None)
parameters = StreamParameters(partitions=[("orders", "0")])
StreamInfo([EventTypeInfo("orders", [PartitionInfo("0", stream_id="stream")])])
Subscription(id="id", owning_application="shop", event_types=["orders"])
PartitionRange("0", "1", "2")

def use(connector: HttpConnector) -> None:
    connector.read("subscription", parameters)
    connector.checkpoint("stream", "subscription", connector.get_cursors("subscription"))
"""
WRONG = """
Settings(event_types=[1])
Settings(access_token_fixed=1)
Settings(access_token_path=1)
Settings(batch_limt=1)
Settings(on_error="ignore")
KafkaSettings(kafka="a=b")
EventTypeDefinition(name="a", partition_key_fields="id")
Cursor("orders", 0, "1", "token")
"""


def test_the_right_lines_run(monkeypatch):
    monkeypatch.setenv("NAKADION_KAFKA_BOOTSTRAP_SERVERS", "127.0.0.1:1")
    exec(RIGHT, {"__name__": __name__})


def test_only_the_wrong_lines_are_flagged(tmp_path):
    (program := tmp_path / "program.py").write_text(RIGHT + WRONG)
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, program], cwd=ROOT, capture_output=True, text=True
    )
    lines = (RIGHT + WRONG).splitlines()
    numbers = sorted(set(map(int, re.findall(r"program\.py:(\d+): error", checked.stdout))))
    flagged = [lines[number - 1] for number in numbers]
    assert flagged == WRONG.strip().splitlines(), checked.stdout + checked.stderr
