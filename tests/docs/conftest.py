"""What the tests of the manual share."""

import gzip
import json

import pytest

from tests.helpers.flights import FLIGHTS


@pytest.fixture(scope="session")
def flights():
    return [json.loads(line) for line in gzip.decompress(FLIGHTS.read_bytes()).splitlines()]
