"""One HTTP request, with its token, flow id, deadline and bounded reply."""

import functools
import gzip
import ipaddress
import secrets
import ssl
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from types import UnionType
from typing import Any, TypeVar, cast
from urllib.parse import urlencode, urlsplit

import msgspec
import requests
import urllib3
from requests.structures import CaseInsensitiveDict

from nakadipy.connector.auth.tokens import TokenSource
from nakadipy.connector.http import certificates, sockets
from nakadipy.connector.http.diversion import Diversion
from nakadipy.connector.http.problems import error_kind, problem_detail, retry_after, safe_text
from nakadipy.connector.stream.framing import gunzip
from nakadipy.errors import (
    CertificateError,
    ClientError,
    ConnectionFailedError,
    InvalidResponseError,
    SettingsError,
    StreamSilentError,
)
from nakadipy.model import Token
from nakadipy.service import deadlines
from nakadipy.service.logs import get_logger
from nakadipy.support.text import without_credentials

T = TypeVar("T")

_READ_BYTES = 128 * 1024
_MAX_PROBLEM_BYTES = 64 * 1024
_MAX_REPLY_BYTES = 16 * 1024 * 1024
_SMALLEST_TO_COMPRESS = 1024
_SHORTEST_TIMEOUT_SECS = 0.01
_USUAL_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": "nakadipy"}
_DIRECT: Mapping[str, Any] = {"stream": True, "proxies": {}}
_NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, OSError)
_BAD_URLS = (
    requests.exceptions.InvalidURL,
    requests.exceptions.InvalidSchema,
    urllib3.exceptions.LocationValueError,
)


class Reply:
    """A response whose body is still to be read. Whoever gets one closes it.

    The body must arrive by the request's own deadline, unless `extend_deadline` moves that.
    """

    def __init__(
        self,
        response: requests.Response,
        failure: str,
        flow_id: str,
        timeout: float,
        token: Token | None,
    ) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self._response = response
        self._failure = failure
        self._flow_id = flow_id
        self._timeout = timeout
        self._token = token
        self._interrupted = False
        self._held: sockets.HeldConnection | None = None
        self.max_bytes = _MAX_REPLY_BYTES

    def pieces(self) -> Iterator[bytes]:
        """The uncompressed body, as it arrives."""
        if self.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
            return gunzip(self._wire_pieces())
        return self._wire_pieces()

    def _wire_pieces(self) -> Iterator[bytes]:
        # Not `stream()`: it waits for the CRLF that follows a chunk, and Jetty, Nakadi's web
        # server, sends that only with the next chunk. Every batch would be a line late.
        read = self._response.raw.read1
        try:
            while (piece := read(_READ_BYTES, decode_content=False)) and not self._interrupted:
                yield piece
            if not piece and self._held is not None:  # the connection is back in its pool
                self._held.end_with_reset(False)
                self._held.close()
        except _NETWORK_ERRORS as error:
            if isinstance(error, urllib3.exceptions.ReadTimeoutError) and not self._interrupted:
                raise StreamSilentError(
                    f"Nakadi sent nothing for {self._timeout:g} s", flow_id=self._flow_id
                ) from None
            raise ConnectionFailedError(
                f"the connection broke: {type(_root_cause(error)).__name__}", flow_id=self._flow_id
            ) from None

    def extend_deadline(self, seconds: float) -> None:
        """Give the following reads that much time, from now on."""
        sockets.set_deadline(self._response.raw, seconds)

    def hold_connection(self) -> sockets.HeldConnection:
        """Keep the connection open until `close`, whatever becomes of the reading."""
        self._held = sockets.HeldConnection(self._response.raw)
        return self._held

    def interrupt(self) -> None:
        self._interrupted = True
        sockets.interrupt(self._response.raw)

    def close(self) -> None:
        sockets.hang_up(self._response.raw)
        self._response.close()
        if self._held is not None:
            self._held.close()

    def read(self, limit: int) -> bytes:
        """The body, cut off soon after `limit` bytes. Closes the reply."""
        body = bytearray()
        try:
            for piece in self.pieces():
                body += piece
                if len(body) > limit:
                    break
        except StreamSilentError:
            if not body:
                raise
            raise ConnectionFailedError(
                f"{self._failure}: the reply took over {self._timeout:g} s", flow_id=self._flow_id
            ) from None
        finally:
            self.close()
        return bytes(body)

    def decode(self, shape: type[T] | UnionType) -> T:
        if len(body := self.read(self.max_bytes)) > self.max_bytes:
            raise self.error(InvalidResponseError, f"the reply is over {self.max_bytes:,} bytes")
        try:
            return cast(T, msgspec.json.decode(body, type=shape))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.error(InvalidResponseError, f"the reply is unreadable: {error}") from None

    def safe(self, text: str | None) -> str:
        """Words from the body, made fit for a log or an error."""
        return safe_text(text or "", self._token)

    def error(self, kind: type[ClientError], detail: str) -> ClientError:
        return kind(
            self._failure,
            status=self.status,
            detail=detail,
            flow_id=self._flow_id,
            retry_after=retry_after(self.headers.get("Retry-After")),
        )


class Transport:
    """Sends requests to one host, from any number of threads. It never retries.

    `is_from_variable` says whether the environment or an env file names the host.
    """

    def __init__(
        self,
        host: str,
        tokens: TokenSource | None,
        *,
        verify: certificates.Verify,
        cert: certificates.Cert,
        proxies: Mapping[str, str] | None,
        is_from_variable: bool = False,
    ) -> None:
        self.has_succeeded = False
        may_be_own_server = _is_loopback(host) and not is_from_variable
        self._diversion = Diversion(host, may_be_own_server=may_be_own_server)
        self._host = host
        self._tokens = tokens
        # A requests.Session would double the cost of a commit. Redirects are not followed:
        # Nakadi never sends one, and a token must not be led to another place.
        # An adapter serves one host, so each sandbox that takes the host's place gets its own.
        self._adapters = {host: sockets.SocketKeepingAdapter()}
        self._cookies = requests.cookies.RequestsCookieJar()
        with requests.Session() as session:
            self._options = session.merge_environment_settings(
                host, dict(proxies or {}), True, *certificates.for_requests(verify, cert)
            )
        proxy = requests.utils.select_proxy(host, self._options["proxies"])
        self._owes_warning = [True] if _is_exposed(host, proxy) else []

    def send(
        self,
        method: str,
        path: str,
        *,
        action: str,
        timeout: float,
        query: Mapping[str, Any] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        kinds: Mapping[int, type[ClientError]] | None = None,
        expected: Container[int] = (),
        compress: bool = False,
        max_bytes: int = _MAX_REPLY_BYTES,
    ) -> Reply:
        """Try once, and raise unless the status is 2xx or `expected`.

        `timeout` is for the whole exchange, from connecting to the body's last byte. The thread's
        `RequestScope` may shorten it. `kinds` overrides which error a status of Nakadi's stands
        for, and `action` completes the errors' "cannot ...".
        """
        host, token = self._host, None
        if (sandbox_url := self._diversion.target(action)) is not None:
            host = sandbox_url
            self._adapters.setdefault(host, sockets.SocketKeepingAdapter())
        elif self._tokens:
            token = deadlines.ask_token_provider(self._tokens.get_token)
        if (secs_left := deadlines.secs_left()) < timeout:
            timeout = max(_SHORTEST_TIMEOUT_SECS, round(secs_left, 2))
        flow_id = secrets.token_hex(16)
        failure = f"cannot {action} at {host}"
        headers = {**(headers or {}), "X-Flow-Id": flow_id}
        if token is not None:
            self._warn_if_exposed("the token")
            headers["Authorization"] = f"Bearer {token.reveal()}"
        data = None
        if body is not None:
            data = body if isinstance(body, bytes) else msgspec.json.encode(body, enc_hook=dict)
            headers.setdefault("Content-Type", "application/json")
            if compress and len(data) >= _SMALLEST_TO_COMPRESS:
                data = gzip.compress(data, compresslevel=1)
                headers["Content-Encoding"] = "gzip"
        try:
            url = host + path + (f"?{urlencode(query, doseq=True)}" if query else "")
            response = self._exchange(method, url, headers, data, timeout, host)
        except _NETWORK_ERRORS as error:
            raise _unsent(error, failure, flow_id, timeout, lambda s: safe_text(s, token)) from None
        if response.status_code == 401 and self._tokens and token:
            self._tokens.token_refused(token)
        flow_id = safe_text(response.headers.get("X-Flow-Id") or flow_id, token)
        reply = Reply(response, failure, flow_id, timeout, token)
        reply.max_bytes = max_bytes
        if not (200 <= reply.status < 300 or reply.status in expected):
            raise _refusal(reply, kinds or {}, token)
        self.has_succeeded = True
        return reply

    def post_credentials(
        self, form: str, headers: Mapping[str, str], timeout: float, safe: Callable[[str], str]
    ) -> Reply:
        """Post a form to the host, whatever the status. `safe` hides the secrets in a text."""
        self._warn_if_exposed("the client secret")
        headers = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
        try:
            response = self._exchange(
                "POST", self._host, headers, form.encode(), timeout, self._host
            )
            return Reply(response, "no whole reply", "", timeout, None)
        except _NETWORK_ERRORS as error:
            raise _unsent(error, "no reply", "", timeout, safe) from None

    def close(self) -> None:
        for adapter in list(self._adapters.values()):
            adapter.close()

    def _exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float,
        host: str,
    ) -> requests.Response:
        options = self._options if host == self._host else _DIRECT
        request = requests.PreparedRequest()
        request.method, request.url, request.body = method, _checked(url), body
        request.headers = CaseInsensitiveDict({**_USUAL_HEADERS, **headers})
        if body is not None:
            request.headers["Content-Length"] = str(len(body))
        if self._cookies:
            request.prepare_cookies(self._cookies)
        try:
            response = self._adapters[host].send(request, timeout=timeout, **options)
        except OSError as error:
            # requests raises a plain one for a file that is missing, whatever the scheme.
            is_tls = isinstance(error, requests.ConnectionError) and url.lower().startswith("https")
            if is_tls or type(error) is OSError:
                certificates.check_files(options["verify"], options["cert"])
            raise
        if "Set-Cookie" in response.headers:  # a gateway's
            requests.cookies.extract_cookies_to_jar(self._cookies, request, response.raw)
        return response

    def _warn_if_exposed(self, secret: str) -> None:
        with suppress(IndexError):
            self._owes_warning.pop()  # atomic, so only one thread warns
            get_logger().warning(
                f"{secret} is sent over plain HTTP, where others can read it; use an https:// URL",
                host=urlsplit(self._host).netloc,
            )


@functools.lru_cache(maxsize=64)
def _checked(url: str) -> str | None:
    request = requests.PreparedRequest()
    request.prepare_url(url, None)
    return request.url


def _is_exposed(url: str, proxy: str | None) -> bool:
    """Whether a request would leave this machine unencrypted."""
    return urlsplit(url).scheme == "http" and not all(map(_is_loopback, (url, proxy or url)))


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _refusal(
    reply: Reply, kinds: Mapping[int, type[ClientError]], token: Token | None
) -> ClientError:
    body = b""
    with suppress(ConnectionFailedError):  # the status says more than a broken body does
        body = reply.read(_MAX_PROBLEM_BYTES)
    kind = error_kind(reply.status, body, reply.headers.get("Content-Type", ""), kinds)
    return reply.error(kind, _explanation(reply, body, token))


def _explanation(reply: Reply, body: bytes, token: Token | None) -> str:
    if location := reply.headers.get("Location"):
        target = without_credentials(location.partition("?")[0])
        return safe_text(f"it redirects to {target}, and redirects are not followed", token)
    return problem_detail(body, token)


def _unsent(
    error: Exception, failure: str, flow_id: str, timeout: float, safe: Callable[[str], str]
) -> Exception:
    cause = _root_cause(error)
    reason = safe(without_credentials(str(cause) or type(cause).__name__))
    if isinstance(error, _BAD_URLS):
        return SettingsError([f"{failure}: {reason}. Check the host's and the proxy's URL"])
    if certificates.blames_the_client(cause):
        refused = CertificateError(f"{failure}: {reason}", flow_id=flow_id)
        refused.remedy = certificates.CLIENT_REMEDY
        return refused
    # A plain OSError stands for a certificate file that is missing or unusable.
    if isinstance(cause, ssl.SSLCertVerificationError) or type(error) is OSError:
        return CertificateError(f"{failure}: {reason}", flow_id=flow_id)
    if isinstance(error, requests.exceptions.SSLError) and "WRONG_VERSION_NUMBER" in reason:
        return InvalidResponseError(f"{failure}: it does not speak HTTPS", flow_id=flow_id)
    if isinstance(cause, TimeoutError):
        reason = f"no answer within {timeout:g} s"
    if isinstance(cause, ssl.SSLEOFError):
        # With TLS 1.3 a refusal comes after the handshake, and a write can fail before it is read.
        reason += "; if the server wants a client certificate, check NAKADION_CLIENT_CERT_PATH"
    if isinstance(error, requests.exceptions.ProxyError):
        reason = f"the proxy failed: {reason}"
    return ConnectionFailedError(f"{failure}: {reason}", flow_id=flow_id)


def _root_cause(error: BaseException) -> BaseException:
    """The socket's own complaint, from beneath the wrappers that requests and urllib3 add."""
    while isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError):
        wrapped = (part for part in error.args if isinstance(part, BaseException))
        inner = error.__cause__ or next(wrapped, None) or error.__context__
        if inner is None:
            break
        error = inner
    return error
