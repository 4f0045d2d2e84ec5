"""Where bearer tokens come from. A provider is asked before every request."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from nakadipy.errors import InvalidTokenError, SettingsError, TokenError, TokenUnavailableError
from nakadipy.model import Token
from nakadipy.service import deadlines
from nakadipy.service.logs import get_logger
from nakadipy.service.retries import jittered
from nakadipy.settings import ConnectorSettings
from nakadipy.support.text import decode_saved_text, without_credentials

_MAX_TOKEN_FILE_BYTES = 64 * 1024
_SHORTEST_LIFE_SECS = 1.0
_REFRESH_OF_UNKNOWN_LIFE_SECS = 300.0
_LONGEST_PAUSE_SECS = 30.0
_LONGEST_RETRY_AFTER_SECS = 300.0

log = get_logger()


@runtime_checkable
class ProvidesToken(Protocol):
    """The protocol of a token provider. A function with no arguments can take its place.

    A provider is asked before every request, from any thread, so it should cache. If it also has a
    method `token_refused(token)`, that is called after Nakadi has answered 401.
    """

    def get_token(self) -> Token | str | None:
        """Return the token for the next request, or None to send none.

        Any exception but a `TokenError` is reported as a `TokenUnavailableError`.
        """


TokenProvider: TypeAlias = ProvidesToken | Callable[[], Token | str | None]


class FixedToken:
    """A token provider that always gives the same token.

    Args:
        token: The token, without `Bearer`.

    Raises:
        InvalidTokenError: The text is not one word of printable ASCII.
    """

    def __init__(self, token: Token | str) -> None:
        self._token = Token(token) if isinstance(token, str) else token

    def get_token(self) -> Token:
        """Return the token."""
        return self._token


class FileToken:
    """A token provider that reads a file for every request, so that the token can be rotated.

    Args:
        path: The file, which holds only the token. It need not exist until the first request.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()

    def get_token(self) -> Token:
        """Read the file, and return its token.

        Raises:
            TokenUnavailableError: The file cannot be read.
            InvalidTokenError: The file does not hold one word of printable ASCII, or is over 64
                KiB.
        """
        try:
            with self._path.open("rb") as file:
                content = file.read(_MAX_TOKEN_FILE_BYTES + 1)
        except OSError as error:
            raise TokenUnavailableError(
                f"cannot read the token file {self._path}: {error.strerror}. "
                "Check NAKADION_ACCESS_TOKEN_PATH"
            ) from None
        if len(content) > _MAX_TOKEN_FILE_BYTES:
            raise InvalidTokenError(f"{self._path} is over 64 KiB, too large to be a token")
        try:
            return Token(decode_saved_text(content))
        except InvalidTokenError as error:
            raise InvalidTokenError(f"{self._path} does not hold a token: {error}") from None


class _Pause:
    """A backoff that no thread sleeps through: it only says `until` when the next try must wait.

    The gap doubles for as long as tries keep coming, and starts again after a quiet minute.
    """

    def __init__(self) -> None:
        self.until = -math.inf
        self._gap = 0.0

    def begin(self, now: float, at_least: float = 0.0) -> None:
        if now > self.until + 2 * _LONGEST_PAUSE_SECS:
            self._gap = 0.0
        self._gap = min(2 * self._gap or 1.0, _LONGEST_PAUSE_SECS)
        self.until = now + max(jittered(self._gap), min(at_least, _LONGEST_RETRY_AFTER_SECS))


class TokenCache:
    """Keeps a token fresh for many threads, with one fetch at a time, on a thread of its own.

    `fetch` returns a token and the seconds that it lasts, if known, or raises a `TokenError`.
    Only a caller that has no token to go on with waits for it, and for `max_wait_secs` at most.
    """

    def __init__(
        self,
        fetch: Callable[[], tuple[Token, float | None]],
        max_wait_secs: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._fetch = fetch
        self._max_wait_secs = max_wait_secs
        self._clock = clock
        self._lock = threading.Lock()
        self._token: Token | None = None
        self._refresh_at = self._expires_at = -math.inf
        self._refused = False
        self._fetched: threading.Event | None = None
        self._failure: str | None = None
        self._after_failure, self._after_refusal = _Pause(), _Pause()

    def get_token(self) -> Token:
        """Return a token, and start a fetch if one is due.

        Raises:
            TokenUnavailableError: There is no valid token, and the fetch failed or took too long.
        """
        with self._lock:
            now = self._clock()
            if now >= max(self._refresh_at, self._after_failure.until) and not self._fetched:
                self._start_fetch()
            if self._token and now < self._expires_at and not self._refused:
                return self._token
            fetched = self._fetched
        in_time = fetched is None or deadlines.wait_for(fetched, self._max_wait_secs)
        with self._lock:
            # A token that has only just come is the best there is, however short its life.
            is_new = in_time and self._failure is None
            if self._token and (is_new or self._clock() < self._expires_at):
                return self._token
            late = f"no token came within {self._max_wait_secs:g} s. Check the token server"
            raise TokenUnavailableError(self._failure or late)

    def token_refused(self, token: Token) -> None:
        """Have the next request wait for a new token, unless this one is replaced already.

        If refusals keep coming, the fetches that they cause are spaced out.
        """
        with self._lock:
            now = self._clock()
            if token == self._token and not self._refused and now >= self._after_refusal.until:
                self._refused, self._refresh_at = True, now
                self._after_refusal.begin(now)

    def _start_fetch(self) -> None:
        fetched = threading.Event()
        threading.Thread(
            target=self._refresh, args=(fetched,), name="nakadipy-token", daemon=True
        ).start()
        self._fetched = fetched

    def _refresh(self, fetched: threading.Event) -> None:
        try:
            asked_at = self._clock()
            self._keep(*self._fetch(), asked_at)
        except TokenError as error:
            self._fail(str(error), error.retry_after or 0.0)
        except Exception as error:  # only its name, because its text may hold a secret
            self._fail(f"fetching a token raised {type(error).__name__}", 0.0)
        finally:
            with self._lock:
                # If no other token could be had, the refused one is still worth a try.
                self._fetched, self._refused = None, False
            fetched.set()

    def _keep(self, token: Token, life: float | None, asked_at: float) -> None:
        with self._lock:
            self._token, self._failure, self._after_failure = token, None, _Pause()
            if life is None:
                self._refresh_at = asked_at + _REFRESH_OF_UNKNOWN_LIFE_SECS
                self._expires_at = math.inf
            else:
                life = max(life, _SHORTEST_LIFE_SECS)
                self._refresh_at = asked_at + life * 2 / 3
                # It must still be good when the request reaches Nakadi.
                self._expires_at = asked_at + life - min(life / 10, 10.0)

    def _fail(self, reason: str, retry_after: float) -> None:
        with self._lock:
            self._failure = reason
            self._after_failure.begin(self._clock(), retry_after)
            goes_on = self._clock() < self._expires_at
        if goes_on:  # otherwise callers get the error, and report it
            log.warning("cannot refresh the token; using the old one meanwhile", error=reason)


class TokenSource:
    """The connector's way to a token: the user's provider, else the settings' token or file.

    Whatever goes wrong in the provider comes out as a `TokenError`.
    """

    def __init__(self, settings: ConnectorSettings, provider: TokenProvider | None) -> None:
        provider = provider or _configured(settings)
        if provider is not None and not (isinstance(provider, ProvidesToken) or callable(provider)):
            raise SettingsError(
                ["token_provider must be a function or have get_token(); try FixedToken(...)"]
            )
        self._ask = provider.get_token if isinstance(provider, ProvidesToken) else provider
        self._tell_refusal = getattr(provider, "token_refused", None)

    def token_refused(self, token: Token) -> None:
        """Tell the provider of a 401, if it has a method for that."""
        if self._tell_refusal is not None:
            with suppress(Exception):  # the 401 is the error to report
                self._tell_refusal(token)

    def get_token(self) -> Token | None:
        """Return the token for the next request, or None to send none."""
        if self._ask is None:
            return None
        try:
            token = self._ask()
        except TokenError:
            raise
        except Exception as error:
            reason = without_credentials(f"{type(error).__name__}: {error}")
            raise TokenUnavailableError(f"the token provider raised {reason}") from error
        if isinstance(token, str):
            return Token(token)
        if token is None or isinstance(token, Token):
            return token
        raise InvalidTokenError(
            f"the token provider returned {type(token).__name__}; expected Token, str or None"
        )


def _configured(settings: ConnectorSettings) -> ProvidesToken | None:
    if settings.access_token_path is not None:
        return FileToken(settings.access_token_path)
    if settings.access_token_fixed is not None:
        return FixedToken(settings.access_token_fixed.get_secret_value())
    return None
