"""Logins with tokens from a function of the user's."""

import base64
import json
import time
from contextlib import closing

import pytest

from dev.kafka_broker import Broker, reserve_port
from nakadipy import KafkaSettings, SettingsError, StreamsAppSettings
from nakadipy.kafka.clients import Clients
from nakadipy.streams import StreamsApp, StreamsBuilder
from tests.helpers.kafka import Kafka

NOWHERE = {"kafka_bootstrap_servers": "127.0.0.1:1"}  # never connected to


def unsigned_token(_):
    """Kafka's own validator for development takes these."""
    now = int(time.time())
    parts = ({"alg": "none"}, {"sub": "shop", "iat": now - 5, "exp": now + 600})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return "".join(f"{part.decode().rstrip('=')}." for part in encoded), now + 600


def token_source(**settings):
    return Clients(KafkaSettings(**NOWHERE, **settings)).create(dict, "admin", {})["oauth_cb"]


@pytest.mark.timeout(240)
def test_an_application_logs_in_with_the_tokens_of_a_function(needs_java, tmp_path):
    ports = {name: reserve_port() for name in ("PLAINTEXT", "SASL_PLAINTEXT", "CONTROLLER")}
    properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,"
        "CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@127.0.0.1:{ports['CONTROLLER']}",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule "
            'required unsecuredLoginStringClaim_sub="broker";'
        ),
    }
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    settings = StreamsAppSettings(
        kafka_bootstrap_servers=f"127.0.0.1:{ports['SASL_PLAINTEXT']}",
        kafka=login | {"oauth_cb": unsigned_token},
    )
    with Broker(ports["PLAINTEXT"], properties, light=True) as broker:
        kafka, builder = Kafka(broker.address), StreamsBuilder()
        source, sink = kafka.topic("in"), kafka.topic("out")
        kafka.send(source, [("k", 5)])
        builder.stream(source).group_by_key().count().to_stream().to(sink)
        with closing(StreamsApp(kafka.name, builder.build(), settings=settings)) as app:
            app.start()
            assert kafka.await_records(sink, 1) == [("k", 1)]


def test_a_variable_can_name_the_function(monkeypatch):
    monkeypatch.setenv("NAKADION_KAFKA_OAUTH__CB", "json:loads")
    assert token_source()("[1]") == [1]


def test_the_function_survives_a_copy_of_the_settings():
    first = KafkaSettings(**NOWHERE, kafka={"oauth_cb": json.loads})
    assert token_source(kafka=first.kafka)("[1]") == [1]


def test_a_failure_of_the_function_is_logged(logs):
    with pytest.raises(ValueError, match="Expecting value"):
        token_source(kafka={"oauth_cb": json.loads})("")
    (line,) = logs.saying("Kafka's client reports")
    assert "oauth_cb failed: JSONDecodeError" in line["detail"]


@pytest.mark.parametrize("name", ["no_such_module:fetch", "math:pi"])
def test_a_name_that_is_no_functions_is_refused(name):
    with pytest.raises(SettingsError, match="NAKADION_KAFKA_OAUTH__CB"):
        token_source(kafka={"oauth_cb": name})
