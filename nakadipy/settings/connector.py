"""Where Nakadi is, and where its tokens come from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import InitVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode, urlsplit

from pydantic import BeforeValidator, Field, SecretStr, ValidationInfo, field_validator

from nakadipy.errors import InvalidTokenError
from nakadipy.settings.base import ContradictionError
from nakadipy.settings.fields import (
    Name,
    OptionalPath,
    Seconds,
    Secret,
    Switch,
    Texts,
    comma_separated,
    described,
)
from nakadipy.settings.sources import ACCESS_TOKENS, OAUTH, OAUTH_SECRETS, PREFIX
from nakadipy.settings.subscription import DEFAULT_FLUSH_TIMEOUT_SECS, StreamSettings
from nakadipy.support.field_types import Takes

_FORM_FIELD = re.compile(r"[\w.%\[\]-]+=(?!.*,\s*\w+=).*")
_Principals = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^:\s]+:\S+$")], ...], BeforeValidator(comma_separated)
]
_NEEDS = {
    "client_key_path": ("client_cert_path",),
    "authorization_admins": ("authorization_readers",),
    "authorization_readers": ("authorization_admins",),
    "authorization_writers": ("authorization_admins", "authorization_readers"),
}
_PRINCIPALS = "pairs such as service:shop,user:jane"


def _form_text(value: object) -> object:
    """Form fields as the text of a query, which is checked if the user has written it."""
    if isinstance(value, Mapping):
        return urlencode(value, doseq=True) or None
    text = value.get_secret_value() if isinstance(value, SecretStr) else value
    # Other settings separate with commas, which here would silently end up in the first value.
    if isinstance(text, str) and not all(map(_FORM_FIELD.fullmatch, text.split("&"))):
        raise ValueError("not form fields")
    return value


def check_token_url(text: str | None) -> str | None:
    """Raise `ValueError` unless the text is fit to be a token endpoint's URL.

    Unlike Nakadi's base URL, it may have a query, because some servers take a realm there.
    """
    if text is not None:
        url = urlsplit(text)
        plain = text.isprintable() and not set(text) & set(" #\\") and "@" not in url.netloc
        if not plain or url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("not a token URL")
    return text


class ConnectorSettings(StreamSettings):
    """The settings of an `HttpConnector`: Nakadi's address, the token and the timeouts.

    It has those of `StreamSettings` too. Give at most one source of tokens: a fixed token, a token
    file or OAuth. With none, no token is sent. It takes its values and raises `SettingsError` as
    `Settings` does.
    """

    # The empty default fails validation. It spares callers who rely on the variable a type error.
    nakadi_host: str = Field(
        default="",
        description="Nakadi's base URL, such as https://nakadi.example.org, "
        "with no password or query in it",
    )
    """Nakadi's base URL, which is required. `nakadi_base_url` is another name for it."""
    if TYPE_CHECKING:
        nakadi_base_url: InitVar[str] = ""
    access_token_fixed: Secret = described(
        None, "one word of printable ASCII, with no 'Bearer' before it"
    )
    """A bearer token to send with every request. Unset by default."""
    access_token_path: OptionalPath = described(None, "the path of a file")
    """A file that holds the token, and is read again for every request. Unset by default."""
    oauth_token_url: str | None = Field(
        default=None, description="the token endpoint's http(s) URL, with no password in it"
    )
    """The token endpoint for OAuth2 client credentials. Unset by default.

    Giving None in code turns off OAuth that variables have set up.
    """
    oauth_client_id: Name = None
    """The OAuth client's id, which `oauth_token_url` requires. Unset by default."""
    oauth_client_secret: Secret = described(None, "text")
    """The OAuth client's secret. Unset by default; OAuth needs this or its path."""
    oauth_client_secret_path: OptionalPath = described(None, "the path of a file")
    """A file with the OAuth client's secret, read again for every new token. Unset by default."""
    oauth_scopes: Takes[Annotated[tuple[str, ...], BeforeValidator(comma_separated)], Texts] = (
        described((), "scopes, separated by commas or spaces")
    )
    """The OAuth scopes to ask for, separated by commas or spaces. None by default."""
    oauth_credentials_in_body: Switch = False
    """Whether the OAuth id and secret go in the request's body. Off by default.

    When it is off, they are sent by Basic authentication.
    """
    oauth_form_fields: Takes[
        Annotated[SecretStr | None, BeforeValidator(_form_text)],
        str | SecretStr | Mapping[str, str | Sequence[str]] | None,
    ] = described(None, "fields as in a URL's query, such as audience=nakadi&resource=events")
    """More fields for the token request, as a dict or as in a URL's query. None by default.

    They are treated as a secret, and replace the usual fields of the same name.
    """
    client_cert_path: OptionalPath = described(None, "the path of a file")
    """A PEM file with the certificate to show to Nakadi and the token server. Unset by default."""
    client_key_path: OptionalPath = described(None, "the path of a file")
    """A PEM file with that certificate's key, unencrypted. By default it is in the same file."""
    authorization_admins: Takes[_Principals, Texts] = described((), _PRINCIPALS)
    """Who may change a subscription or event type that is created, each as `DATA_TYPE:VALUE`.

    It needs `authorization_readers` too. By default what is created has no authorization.
    """
    authorization_readers: Takes[_Principals, Texts] = described((), _PRINCIPALS)
    """Who may read a subscription or event type that is created. None by default."""
    authorization_writers: Takes[_Principals, Texts] = described((), _PRINCIPALS)
    """Who may publish to an event type that is created. None by default."""
    decode_avro: Switch = False
    """Whether to decode the times, decimals and bytes in events of Avro types. Off by default.

    It needs the `avro` extra. When it is off, such events come as Nakadi streams them.
    """
    request_timeout_secs: Seconds = 10
    """The seconds for a request, from connecting to the reply's last byte. The default is 10.

    A commit gets at most half of it. Requests that Nakadi may be slow to answer, such as a reset of
    cursors, get more.
    """
    max_silence_secs: Seconds | None = Field(default=None, description="seconds, above 0")
    """The seconds without a whole line after which a stream is taken for dead, and opened again.

    It must be above `batch_flush_timeout_secs`. By default it is twice that, plus 3.
    """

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

    @classmethod
    def _contradictions(cls, given: Mapping[str, object]) -> Iterator[str]:
        yield from super()._contradictions(given)
        for name, needs in _NEEDS.items():
            lacking = [PREFIX + other.upper() for other in needs if not given.get(other)]
            if given.get(name) and lacking:
                yield f"{PREFIX}{name.upper()} is set, but also needs {' and '.join(lacking)}"
        variable = {name: PREFIX + name.upper() for name in (*OAUTH, *ACCESS_TOKENS)}
        oauth = [variable[name] for name in OAUTH if given.get(name)]
        tokens = [variable[name] for name in ACCESS_TOKENS if given.get(name)]
        if not oauth:
            return
        if tokens:
            yield f"{oauth[0]} and {tokens[0]} are two ways to get a token; keep one of them"
            return
        missing = [
            " or ".join(variable[name] for name in choices)
            for choices in (("oauth_token_url",), ("oauth_client_id",), OAUTH_SECRETS)
            if not any(map(given.get, choices))
        ]
        if missing:
            yield f"{oauth[0]} is set, but OAuth also needs {', and '.join(missing)}"
        if all(map(given.get, OAUTH_SECRETS)):
            both = " and ".join(variable[name] for name in OAUTH_SECRETS)
            yield f"{both} are both set; keep one of them"
