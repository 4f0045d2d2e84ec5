from contextlib import contextmanager

from nakadipy import ConnectorSettings, HttpConnector
from tests.helpers.scripted import hang


@contextmanager
def connector_with_hanging(method, settings, server):
    """A connector whose requests by one method go to the scripted server, which never answers."""
    server.others.answer(then=hang)
    with (
        HttpConnector(settings) as connector,
        HttpConnector(ConnectorSettings(nakadi_host=server.url)) as elsewhere,
    ):
        setattr(connector, method, getattr(elsewhere, method))
        yield connector
