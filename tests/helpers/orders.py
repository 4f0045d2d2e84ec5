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
