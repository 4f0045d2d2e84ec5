import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from nakadipy.streams import KafkaError
from tests.helpers.waiting import failure_of, wait_until

PLUGINS = """
from msgspec.structs import replace

acknowledged = []

def by_digit(topic, key, partitions):
    return int(key) % partitions

class Audit:
    def on_consume(self, message):
        return replace(message, value=message.value.upper())

    def on_produce(self, message):
        return replace(message, headers=(("audit", b"yes"),))

    def on_acknowledge(self, message, error):
        acknowledged.append((message.topic, message.partition, message.offset, message.key, error))
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    Path("plugins.py").write_text(PLUGINS)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("plugins")
    del sys.modules["plugins"]


def test_interceptors_work_by_a_variable_alone(kafka, builder, launch, plugins, monkeypatch):
    monkeypatch.setenv("NAKADION_INTERCEPTORS", "plugins:Audit")
    topic, out = kafka.topic("in"), kafka.topic("out")
    builder.stream(topic).to(out)
    kafka.send(topic, [("k", "quiet")])
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", "QUIET")]
    assert kafka.messages(out)[0].headers() == [("audit", b"yes")]
    assert plugins.acknowledged == [(out, 0, 0, b"k", None)]


@pytest.mark.usefixtures("plugins")
def test_the_partitioner_places_keys_and_owner_of_follows_it(kafka, builder, launch, monkeypatch):
    monkeypatch.setenv("NAKADION_PARTITIONER", "plugins:by_digit")
    topic, out, digits = kafka.topic("in", 4), kafka.topic("out", 3), "0123456789"
    builder.stream(topic).group_by(lambda digit: digit).count(name="counts").to_stream().to(out)
    topology = builder.build()
    apps = [launch(topology), launch(topology)]
    wait_until(lambda: [len(app.metrics().active_tasks) for app in apps] == [4, 4], timeout=60)
    kafka.send(topic, [(None, digit) for digit in digits])
    kafka.await_records(out, 10)
    assert all(m.partition() == int(m.key()) % 3 for m in kafka.messages(out))
    by_id = {app.instance_id: app for app in apps}
    for digit in digits:
        owner = apps[0].owner_of("counts", digit)
        assert int(digit) % 4 in {partition for _, partition in owner.topic_partitions}
        assert wait_until(lambda: by_id[owner.id].kv_store("counts").get(digit)) == 1  # noqa: B023


class Deaf:
    def on_acknowledge(self, message, error):
        raise ValueError("not listening")


class Async:
    async def on_acknowledge(self, message, error):
        pass


class CutsAnEmoji:
    def on_produce(self, message):
        return replace(message, headers=[("cut \ud83d", b"")])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"partitioner": lambda topic, key, partitions: partitions}, "chose 1 of the 1"),
        ({"interceptors": [Deaf]}, "Deaf.on_acknowledge failed"),
        ({"interceptors": [Async]}, "returned a coroutine, which nothing here awaits"),
        ({"interceptors": [CutsAnEmoji]}, "CutsAnEmoji.on_produce returned unfit headers"),
    ],
)
def test_a_failing_extension_ends_the_application(kafka, builder, launch, settings, reason):
    topic, out = kafka.topic("in"), kafka.topic("out")
    builder.stream(topic).to(out)
    kafka.send(topic, [("k", 1)])
    assert reason in str(failure_of(launch(builder, wait=False, **settings), KafkaError))
    assert kafka.read(out) == []


def test_async_hooks_are_logged_as_failed(kafka, builder, launch, logs):
    async def hook(first, second):
        pass

    builder.stream(f"{kafka.name}-missing").to("out")
    hooks = {"on_state_change": hook, "on_exception": hook}
    failure_of(launch(builder, wait=False, hooks=hooks), KafkaError)
    for name in hooks:
        assert "nothing here awaits" in logs.wait_for(f"{name} failed")["error"]


def test_batches_are_compressed(kafka, builder, launch):
    """A topic's limit is on a batch as it arrives, so this record fits only if it is compressed."""
    topic, out = kafka.topic("in"), kafka.topic("out", config={"max.message.bytes": "5000"})
    builder.stream(topic).map_values(lambda text: text * 100_000).to(out)
    kafka.send(topic, [("k", "a")])
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", "a" * 100_000)]


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_an_interceptor_may_give_keys_and_values_as_buffers(kafka, builder, launch, kind):
    class Decrypt:
        def on_consume(self, message):
            return replace(message, key=kind(message.key), value=kind(message.value))

    topic, out = kafka.topic("in"), kafka.topic("out")
    builder.stream(topic).group_by_key().count().to_stream().to(out, value_serde="json")
    kafka.send(topic, [("k", {"n": 1})] * 40)
    launch(builder, interceptors=[Decrypt()])
    assert kafka.await_records(out, 40) == [("k", count) for count in range(1, 41)]
