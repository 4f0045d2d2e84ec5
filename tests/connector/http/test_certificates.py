"""A Nakadi and a token server that let in only those who show a certificate."""

import ssl
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from nakadipy import CertificateError, ClientError, HttpConnector, Settings, StreamParameters
from tests.connector.auth.test_oauth import TokenServer
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, ScriptedNakadi, line, reply, stream
from tests.helpers.waiting import wait_until

TWO_FILES = {"client_cert_path": "client.pem", "client_key_path": "~/client.key"}


@pytest.fixture
def tls(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path("ca.pem")
    client = authority.issue_cert("shop")
    client.cert_chain_pems[0].write_to_path("client.pem")
    client.private_key_pem.write_to_path("client.key")
    client.private_key_and_cert_chain_pem.write_to_path("both.pem")
    trustme.CA().issue_cert("shop").private_key_and_cert_chain_pem.write_to_path("stranger.pem")
    Path("locked.key").write_bytes(
        serialization.load_pem_private_key(client.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"password"),
        )
    )
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "ca.pem")
    monkeypatch.setenv("HOME", str(tmp_path))
    return context


@pytest.fixture
def secure(tls):
    with ScriptedNakadi(tls) as scripted:
        scripted.streams.answer(then=stream(line(1)))
        yield scripted


@pytest.mark.parametrize("files", [TWO_FILES, {"client_cert_path": "both.pem"}])
def test_a_client_shows_its_certificate_to_both_servers(tls, secure, start, files):
    with TokenServer(tls) as issuer:
        client = start(Recorder(), nakadi_host=secure.url, **issuer.settings, **files)
        secure.commits.wait_for(1)
        client.stop()
        assert client.join(20)
    assert secure.commits.requests[0].headers["Authorization"] == "Bearer token-1"


def test_a_command_shows_it_too(secure, command):
    secure.others.answer(then=reply(200, {"items": []}))
    assert command.run("subscriptions", "list", nakadi_host=secure.url, **TWO_FILES).code == 0


def test_paths_given_in_code_win(secure):
    settings = Settings(nakadi_host=secure.url, client_cert_path="stranger.pem")
    cert = (Path("client.pem"), Path("client.key"))
    with HttpConnector(settings, verify=Path("ca.pem"), cert=cert) as connector:
        connector.read(SUBSCRIPTION, StreamParameters()).close()


@pytest.mark.parametrize(
    "files",
    [
        {"client_cert_path": "missing.pem"},
        {"client_cert_path": "client.pem"},
        {"client_cert_path": "client.pem", "client_key_path": "locked.key"},
    ],
)
def test_an_unusable_certificate_names_the_settings(secure, files):
    with (
        HttpConnector(Settings(nakadi_host=secure.url, **files)) as connector,
        pytest.raises(CertificateError, match="Set NAKADION_CLIENT_CERT_PATH"),
    ):
        connector.read(SUBSCRIPTION, StreamParameters())


@pytest.mark.parametrize("files", [{}, {"client_cert_path": "stranger.pem"}])
def test_a_refused_certificate_names_the_settings(secure, files):
    def names_them():
        with pytest.raises(ClientError) as caught:
            connector.read(SUBSCRIPTION, StreamParameters())
        return "NAKADION_CLIENT_CERT_PATH" in str(caught.value)

    with HttpConnector(Settings(nakadi_host=secure.url, **files)) as connector:
        wait_until(names_them)  # the server's reset can overtake its alert
