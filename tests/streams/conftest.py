from contextlib import ExitStack

import pytest

from nakadipy.streams import StreamsBuilder
from nakadipy.testing import TopologyTestDriver


@pytest.fixture
def builder():
    return StreamsBuilder()


@pytest.fixture
def drive():
    """Starts a driver for a builder or a topology, and closes it afterwards."""
    with ExitStack() as stack:

        def start(source, **options):
            topology = source.build() if isinstance(source, StreamsBuilder) else source
            return stack.enter_context(TopologyTestDriver(topology, **options))

        yield start
