"""The admin clients of an instance must be freed at once, and never by the garbage collector."""

import gc
import weakref
from contextlib import closing

import pytest

from dev.kafka_broker import reserve_port
from nakadipy.kafka import admin as kafka_admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.service.context import ServiceContext
from nakadipy.service.stop import Stopped
from nakadipy.settings import KafkaSettings
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.status import Status


@pytest.fixture
def made(monkeypatch):
    """Weak references to librdkafka's admin clients, in the order in which they are made."""
    references = []

    class Watched(kafka_admin.AdminClient):
        def __init__(self, config):
            super().__init__(config)
            references.append(weakref.ref(self))

    monkeypatch.setattr(kafka_admin, "AdminClient", Watched)
    monkeypatch.setattr(kafka_admin, "_TIMEOUT_SECS", 0.05)
    gc.disable()
    yield references
    gc.enable()


@pytest.fixture
def status():
    return Status(ServiceContext(), None)


@pytest.fixture
def admin(made, status):
    """Its broker is down."""
    clients = Clients(KafkaSettings(kafka_bootstrap_servers=f"127.0.0.1:{reserve_port()}"))
    with closing(InstanceAdmin(clients, "client", status)) as admin:
        yield admin


def alive(made):
    return [reference() is not None for reference in made]


def test_each_try_has_a_new_client_and_none_outlives_its_use(admin, status, made):
    at_each_try = []

    def request():
        at_each_try.append(alive(made))
        if len(at_each_try) == 3:
            status.stop.request()
        admin.current.reach()

    with pytest.raises(Stopped, match="cannot describe"):
        admin.retry(request)
    admin.close()
    assert at_each_try == [[True], [False, True], [False, False, True]]
    assert alive(made) == [False, False, False]


def test_a_client_that_failed_to_list_the_members_is_freed_while_its_error_lives(admin, made):
    with pytest.raises(KafkaUnavailableError) as caught:
        admin.members("group")
    assert caught.value.__traceback__ is not None
    assert alive(made) == [True, False]
