"""A bridge's health. It is not live while the user's code is stuck in it, wherever that runs."""

import threading

import pytest

from nakadipy import State
from nakadipy.bridge import NakadiSource, ReverseBridge
from nakadipy.streams import StreamsBuilder
from tests.helpers.waiting import wait_until


@pytest.fixture
def stuck():
    """A function that blocks until it is told to `go_on`, and then returns None."""
    go_on = threading.Event()

    def function(*_):
        go_on.wait(60)

    function.go_on = go_on.set
    yield function
    go_on.set()


def shows_it_until_it_goes_on(bridge, stuck, culprit):
    health = wait_until(lambda: not (found := bridge.health()).live and found, 60)
    assert (health.state, health.detail.startswith(culprit)) == (State.SLOW_CALL, True)
    stuck.go_on()
    wait_until(lambda: bridge.health().live and bridge.health().consuming)


def interceptor(method, stuck):
    return type("Stuck", (), {method: lambda self, message, *_: stuck() or message})


def test_a_key_function(site, stuck):
    site.create().number(0)
    shows_it_until_it_goes_on(site.start(key=stuck, max_handler_secs=1), stuck, "the key function")


@pytest.mark.parametrize("method", ["on_produce", "on_acknowledge"])
def test_an_interceptor(site, stuck, method):
    site.create().number(0)
    bridge = site.start(interceptors=[interceptor(method, stuck)], max_handler_secs=1)
    shows_it_until_it_goes_on(bridge, stuck, "an interceptor")


@pytest.mark.parametrize(
    "culprit", ["the dead-letter sink", "an interceptor", "the token provider"]
)
def test_in_the_reverse_bridge(site, stuck, culprit):
    site.kafka.send(site.kafka.topic("orders"), [("k", {"n": "x"})])
    site.create(schema={"properties": {"n": {"type": "integer"}}})
    options = {
        "the dead-letter sink": {"on_error": "dead_letter", "dead_letter_sink": stuck},
        "an interceptor": {"on_error": "skip", "interceptors": [interceptor("on_consume", stuck)]},
        "the token provider": {"on_error": "skip", "token_provider": stuck},
    }[culprit]
    bridge = site.start(ReverseBridge, topics={site.name: site.name}, max_handler_secs=1, **options)
    shows_it_until_it_goes_on(bridge, stuck, culprit)


def test_an_instance_is_consuming_while_another_holds_its_source_s_only_partition(
    site, launch, tmp_path, monkeypatch
):
    builder = StreamsBuilder()
    builder.stream(NakadiSource(site.name)).foreach(lambda value: None)
    first = launch(builder, state_dir=tmp_path / "first")
    wait_until(lambda: first.health().consuming, 60)
    monkeypatch.setenv("NAKADION_STATE_DIR", str(tmp_path / "second"))
    second = launch(builder)
    health = wait_until(lambda: (it := second.health()).consuming and it.detail and it, 60)
    assert (health.state, health.detail.startswith(site.name)) == (State.CONSUMING, True)
