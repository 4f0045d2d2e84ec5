"""What the probes and the log say while the user's code hangs, or Kafka keeps a step waiting."""

import threading
import time
from types import SimpleNamespace

import pytest

from nakadipy import Health, State
from nakadipy.kafka.writer import Writer
from nakadipy.streams import AppState, Processor
from nakadipy.streams.state.task_state import TaskState
from tests.helpers.waiting import wait_until

IMPATIENT = {"max_handler_secs": 0.5}


class Hang:
    """A function that does not return until it is released."""

    def __init__(self):
        self.entered, self.released = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.entered.set()
        self.released.wait(60)

    def ends_liveness_of(self, app):
        """Returns the health that the hang causes."""
        assert self.entered.wait(60)
        wait_until(lambda: not app.health().live)
        health = app.health()
        self.released.set()
        wait_until(lambda: app.health().live)
        return health


@pytest.fixture
def hang(launch):
    yield (hang := Hang())
    hang.released.set()


@pytest.fixture
def source(kafka):
    kafka.send(topic := kafka.topic("in"), [("k", 1)])
    return topic


def test_a_step_that_hangs_is_logged_and_ends_liveness(
    builder, source, launch, hang, logs, monkeypatch
):
    monkeypatch.setattr("nakadipy.streams.app._SLOW_STEP_SECS", 1.0)
    builder.stream(source).foreach(lambda _: hang())
    app = launch(builder, wait=False, **IMPATIENT)
    assert hang.entered.wait(60)
    logs.wait_for("a step has not returned; its transaction will time out")
    health = hang.ends_liveness_of(app)
    assert (health.state, health.consuming) == (State.SLOW_CALL, False)
    assert health.detail.startswith("a step has been running for")
    wait_until(lambda: app.health().consuming)


@pytest.mark.parametrize("hook", ["on_consume", "on_produce", "on_acknowledge"])
def test_an_interceptor_that_hangs_ends_liveness(kafka, builder, source, launch, hang, hook):
    builder.stream(source).to(kafka.topic("out"))
    interceptor = SimpleNamespace(**{hook: hang})
    hang.ends_liveness_of(launch(builder, wait=False, interceptors=[interceptor], **IMPATIENT))


def test_a_restore_that_hangs_ends_liveness(builder, source, launch, hang, monkeypatch):
    builder.stream(source).group_by_key().count(name="counts")
    topology = builder.build()
    first = launch(topology)
    wait_until(lambda: first.kv_store("counts").get("k"))
    assert first.close(40)
    restore = TaskState.restore
    monkeypatch.setattr(TaskState, "restore", lambda *arguments: (hang(), restore(*arguments)))
    hang.ends_liveness_of(launch(topology, wait=False, **IMPATIENT))


def test_a_listener_that_hangs_in_another_thread_ends_liveness(builder, source, launch, hang):
    builder.stream(source).foreach(lambda _: None)
    hooks = {"on_state_change": lambda _, new: new is AppState.PENDING_SHUTDOWN and hang()}
    app = launch(builder, hooks=hooks, **IMPATIENT)
    threading.Thread(target=app.stop).start()
    assert hang.entered.wait(60)
    wait_until(lambda: "on_state_change has been running" in (app.health().detail or ""))
    assert hang.ends_liveness_of(app).state is State.STOPPING


def test_a_processor_that_hangs_as_it_closes_ends_liveness(builder, source, launch, hang):
    class Lingering(Processor):
        def process(self, key, value):
            pass

        def close(self):
            hang()

    builder.stream(source).process(Lingering)
    app = launch(builder, **IMPATIENT)
    app.stop()
    assert hang.ends_liveness_of(app).detail.startswith("the shutdown has been running")


def test_a_commit_that_waits_for_kafka_stays_live(builder, source, launch, monkeypatch, logs):
    waiting, answered, commit = threading.Event(), threading.Event(), Writer.commit

    def slow_commit(writer, *arguments):
        while not answered.wait(0.05):
            writer._on_wait("no answer")
            waiting.set()
        return commit(writer, *arguments)

    monkeypatch.setattr(Writer, "commit", slow_commit)
    builder.stream(source).foreach(lambda _: None)
    app = launch(builder, wait=False, max_handler_secs=1)
    assert waiting.wait(60)
    past_the_limit = time.monotonic() + 1.5
    wait_until(lambda: not app.health().live or time.monotonic() > past_the_limit)
    health = app.health()
    logs.wait_for("waiting for Kafka")
    answered.set()
    assert health == Health(True, True, False, State.COMMIT_FAILING, "no answer")
    logs.wait_for("the wait for Kafka is over")


def test_an_application_that_was_stopped_is_live_but_not_ready(builder, source, launch):
    builder.stream(source).foreach(lambda _: None)
    app = launch(builder)
    assert app.close(40)
    assert app.health() == Health(True, False, False, State.STOPPED)
