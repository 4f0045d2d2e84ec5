"""Where Nakadi is, and where its tokens come from."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, ValidationInfo, field_validator

from nakadipy.errors import InvalidTokenError
from nakadipy.settings.base import ContradictionError, check_token_url
from nakadipy.settings.fields import (
    Name,
    Seconds,
    Switch,
    comma_separated,
)
from nakadipy.settings.subscription import DEFAULT_FLUSH_TIMEOUT_SECS, StreamSettings


class ConnectorSettings(StreamSettings):
    """Where Nakadi is and how to be let in, on top of `StreamSettings`."""

    # The empty default fails validation. It spares callers who rely on the variable a type error.
    nakadi_host: str = Field(
        default="",
        description="Nakadi's base URL, such as https://nakadi.example.org, "
        "with no password or query in it",
    )
    access_token_fixed: SecretStr | None = Field(
        default=None, description="one word of printable ASCII, with no 'Bearer' before it"
    )
    access_token_path: Path | None = Field(default=None, description="the path of a file")
    oauth_token_url: str | None = Field(
        default=None, description="the token endpoint's http(s) URL, with no password in it"
    )
    oauth_client_id: Name = None
    oauth_client_secret: SecretStr | None = Field(default=None, description="text")
    oauth_client_secret_path: Path | None = Field(default=None, description="the path of a file")
    oauth_scopes: Annotated[tuple[str, ...], BeforeValidator(comma_separated)] = Field(
        default=(), description="scopes, separated by commas or spaces"
    )
    oauth_credentials_in_body: Switch = False
    request_timeout_secs: Seconds = 10
    max_silence_secs: Seconds | None = Field(default=None, description="seconds, above 0")

    _token_url = field_validator("oauth_token_url")(check_token_url)

    @field_validator("nakadi_host")
    @classmethod
    def _base_url(cls, host: str) -> str:
        url = urlsplit(host)
        plain = host.isprintable() and not set(host) & set(" @?#\\")
        if not plain or url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("not a base URL")
        return host.rstrip("/")

    @field_validator("access_token_fixed")
    @classmethod
    def _sendable_token(cls, secret: SecretStr | None) -> SecretStr | None:
        # Imported late, because a stream application loads this module but not the model.
        from nakadipy.model import Token

        try:
            return secret and SecretStr(Token(secret.get_secret_value()).reveal())
        except InvalidTokenError:
            raise ValueError("not a token") from None

    @field_validator("access_token_path")
    @classmethod
    def _one_token(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path and info.data.get("access_token_fixed"):
            raise ContradictionError("NAKADION_ACCESS_TOKEN_FIXED is set too; keep one of them")
        return path

    @field_validator("max_silence_secs")
    @classmethod
    def _outlasts_a_keep_alive(cls, limit: float | None, info: ValidationInfo) -> float | None:
        period = info.data.get("batch_flush_timeout_secs") or DEFAULT_FLUSH_TIMEOUT_SECS
        if limit and limit <= period:
            raise ContradictionError(
                f"a quiet stream sends a line only every {period} s (NAKADION_BATCH_FLUSH_TIMEOUT"
                "_SECS), and would be taken for dead; raise it above that, or leave it unset"
            )
        return limit
