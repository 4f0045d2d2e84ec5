import pytest

from tests.helpers.keyed import AsyncKeyed, Keyed


@pytest.fixture
def worker(both_workers):
    return both_workers | {"handler_backoff_secs": 0.02, "handler_max_backoff_secs": 0.1}


@pytest.fixture(params=[Keyed, AsyncKeyed])
def keyed(request):
    return request.param
