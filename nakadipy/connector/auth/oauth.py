"""Tokens by OAuth2's client credentials grant (RFC 6749, section 4.4)."""

import base64
import json
import math
import os
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, quote, urlencode

from pydantic import SecretStr

from nakadipy.connector.auth.tokens import TokenCache
from nakadipy.connector.http.certificates import Cert, Verify, configured_cert
from nakadipy.connector.http.problems import retry_after, safe_text
from nakadipy.connector.http.transport import Transport
from nakadipy.errors import (
    CertificateError,
    InvalidTokenError,
    NakadiError,
    SettingsError,
    StreamSilentError,
    TokenUnavailableError,
)
from nakadipy.model import Token
from nakadipy.settings import ConnectorSettings
from nakadipy.settings.connector import check_token_url
from nakadipy.support.text import decode_saved_text, without_secrets

_MAX_BYTES = 64 * 1024
_CHECK_URL = "Check that NAKADION_OAUTH_TOKEN_URL is the token endpoint."
_CHECK_SERVER = "Check NAKADION_OAUTH_TOKEN_URL, and that the token server is up."
_CHECK_CLIENT = (
    "Check NAKADION_OAUTH_CLIENT_ID and the client secret, and whether the server wants "
    "NAKADION_OAUTH_CREDENTIALS_IN_BODY."
)
_ALLOW_GRANT = "Have this client allowed to use the client credentials grant."
_REMEDIES = {
    "invalid_client": _CHECK_CLIENT,
    "invalid_scope": "Check NAKADION_OAUTH_SCOPES.",
    "unauthorized_client": _ALLOW_GRANT,
    "unsupported_grant_type": _ALLOW_GRANT,
}


class OAuthToken:
    """A token provider that gets tokens by OAuth2 client credentials, and renews them in time.

    The first token is fetched when it is asked for. Once two thirds of its life have passed, the
    next request starts a renewal in the background. Several clients and threads can share one
    provider.

    Args:
        token_url: The token endpoint. It may have a query.
        client_id: The OAuth client's id.
        client_secret: The client's secret. Give either this or `client_secret_path`.
        client_secret_path: A file with the secret, which is read for each new token.
        scopes: The scopes to ask for, as a sequence or separated by spaces.
        credentials_in_body: Send the id and secret as form fields, instead of by Basic
            authentication.
        timeout_secs: The timeout of a request to the token server.
        verify: Whether to check the server's certificate, or a CA bundle's path, as in requests.
        cert: A client certificate's path, or the paths of it and its key, as in requests.
        proxies: Proxies by URL scheme, as in requests, whose environment variables apply too.
        form_fields: More fields for the request, such as `audience`, each with one value or
            several. They are kept as secret, and replace the usual fields of the same name.

    Raises:
        SettingsError: The URL is unfit, the id is empty, or there is not exactly one secret.

    Example:
        from nakadipy import HttpConnector, OAuthToken

        tokens = OAuthToken(
            "https://login.example.org/token", "shop", client_secret_path="/run/secrets/oauth"
        )
        connector = HttpConnector.from_env(token_provider=tokens)
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str | SecretStr | None = None,
        *,
        client_secret_path: str | os.PathLike[str] | None = None,
        scopes: str | Sequence[str] = (),
        credentials_in_body: bool = False,
        timeout_secs: float = 10,
        verify: Verify = None,
        cert: Cert = None,
        proxies: Mapping[str, str] | None = None,
        form_fields: Mapping[str, str | Sequence[str]] | None = None,
    ) -> None:
        _check_arguments(token_url, client_id, bool(client_secret) != bool(client_secret_path))
        self._shown_url = token_url.partition("?")[0]
        self._client_id = client_id
        self._secret = SecretStr(client_secret) if isinstance(client_secret, str) else client_secret
        self._secret_path = Path(client_secret_path).expanduser() if client_secret_path else None
        self._scopes = (scopes if isinstance(scopes, str) else " ".join(scopes)).split()
        self._form_fields = {
            name: [value] if isinstance(value, str) else list(value)
            for name, value in (form_fields or {}).items()
        }
        self._in_body = credentials_in_body
        self._timeout = timeout_secs
        self._recent_tokens: deque[Token] = deque(maxlen=4)
        self._transport = Transport(token_url, None, verify=verify, cert=cert, proxies=proxies)
        # Connecting, a proxy's tunnel and the TLS handshake may each take the timeout.
        self._cache = TokenCache(self._fetch, max_wait_secs=3 * timeout_secs + 1)

    @classmethod
    def from_settings(cls, settings: ConnectorSettings, **http_options: Any) -> Self:
        """Create the provider from the `NAKADION_OAUTH_*` settings.

        Args:
            settings: The group that holds them, the request timeout and the client certificate.
            **http_options: `verify`, `cert` and `proxies`.
        """
        http_options["cert"] = http_options.get("cert") or configured_cert(settings)
        form = settings.oauth_form_fields.get_secret_value() if settings.oauth_form_fields else ""
        return cls(
            settings.oauth_token_url or "",
            settings.oauth_client_id or "",
            settings.oauth_client_secret,
            client_secret_path=settings.oauth_client_secret_path,
            scopes=settings.oauth_scopes,
            credentials_in_body=settings.oauth_credentials_in_body,
            timeout_secs=settings.request_timeout_secs,
            form_fields=parse_qs(form, keep_blank_values=True),
            **http_options,
        )

    def get_token(self) -> Token:
        """Return a token. This waits for the token server only if there is no valid one.

        Raises:
            TokenUnavailableError: There is no valid token, and none could be fetched.
        """
        return self._cache.get_token()

    def token_refused(self, token: Token) -> None:
        """Note that Nakadi has answered 401 to this token, so the next request gets another."""
        self._cache.token_refused(token)

    def close(self) -> None:
        """Break off a request to the token server. Between requests nothing is left open."""
        self._transport.close()

    def __repr__(self) -> str:
        return f"OAuthToken({self._shown_url!r}, {self._client_id!r})"

    def _fetch(self) -> tuple[Token, float | None]:
        secret = self._read_secret()
        status, headers, body = self._post(secret)
        if len(body) > _MAX_BYTES:
            raise self._error(f"HTTP {status}: the reply is over 64 KiB", _CHECK_URL)
        fields = _json_object(body)
        if not 200 <= status < 300 or fields.get("error"):
            error = self._refusal(status, fields, secret)
            error.retry_after = retry_after(headers.get("Retry-After"))
            raise error
        token = self._bearer_token(fields)
        self._recent_tokens.append(token)
        return token, _seconds(fields.get("expires_in"))

    def _read_secret(self) -> str:
        if self._secret_path is None:
            return self._secret.get_secret_value() if self._secret else ""
        remedy = "Check NAKADION_OAUTH_CLIENT_SECRET_PATH."
        try:
            with self._secret_path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
        except OSError as error:
            reason = f"cannot read {self._secret_path}: {error.strerror}"
            raise self._error(reason, remedy) from None
        secret = decode_saved_text(content).strip()
        if not secret or not secret.isprintable() or len(content) > _MAX_BYTES:
            raise self._error(f"{self._secret_path} does not hold a secret on one line", remedy)
        return secret

    def _post(self, secret: str) -> tuple[int, Mapping[str, str], bytes]:
        headers = {"Accept": "application/json"}
        form = {"grant_type": "client_credentials"}
        if self._in_body:
            form |= {"client_id": self._client_id, "client_secret": secret}
        else:
            headers["Authorization"] = f"Basic {_basic(self._client_id, secret)}"
        if self._scopes:
            form["scope"] = " ".join(self._scopes)
        try:
            reply = self._transport.post_credentials(
                urlencode({**form, **self._form_fields}, doseq=True),
                headers,
                self._timeout,
                lambda text: self._safe(text, secret),
            )
            return reply.status, reply.headers, reply.read(_MAX_BYTES)
        except StreamSilentError:
            raise self._error(f"the reply stalled for {self._timeout:g} s", _CHECK_SERVER) from None
        except SettingsError as error:
            raise self._error(error.problems[0], "") from None
        except NakadiError as error:
            remedy = error.remedy if isinstance(error, CertificateError) else _CHECK_SERVER
            raise self._error(error.message, remedy) from None
        finally:
            self._transport.close()  # the next fetch is too far off to keep a connection for

    def _bearer_token(self, fields: Mapping[str, Any]) -> Token:
        text, kind = fields.get("access_token"), fields.get("token_type") or "bearer"
        if isinstance(text, str) and str(kind).lower() == "bearer":
            with suppress(InvalidTokenError):
                return Token(text)
        raise self._error("the reply is not JSON with a bearer token in access_token", _CHECK_URL)

    def _refusal(self, status: int, fields: Mapping[str, Any], secret: str) -> NakadiError:
        if 300 <= status < 400:
            return self._error(f"HTTP {status}: redirects are not followed", _CHECK_URL)
        # Only these two fields are shown: the rest of a body could hold any secret, in any form.
        said = [fields.get(name) for name in ("error", "error_description")]
        words = ": ".join(part for part in said if isinstance(part, str) and part)
        detail = self._safe(words, secret, str(fields.get("access_token") or ""))
        remedy = _CHECK_CLIENT if status in (400, 401, 403) else _CHECK_URL
        if status >= 500 or status == 429:
            remedy = _CHECK_SERVER
        reason = f"HTTP {status}: {detail}" if detail else f"HTTP {status}"
        return self._error(reason, _REMEDIES.get(str(said[0]), remedy))

    def _safe(self, text: str, secret: str, *others: str) -> str:
        """The server's words, without any form of a secret that it may have echoed."""
        login = _basic(self._client_id, secret).rstrip("=")
        # Any of them may be a password. Hiding one as short as "1" would only garble the text.
        extra = (it for values in self._form_fields.values() for it in values if len(it) > 3)
        tokens = (token.reveal() for token in self._recent_tokens)
        return safe_text(without_secrets(text, (login, secret, *others, *extra, *tokens)), None)

    def _error(self, reason: str, remedy: str) -> NakadiError:
        error = TokenUnavailableError(f"cannot get a token from {self._shown_url}: {reason}")
        error.remedy = remedy
        return error


def _check_arguments(token_url: str, client_id: str, has_one_secret: bool) -> None:
    problems = []
    try:
        check_token_url(token_url or "")
    except ValueError:
        problems.append("token_url must be an http(s) URL, with no password in it")
    if not client_id:
        problems.append("client_id is empty")
    if not has_one_secret:
        problems.append("give either client_secret or client_secret_path")
    if problems:
        raise SettingsError(problems)


def _basic(client_id: str, secret: str) -> str:
    # RFC 6749, section 2.3.1: both are URL-encoded first, unlike in plain Basic authentication.
    pair = f"{quote(client_id, safe='')}:{quote(secret, safe='')}"
    return base64.b64encode(pair.encode()).decode()


def _json_object(body: bytes) -> Mapping[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _seconds(expires_in: Any) -> float | None:
    try:
        seconds = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if math.isfinite(seconds) else None
