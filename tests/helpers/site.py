"""The client's corner of a server that others may share. It removes what it has created."""

import os
import uuid
from contextlib import suppress

from nakadipy import (
    EventTypeDefinition,
    HttpConnector,
    NoEventTypeError,
    Publisher,
    Settings,
    business_event,
)
from tests.helpers.waiting import wait_until


class Site:
    def __init__(self, url, **settings):
        self.where = {
            "nakadi_host": url,
            "access_token_fixed": os.environ.get("NAKADI_CONTRACT_TOKEN"),
            "batch_flush_timeout_secs": 1,
            **settings,
        }
        self.connector = HttpConnector(Settings(**self.where))
        self.application = f"nakadipy-{uuid.uuid4().hex[:12]}"
        self._names = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.connector as connector:
            for subscription in list(
                connector.subscriptions.list(owning_application=self.application)
            ):
                connector.subscriptions.delete(subscription.id)
            for name in self._names:
                with suppress(NoEventTypeError):
                    connector.event_types.delete(name)

    def event_type(self, partitions=1, **fields):
        self._names.append(name := f"{self.application}.type-{len(self._names)}")
        definition = EventTypeDefinition(name=name, owning_application=self.application, **fields)
        return self.connector.event_types.create(definition, partitions=partitions)

    def subscription(self, name, **options):
        options = {"read_from": "begin"} | options
        return self.connector.subscriptions.create(self.application, name, **options)

    def numbers(self, numbers, partitions=1, name=None):
        """Publishes {"n": number} to partition number % partitions, and returns the type's name."""
        name = name or self.event_type(partitions, partition_strategy="user_defined").name
        events = (business_event({"n": n}, partition=n % partitions) for n in numbers)
        Publisher(name, self.connector).publish(events)
        return name

    def read(self, name, count, form=dict):
        events = []
        subscription = self.subscription(name, consumer_group=uuid.uuid4().hex)
        with self.connector.batches(subscription.id) as stream:
            for batch in stream:
                events += batch.events(form)
                stream.commit(batch)
                if len(events) >= count:
                    break
        return events

    def wait_until_committed(self, subscription_id):
        stats = self.connector.subscriptions.stats
        wait_until(lambda: stats(subscription_id).unconsumed_events == 0, 60, every=0.1)
