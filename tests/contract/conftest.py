"""The server under test: the one at NAKADI_CONTRACT_URL, or else a fresh embedded broker."""

import os
from contextlib import closing

import pytest

from nakadipy.local import LocalNakadi

pytest.register_assert_rewrite("tests.contract.api", "tests.contract.stream")

from tests.contract.api import Api  # noqa: E402


@pytest.fixture
def url():
    if outside := os.environ.get("NAKADI_CONTRACT_URL"):
        yield outside.rstrip("/")
    else:
        with LocalNakadi() as nakadi:
            yield nakadi.url


@pytest.fixture
def api(url):
    with closing(Api(url, os.environ.get("NAKADI_CONTRACT_TOKEN"))) as opened:
        yield opened


@pytest.fixture
def guarded_url():
    """A server that asks for a token."""
    if outside := os.environ.get("NAKADI_CONTRACT_AUTH_URL"):
        yield outside.rstrip("/")
    elif os.environ.get("NAKADI_CONTRACT_URL"):
        pytest.skip("set NAKADI_CONTRACT_AUTH_URL to a server that asks for a token")
    else:
        with LocalNakadi() as nakadi:
            nakadi.accept_tokens("never-sent")
            yield nakadi.url
