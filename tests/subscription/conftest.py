import pytest

from tests.helpers.gateway import Gateway


@pytest.fixture
def gateway(server, nakadi, start):
    """It comes after `start`, which replaces one of the server's scripts."""
    return Gateway(server, nakadi)
