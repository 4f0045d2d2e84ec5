"""Which bearer tokens the broker lets in."""

import re
from collections.abc import Sequence

from nakadipy.errors import SettingsError
from nakadipy.local.problems import ProblemError


class Access:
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
            raise _unauthorized("The access token is invalid or has expired")


def _unauthorized(detail: str) -> ProblemError:
    body = {
        "type": "https://httpstatus.es/401",
        "title": "Unauthorized",
        "status": 401,
        "detail": detail,
    }
    return ProblemError(401, detail, body)
