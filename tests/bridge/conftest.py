import pytest

from nakadipy import EventTypeDefinition
from nakadipy.bridge import Bridge, BridgeSettings
from nakadipy.streams import StreamsApp
from nakadipy.testing import NakadiFixture
from tests.helpers.waiting import wait_until

ARGUMENTS = {
    "key",
    "topics",
    "dead_letter_sink",
    "registry",
    "group",
    "token_provider",
    "connector",
}


class Site:
    """An event type, named like the topic that it goes to, with a subscription."""

    def __init__(self, nakadi, kafka):
        self.nakadi, self.kafka = nakadi, kafka
        self.name = f"{kafka.name}-orders"
        self.services = []

    def create(self, partitions=1, **definition):
        self.nakadi.connector().event_types.create(
            EventTypeDefinition(name=self.name, owning_application="shop", **definition),
            partitions=partitions,
        )
        self.subscription_id = self.nakadi.subscribe(self.name)
        self.cursor_topic = f"nakadipy-cursors-{self.subscription_id}"
        return self

    def publish(self, events, **options):
        self.nakadi.publish(self.name, events, **options)

    def number(self, *numbers, **options):
        self.publish([{"n": n} for n in numbers], **options)

    def values(self, **settings):
        return {
            "nakadi_host": self.nakadi.url,
            "subscription_id": self.subscription_id,
            "kafka_bootstrap_servers": self.kafka.address,
            "batch_flush_timeout_secs": 1,
            "commit_timeout_secs": 6,
        } | settings

    def settings(self, **settings):
        return BridgeSettings(**self.values(**settings))

    def start(self, kind=Bridge, **settings):
        arguments = {name: settings.pop(name) for name in ARGUMENTS & settings.keys()}
        service = kind(settings=self.settings(**settings), **arguments)
        self.services.append(service)
        service.start()
        return service

    def await_drained(self, *bridges):
        wait_until(
            lambda: any(b.join(0) for b in bridges) or not self.nakadi.lag(self.subscription_id), 60
        )

    def copy(self, **settings):
        bridge = self.start(**settings)
        self.await_drained(bridge)
        bridge.stop()
        assert bridge.join(30)
        return bridge.metrics()

    def messages(self):
        return self.kafka.messages(self.name)

    def numbers(self):
        return [value["n"] for _, value in self.kafka.read(self.name)]


@pytest.fixture
def nakadi():
    with NakadiFixture() as fixture:
        yield fixture


@pytest.fixture
def site(nakadi, kafka):
    made = Site(nakadi, kafka)
    yield made
    for service in made.services:
        service.stop()
    wait_until(lambda: not any(service.is_running for service in made.services), 40)


@pytest.fixture
def launch(site, monkeypatch):
    def start(builder, suffix="", registry=None, **settings):
        for name, value in (
            site.create().values(subscription_id="", **settings).items()
            if not site.services
            else ()
        ):
            monkeypatch.setenv(f"NAKADION_{name.upper()}", str(value))
        app = StreamsApp(site.kafka.name + suffix, builder.build(), registry=registry)
        site.services.append(app)
        app.start()
        return app

    return start
