import functools
import gc
import os
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

import hypothesis
import pytest
import structlog

from dev import maven
from dev.kafka_broker import Broker
from nakadipy import NakadiClient, NakadiError, Settings
from nakadipy.local import LocalNakadi
from nakadipy.settings import base
from tests.helpers.command import ROOT, Command
from tests.helpers.fork_server import ForkServer
from tests.helpers.kafka import Kafka
from tests.helpers.orders import Orders
from tests.helpers.scripted import SUBSCRIPTION, Script, ScriptedNakadi, problem
from tests.helpers.waiting import wait_until

CLIENT_ARGUMENTS = {
    "token_provider",
    "event_class",
    "handler_factory",
    "dead_letter_sink",
    "registry",
    "name",
    "until_caught_up",
}

SLOW_FIXTURES = {"broker_address", "needs_java", "command"}  # they start processes

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out Kafka and the slow tests")
    parser.addoption(
        "--thorough",
        action="store_true",
        help="start a new interpreter for every command, and try more random cases",
    )


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        is_marked = item.get_closest_marker("slow") or item.get_closest_marker("soak")
        return is_marked or SLOW_FIXTURES & set(item.fixturenames)

    if config.getoption("quick"):
        items[:] = [item for item in items if not is_slow(item)]

    # The files that look longest go first, so that no worker is left alone with one at the end.
    weights = Counter()
    for item in items:
        is_long = item.get_closest_marker("timeout") or item.get_closest_marker("soak")
        weights[item.path] += 200 if is_long else 20 if is_slow(item) else 1
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: (-weights[item.path], item.path))


def pytest_collection_finish():
    gc.freeze()  # so that no collection walks through thousands of tests in the middle of one


def set_up_child_pythons(monkeypatch, is_soak=False):
    # Bytecode would hide a change that a test makes to its program within the same second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    if not is_soak:
        monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/helpers/startup"), prepend=os.pathsep)


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, request, tmp_path):
    """No variable or .env of the developer's reaches a test, and no thread outlives one."""
    for name in os.environ:
        if name.upper().startswith("NAKADION_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # some tests run a pytest of their own
    set_up_child_pythons(monkeypatch, is_soak=request.node.get_closest_marker("soak"))
    monkeypatch.chdir(tmp_path)
    base._warn_once.cache_clear()
    yield
    wait_until(lambda: not [t for t in threading.enumerate() if t.name.startswith("nakadipy")])


class Logs:
    def __init__(self, lines):
        self.lines = lines

    def saying(self, text):
        return [line for line in self.lines if text in line["event"]]

    def wait_for(self, text):
        return wait_until(lambda: self.saying(text))[0]

    @property
    def problems(self):
        return [line for line in self.lines if line["log_level"] in ("warning", "error")]

    @property
    def reasons(self):
        return [line["reason"] for line in self.saying("stream ended")]


@pytest.fixture(autouse=True)
def logs():
    with structlog.testing.capture_logs() as lines:
        yield Logs(lines)


@pytest.fixture
def server():
    with ScriptedNakadi() as scripted:
        yield scripted


@pytest.fixture
def nakadi():
    """The bare broker, in place of the plugin's."""
    with LocalNakadi() as local:
        yield local


@pytest.fixture
def worker():
    """Settings that every started client gets. A module overrides it with `both_workers`."""
    return {}


@pytest.fixture(params=["sequential", "concurrent"])
def both_workers(request):
    return {"use_concurrent_worker": request.param == "concurrent"}


@pytest.fixture
def start(server, worker):
    """Starts a client, of the scripted server unless told otherwise, and stops it afterwards."""
    clients = []
    # A client's checks begin by reading the subscription, and would use up the other answers.
    server.definitions = Script(problem(503, Connection="close"))

    def start_client(handler=None, **settings):
        arguments = {name: settings.pop(name) for name in CLIENT_ARGUMENTS & settings.keys()}
        # No polling for lag, which would use up the scripted server's answers.
        where = {"nakadi_host": server.url, "subscription_id": SUBSCRIPTION, "lag_interval_secs": 0}
        settings = where | worker | settings
        client = NakadiClient(handler, settings=Settings(**settings), **arguments)
        clients.append(client)
        client.start()
        return client

    yield start_client
    running = [client for client in clients if client.is_running]
    for client in running:
        client.stop()
    for client in running:
        try:
            assert client.join(20)
        except NakadiError as error:
            pytest.fail(f"a client failed after its test: {error}")


@pytest.fixture
def orders(nakadi):
    """Makes an event type with a subscription, on the embedded broker."""
    return functools.partial(Orders, nakadi)


@pytest.fixture(scope="session")
def thorough(request):
    return request.config.getoption("thorough")


@pytest.fixture(scope="session")
def fork_server(thorough):
    if thorough or sys.platform != "linux":  # macOS's own libraries do not survive a fork
        yield None
        return
    with pytest.MonkeyPatch.context() as patch:
        set_up_child_pythons(patch)
        server = ForkServer(os.environ | {"PYTHONUNBUFFERED": ""})
    with closing(server):
        yield server


@pytest.fixture
def command(tmp_path, fork_server):
    with Command(tmp_path, fork_server) as runner:
        yield runner


@pytest.fixture(scope="session")
def needs_java():
    if not maven.is_available():
        reason = "a Kafka broker needs java and mvn on the PATH, or NAKADIPY_TEST_KAFKA=host:port"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def warm_broker():
    # Kafka's check of retention would delete records with old timestamps in the middle of a test.
    with Broker(settings={"log.initial.task.delay.ms": "86400000"}, light=True) as broker:
        Kafka(broker.address).warm_up()
        yield broker.address


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """The workers share one broker, which leaves more of the processors to the tests."""
    is_needed = not (config.getoption("quick") or os.environ.get("NAKADIPY_TEST_KAFKA"))
    if is_needed and maven.is_available():
        stack = ExitStack()
        config.add_cleanup(stack.close)
        os.environ["NAKADIPY_TEST_KAFKA"] = stack.enter_context(warm_broker())


@pytest.fixture(scope="session")
def broker_address(request):
    if given := os.environ.get("NAKADIPY_TEST_KAFKA"):
        yield given
        return
    request.getfixturevalue("needs_java")
    with warm_broker() as address:
        yield address


@pytest.fixture
def kafka(broker_address):
    return Kafka(broker_address)
