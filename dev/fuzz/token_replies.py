"""An OAuth server's replies, against Python's json. No error may show a secret."""

import base64
import json
import traceback
from contextlib import closing
from urllib.parse import quote, quote_plus

from dev.fuzz.inputs import check, damaged, damaged_json, one_of
from dev.fuzz.server import quoting, replying, response
from nakadipy import OAuthToken, TokenUnavailableError

_CORE = "Zq7secret"
"""Every secret has it, and no way of escaping changes it."""
_TOKEN = "Zq7token"
_ECHO = b"\x01"
"""Stands for the secret until the reply has been damaged, so that the secret stays whole."""


def _token_or_error(reply: bytes, secret: str) -> str | TokenUnavailableError:
    with (
        replying(lambda _: reply) as url,
        closing(OAuthToken(url, "shop", secret, timeout_secs=5)) as provider,
    ):
        try:
            return provider.get_token().reveal()
        except TokenUnavailableError as error:
            refusal = error
    # Any other text is that of an exception which the parser did not expect.
    assert str(refusal).startswith("cannot get a token from"), refusal
    assert str(refusal).isprintable(), refusal
    return refusal


def a_reply_is_refused_or_has_the_token_that_json_reads(
    status: int, body: bytes, retry_after: bytes
) -> None:
    got = _token_or_error(response(status, body, b"Retry-After: " + retry_after), _CORE)
    if isinstance(got, str):
        assert status == 200
        assert got == json.loads(body)["access_token"].strip()
    else:
        assert (status, body) != (200, json.dumps(_GRANT).encode())
        assert _TOKEN not in str(got)


def no_error_shows_an_echoed_secret(reply: bytes, secret: str, form: str) -> None:
    basic = base64.b64encode(f"shop:{quote(secret, safe='')}".encode()).decode()
    forms = {"plain": secret, "form": quote_plus(secret), "json": json.dumps(secret)[1:-1]}
    got = _token_or_error(reply.replace(_ECHO, forms.get(form, basic).encode()), secret)
    if not isinstance(got, str):
        shown = "".join(traceback.format_exception(got))
        assert _CORE not in shown, got
        assert basic not in shown, got


_GRANT = {"access_token": _TOKEN, "token_type": "Bearer", "expires_in": 3600}
_REFUSAL = {"error": "invalid_client", "error_description": "unknown client"}
_RETRY_AFTER = damaged(one_of(b"3", b"Wed, 21 Oct 2015 07:28:00 GMT")).map(
    lambda value: b" ".join(value.split())
)
_ECHOING = one_of(
    response(401, b'{"error": "invalid_client", "error_description": "not %b"}' % _ECHO),
    response(200, b'{"error": "%b"}' % _ECHO),
    *quoting(_ECHO),
)
_SECRETS = one_of("", "+/=", " a  b", '"', "'", "'\"\\", "é").map(lambda rest: _CORE + rest)

CHECKS = [
    check(
        a_reply_is_refused_or_has_the_token_that_json_reads,
        one_of(200, 200, 200, 204, 302, 400, 401, 429, 503),
        damaged_json(one_of(_GRANT, _REFUSAL)),
        _RETRY_AFTER,
    ),
    check(
        no_error_shows_an_echoed_secret,
        _ECHOING | damaged(_ECHOING),
        _SECRETS,
        one_of("plain", "form", "json", "basic"),
    ),
]
