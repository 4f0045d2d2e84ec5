"""Where bearer tokens come from. A provider is asked before every request."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from nakadipy.errors import InvalidTokenError, SettingsError, TokenError, TokenUnavailableError
from nakadipy.model import Token
from nakadipy.settings import ConnectorSettings
from nakadipy.settings.variables import from_env_file, from_environment
from nakadipy.text import decode_saved_text, without_credentials

_MAX_TOKEN_FILE_BYTES = 64 * 1024


@runtime_checkable
class ProvidesToken(Protocol):
    def get_token(self) -> Token | str | None:
        """The token for the next request, or `None` to send none. May be called from any thread."""


TokenProvider: TypeAlias = ProvidesToken | Callable[[], Token | str | None]


class FixedToken:
    def __init__(self, token: Token | str) -> None:
        self._token = Token(token) if isinstance(token, str) else token

    def get_token(self) -> Token:
        return self._token


class FileToken:
    """Reads a file for each request, so that whoever rotates the token need not tell us."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()

    def get_token(self) -> Token:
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


class TokenSource:
    """The user's provider or else the configured token, with every failure a `TokenError`."""

    def __init__(self, settings: ConnectorSettings, provider: TokenProvider | None) -> None:
        provider = provider or _configured(settings)
        if provider is not None and not (isinstance(provider, ProvidesToken) or callable(provider)):
            raise SettingsError(
                ["token_provider must be a function or have get_token(); try FixedToken(...)"]
            )
        self._ask = provider.get_token if isinstance(provider, ProvidesToken) else provider

    def get_token(self) -> Token | None:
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
    oauth = {
        variable.name
        for variable in (*from_env_file([]), *from_environment())
        if variable.setting.startswith("oauth_") and variable.value
    }
    if oauth:  # going on without a token would not be what their user wants
        raise SettingsError(
            [
                f"{name} is not available in this version; use a token_provider"
                for name in sorted(oauth)
            ]
        )
    return None
