"""The server under test: the one at NAKADI_CONTRACT_URL, or else a fresh embedded broker."""

import os

import pytest

from nakadipy.local import LocalNakadi


@pytest.fixture
def url():
    if outside := os.environ.get("NAKADI_CONTRACT_URL"):
        yield outside.rstrip("/")
    else:
        with LocalNakadi() as nakadi:
            yield nakadi.url
