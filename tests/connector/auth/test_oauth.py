import base64
import itertools
import ssl
import time
import traceback
from pathlib import Path
from urllib.parse import parse_qsl, quote_plus

import pytest
import trustme

from nakadipy import (
    HttpConnector,
    InvalidResponseError,
    OAuthToken,
    Settings,
    SettingsError,
    Token,
    TokenUnavailableError,
    UnauthorizedError,
)
from nakadipy.testing import NakadiFixture
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, Request, ScriptedNakadi, hang, problem, reply
from tests.helpers.waiting import failure_of, wait_until

SECRET = 'hunter2 "+&é'
BASIC = base64.b64encode(b"shop:hunter2%20%22%2B%26%C3%A9").decode()
NO_CURSORS = reply(200, {"items": []})


class TokenServer(ScriptedNakadi):
    """Grants token-1, token-2 and so on, unless `others` is told otherwise."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.requests = self.others.requests
        numbers = itertools.count(1)
        self.others.answer(then=lambda exchange: grant(f"token-{next(numbers)}")(exchange))

        class Exchange(self.RequestHandlerClass):
            def do_POST(self):  # noqa: N802
                form = dict(
                    parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())
                )
                asked = Request("POST", self.path, self.headers, form, time.monotonic())
                self.server.others.take(asked)(self)

        self.RequestHandlerClass = Exchange

    @property
    def settings(self):
        url = f"{self.url}/token?realm=a"
        return {"oauth_token_url": url, "oauth_client_id": "shop", "oauth_client_secret": SECRET}


def grant(token, **fields):
    return reply(200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600} | fields)


@pytest.fixture
def issuer():
    with TokenServer() as running:
        yield running


def ask(server, provider=None, times=1, proxies=None, **settings):
    server.others.answer(then=NO_CURSORS)
    settings = Settings(**{"nakadi_host": server.url} | settings)
    with HttpConnector(settings, provider, proxies=proxies) as connector:
        for _ in range(times):
            connector.get_cursors(SUBSCRIPTION)
    return [request.headers["Authorization"] for request in server.others.requests]


def failure(issuer, *answers, **options):
    issuer.others.answer(*answers)
    provider = OAuthToken(issuer.url, "shop", SECRET, **options)
    with pytest.raises(TokenUnavailableError) as caught:
        provider.get_token()
    assert "hunter2" not in repr(provider) + "".join(traceback.format_exception(caught.value))
    return str(caught.value).removeprefix(f"cannot get a token from {issuer.url}: ")


def test_one_token_by_basic_authentication_serves_many_requests(server, issuer, logs):
    sent = ask(server, times=3, oauth_scopes="uid, read write", **issuer.settings)
    assert sent == ["Bearer token-1"] * 3
    (request,) = issuer.requests
    assert request.target == "/token?realm=a"
    assert request.headers["Authorization"] == f"Basic {BASIC}"
    assert request.body == {"grant_type": "client_credentials", "scope": "uid read write"}
    assert logs.lines == []


def test_the_credentials_can_go_in_the_body(server, issuer):
    ask(server, oauth_credentials_in_body=True, **issuer.settings)
    (request,) = issuer.requests
    assert "Authorization" not in request.headers
    assert request.body == {
        "grant_type": "client_credentials",
        "client_id": "shop",
        "client_secret": SECRET,
    }


def test_a_secret_file_is_read_for_each_token_however_it_was_saved(issuer):
    provider = OAuthToken(issuer.url, "shop", client_secret_path="key", credentials_in_body=True)
    Path("key").write_bytes("one\r\n".encode("utf-16"))
    provider.token_refused(provider.get_token())
    Path("key").write_text("two\n")
    assert provider.get_token() == Token("token-2")
    assert [request.body["client_secret"] for request in issuer.requests] == ["one", "two"]


@pytest.mark.parametrize("content", [None, "\n", "a\nb"])
def test_a_bad_secret_file_is_named(issuer, content):
    if content:
        Path("my-key").write_text(content)
    with pytest.raises(TokenUnavailableError, match=r"my-key.*NAKADION_OAUTH_CLIENT_SECRET_PATH"):
        OAuthToken(issuer.url, "shop", client_secret_path="my-key").get_token()


@pytest.mark.parametrize("expires_in", [0, "1", "0.5"])
def test_a_short_lived_token_is_renewed_but_not_for_every_request(issuer, expires_in):
    issuer.others.answer(grant("brief", expires_in=expires_in))
    provider = OAuthToken(issuer.url, "shop", SECRET)
    began = time.monotonic()
    assert provider.get_token() == Token("brief")
    wait_until(lambda: provider.get_token() == Token("token-1"))
    assert issuer.requests[1].at - began > 0.5


@pytest.mark.parametrize("extra", [{}, {"expires_in": "soon"}, {"scope": "less", "error": None}])
def test_a_token_needs_neither_an_expiry_nor_the_scopes_asked_for(issuer, extra):
    issuer.others.answer(reply(200, {"access_token": "plain"} | extra))
    provider = OAuthToken(issuer.url, "shop", SECRET, scopes=["more"])
    assert [provider.get_token(), provider.get_token()] == [Token("plain")] * 2


def test_a_401_is_retried_with_a_fresh_token(server, issuer):
    server.others.answer(problem(401))
    assert ask(server, **issuer.settings) == ["Bearer token-1", "Bearer token-2"]


def test_lasting_401s_end_the_client_without_a_storm(server, issuer, start):
    server.streams.answer(then=problem(401))
    failure_of(start(Recorder(), max_backoff_secs=0.01, **issuer.settings), UnauthorizedError)
    assert len(server.streams.requests) > 20
    assert len(issuer.requests) <= 5


def test_a_wrong_secret_ends_the_client_with_its_remedy(issuer, start, logs):
    issuer.others.answer(then=reply(401, {"error": "invalid_client", "error_description": SECRET}))
    client = start(Recorder(), auth_retry_secs=0.5, **issuer.settings)
    error = failure_of(client, TokenUnavailableError)
    assert "HTTP 401: invalid_client: ***. Check NAKADION_OAUTH_CLIENT_ID" in str(error)
    assert "hunter2" not in f"{logs.lines} {client.settings!r}"


def test_half_a_surrogate_pair_in_a_refusal_does_not_hide_its_cause(issuer):
    body = rb'{"error": "invalid_scope", "access_token": "\ud800"}'
    assert failure(issuer, reply(400, body)).startswith("HTTP 400: invalid_scope")


def test_a_secret_is_hidden_in_every_form_in_which_it_was_sent(issuer):
    echo = f"{SECRET} {quote_plus(SECRET)} {BASIC} granted"
    body = {"error": "invalid_scope", "error_description": echo, "access_token": "granted"}
    assert failure(issuer, reply(400, body)) == (
        "HTTP 400: invalid_scope: *** *** *** ***. Check NAKADION_OAUTH_SCOPES."
    )


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (reply(503, SECRET.encode()), "HTTP 503. Check NAKADION_OAUTH_TOKEN_URL, and that"),
        (reply(200, b"<html>hunter2"), "not JSON with a bearer token"),
        (reply(200, {"error": "unauthorized_client"}), "Have this client allowed"),
        (grant("hunter2", token_type="mac"), "not JSON with a bearer token"),
        (grant("Bearer hunter2"), "not JSON with a bearer token"),
        (grant(["hunter2"]), "not JSON with a bearer token"),
        (grant("x" * 200_000), "over 64 KiB"),
        (lambda exchange: exchange.write(f"{BASIC}\r\n".encode()), "no reply: ***"),
        (reply(200, Content_Length=5), "the reply stalled for 0.5 s"),
        (hang, "no answer within 0.5 s"),
    ],
)
def test_an_answer_without_a_token_is_explained(issuer, answer, words):
    assert words in failure(issuer, answer, timeout_secs=0.5)


def test_the_secret_does_not_follow_a_redirect(server, issuer):
    assert "redirects are not followed" in failure(issuer, reply(307, Location=server.url))
    assert server.accepted == 0


def test_a_token_follows_neither_a_redirect_nor_a_paging_link(server):
    item = {"id": "a", "owning_application": "a", "event_types": ["e"]}
    settings = Settings(nakadi_host=server.url, access_token_fixed="hunter2")
    with ScriptedNakadi() as elsewhere, HttpConnector(settings) as connector:
        link = f"{elsewhere.url}/subscriptions?offset=1"
        first_page = reply(200, {"items": [item], "_links": {"next": {"href": link}}})
        server.others.answer(first_page, NO_CURSORS)
        assert [found.id for found in connector.subscriptions.list()] == ["a"]
        server.commits.answer(reply(307, Location=link))
        with pytest.raises(InvalidResponseError, match="redirects are not followed"):
            connector.checkpoint("stream-1", SUBSCRIPTION, [])
        assert elsewhere.accepted == 0


def test_the_token_server_is_checked_against_the_ca_bundle(server, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    with TokenServer(tls) as issuer:
        assert "REQUESTS_CA_BUNDLE" in failure(issuer)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "ca.pem")
        assert ask(server, **issuer.settings) == ["Bearer token-1"]


@pytest.mark.parametrize(("token", "warnings"), [("t", 1), (None, 0)])
def test_a_token_over_plain_http_draws_one_warning(server, logs, token, warnings):
    # The scripted server is the proxy, so the host's name is never looked up.
    where = {"nakadi_host": "http://nakadi.test", "proxies": {"http": server.url}}
    ask(server, times=2, access_token_fixed=token, **where)
    assert len(logs.saying("the token is sent over plain HTTP")) == len(logs.lines) == warnings


def test_a_secret_over_plain_http_draws_one_warning(issuer, logs):
    provider = OAuthToken("http://login.test/", "shop", SECRET, proxies={"http": issuer.url})
    provider.token_refused(provider.get_token())
    provider.get_token()
    assert [request.target for request in issuer.requests] == ["http://login.test/"] * 2
    assert [line["host"] for line in logs.saying("secret is sent over plain")] == ["login.test"]


@pytest.mark.parametrize(
    "fields",
    [
        "audience=https://a.test/x,y&grant_type=password&password=p%26ssword",
        {"audience": "https://a.test/x,y", "grant_type": "password", "password": ["p&ssword"]},
    ],
)
def test_more_form_fields_are_sent_and_kept_secret(server, issuer, fields):
    settings = issuer.settings | {"oauth_form_fields": fields}
    assert ask(server, **settings) == ["Bearer token-1"]
    sent = {"audience": "https://a.test/x,y", "grant_type": "password", "password": "p&ssword"}
    assert issuer.requests[0].body == sent
    assert "ssword" not in repr(Settings(nakadi_host=server.url, **settings))
    issuer.others.answer(then=reply(400, {"error": "p&ssword is wrong"}))
    with pytest.raises(TokenUnavailableError, match=r"400: \*\*\* is wrong"):
        OAuthToken.from_settings(Settings(nakadi_host=server.url, **settings)).get_token()


def test_a_given_provider_wins(server, issuer):
    assert ask(server, lambda: "mine", **issuer.settings) == ["Bearer mine"]
    assert issuer.accepted == 0


def test_neither_the_fixture_nor_a_local_run_asks_for_a_token(issuer, command, monkeypatch):
    for name, value in issuer.settings.items():
        monkeypatch.setenv(f"NAKADION_{name.upper()}", value)
    with NakadiFixture() as nakadi:
        nakadi.publish("orders", [{"n": 1}])
        assert nakadi.drain(Recorder()).committed_events == 1
    command.write("events.jsonl", '{"n": 1}\n')
    command.write("app.py", "import nakadipy\nhandle = lambda *_: nakadipy.AfterBatchAction.STOP")
    assert command.run("run", "app:handle", "--local", "events.jsonl").code == 0
    assert issuer.accepted == 0


def test_bad_arguments_are_all_named_at_once():
    with pytest.raises(SettingsError) as caught:
        OAuthToken("https://me:hunter2@127.0.0.1", "")
    assert len(caught.value.problems) == 3
    assert "hunter2" not in str(caught.value)
