import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from dev.kafka_broker import reserve_port
from tests.helpers.waiting import wait_until


class Port:
    def __init__(self):
        self.number = reserve_port()
        self.settings = {"metrics_port": self.number, "metrics_host": "127.0.0.1"}

    def get(self, path):
        return requests.get(f"http://127.0.0.1:{self.number}{path}", timeout=20)

    @property
    def statuses(self):
        return self.get("/health/live").status_code, self.get("/health/ready").status_code

    def wait_for_state(self, state):
        """Returns the detail."""

        def in_state():
            (client,) = self.get("/health/ready").json()["clients"]
            return client if client["state"] == state else None

        return wait_until(in_state, every=0.02)["detail"]

    def samples(self, name, by="client"):
        return {
            sample.labels[by]: sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"nakadipy_{name}"
        }


@pytest.fixture
def port():
    return Port()
