"""Which bearer tokens the broker lets in."""

import re
from collections.abc import Sequence
from pathlib import Path

from nakadipy.errors import SettingsError
from nakadipy.local.problems import ProblemError


class Access:
    """The bearer tokens that the broker accepts. While there are none, it accepts every request."""

    def __init__(self) -> None:
        self._tokens: frozenset[str] = frozenset()

    def accept(self, tokens: Sequence[str]) -> None:
        if not all(isinstance(token, str) and re.fullmatch(r"[!-~]+", token) for token in tokens):
            raise SettingsError(
                ["each token must be a string: one word of printable ASCII, without 'Bearer'"]
            )
        self._tokens = frozenset(tokens)

    def check(self, authorization: str) -> None:
        tokens = self._tokens
        if not tokens:
            return
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise _unauthorized("Full authentication is required to access this resource")
        if token.strip() not in tokens:
            raise _unauthorized("Access Token not valid")


def read_tokens(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise SettingsError([f"cannot read the tokens in {path}: {error.strerror}"]) from None
    if tokens := [line.strip() for line in lines if line.strip()]:
        return tokens
    raise SettingsError([f"{path} holds no token; write one on each line"])


def _unauthorized(detail: str) -> ProblemError:
    body = {
        "type": "https://httpstatus.es/401",
        "title": "Unauthorized",
        "status": 401,
        "detail": detail,
    }
    return ProblemError(401, detail, body)
