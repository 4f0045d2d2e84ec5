"""The certificates of a TLS connection: which to use, and what to say if they are at fault."""

import os
import re
import ssl
from pathlib import Path
from typing import TypeAlias, cast

from nakadipy.settings import ConnectorSettings
from nakadipy.settings.fields import AnyPath

Verify: TypeAlias = bool | AnyPath | None
Cert: TypeAlias = AnyPath | tuple[AnyPath, AnyPath] | None

CLIENT_REMEDY = (
    "Set NAKADION_CLIENT_CERT_PATH and NAKADION_CLIENT_KEY_PATH to the PEM files of a certificate "
    "that the server trusts, and of its unencrypted key."
)
_REFUSAL = re.compile(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA)")


class ClientCertificateError(OSError):
    """The client's certificate or key cannot be loaded."""


def configured_cert(settings: ConnectorSettings) -> Cert:
    """The client certificate that the settings name, if any."""
    chain, key = settings.client_cert_path, settings.client_key_path
    if chain is None:
        return None
    return chain.expanduser() if key is None else (chain.expanduser(), key.expanduser())


def for_requests(
    verify: Verify, cert: Cert
) -> tuple[bool | str | None, str | tuple[str, str] | None]:
    """Both arguments with their paths as text, since requests takes no other."""
    trusted = os.fspath(verify) if isinstance(verify, os.PathLike) else verify
    if not cert:
        return trusted, None
    if isinstance(cert, str | os.PathLike):
        return trusted, os.fspath(cert)
    key = cert[1] and os.fspath(cert[1])  # requests also takes a pair whose key is None
    return trusted, (os.fspath(cert[0]), cast(str, key))


def check_files(verify: bool | str, cert: str | tuple[str, str] | None) -> None:
    """Raise an `OSError` that names a certificate file, if one cannot be loaded.

    requests reports such a file as a broken connection, and does not name it.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if isinstance(verify, str) and Path(verify).is_file():
            context.load_verify_locations(verify)
    except OSError as error:
        raise OSError(f"{verify} cannot be loaded: {error}") from None
    try:
        if cert:
            chain, key = (cert, None) if isinstance(cert, str) else cert
            context.load_cert_chain(chain, key, password="")  # without one, OpenSSL would prompt
    except OSError as error:
        raise ClientCertificateError(f"{cert} cannot be loaded: {error}") from None


def blames_the_client(error: BaseException) -> bool:
    """Whether our own certificate is unusable, or the server has refused it or asked for one."""
    is_refusal = isinstance(error, ssl.SSLError) and _REFUSAL.search(str(error)) is not None
    return is_refusal or isinstance(error, ClientCertificateError)
