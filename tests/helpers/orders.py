import requests

from nakadipy import HttpConnector, Settings
from tests.helpers.waiting import wait_until


class Orders:
    """Events are {"n": number}. `where` holds the settings that lead a client to them."""

    def __init__(self, nakadi, *numbers_by_partition, partitions=None):
        self._nakadi = nakadi
        nakadi.create_event_type("orders", partitions=partitions or len(numbers_by_partition) or 1)
        self.id = nakadi.subscribe("orders")
        self.where = {"nakadi_host": nakadi.url, "subscription_id": self.id}
        for partition, numbers in enumerate(numbers_by_partition):
            self.publish(numbers, partition)

    def publish(self, numbers, partition=0):
        self._nakadi.publish("orders", [{"n": n} for n in numbers], partition=str(partition))

    @property
    def lag(self):
        return self._nakadi.lag(self.id)

    def wait_until_committed(self, timeout=30):
        wait_until(lambda: self.lag == 0, timeout)

    def start_at_the_beginning(self):
        """Give the subscription its cursors, as its first stream would."""
        self._nakadi.reset_cursors(self.id, "begin")

    def skip_to_the_end(self):
        with HttpConnector(Settings(**self.where)) as connector:
            connector.cursors.reset(self.id, "end")

    def expire(self, count, partition=0):
        """Have the partition's first events expire, which no request can bring about."""
        broker = self._nakadi._broker
        with broker.changed:
            broker.event_type("orders").logs[str(partition)].forget_through(count - 1)
            broker.changed.notify_all()

    def delete_subscription(self):
        requests.delete(
            f"{self._nakadi.url}/subscriptions/{self.id}", timeout=10
        ).raise_for_status()

    def at_once(self):
        """A block in which no stream sends anything."""
        return self._nakadi._broker.changed
