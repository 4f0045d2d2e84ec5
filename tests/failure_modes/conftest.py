import pytest


@pytest.fixture
def worker(both_workers):
    return both_workers
