"""A way to a real broker on which each connection takes long to set up, as a distant login does."""

import time

from tests.helpers.refusing import RefusingRelay


class DistantRelay(RefusingRelay):
    def __init__(self, broker_address, setup_secs):
        self._setup_secs = setup_secs
        super().__init__(broker_address, "no such topic")

    def _serve(self, client):
        time.sleep(self._setup_secs)
        super()._serve(client)
