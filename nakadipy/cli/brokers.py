"""Checks that Kafka's brokers answer, for `nakadipy check`."""

import time
from contextlib import closing

from nakadipy.cli.preflight import note_properties
from nakadipy.cli.problems import Problems
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.service.abandonable import AbandonableCall
from nakadipy.settings import KafkaSettings

_NAME = "nakadipy-check"
# The request has a timeout of its own, but closing a client waits for its DNS look-ups.
_CLOSING_SECS = 5
_UNREACHABLE = (
    "Check NAKADION_KAFKA_BOOTSTRAP_SERVERS, NAKADION_KAFKA_SECURITY_PROTOCOL, the network "
    "and the addresses that the brokers advertise."
)
_REFUSED = "Check NAKADION_KAFKA_SECURITY_PROTOCOL and the SASL_ and SSL_ settings."


def try_brokers(settings: KafkaSettings) -> str:
    """Return a line that says that the brokers answer, or raise an error with a remedy."""
    problems = Problems()
    note_properties(problems, settings)
    problems.raise_if_any()
    clients = Clients(settings)
    timeout_secs = clients.connect_secs + _CLOSING_SECS
    deadline = time.monotonic() + timeout_secs

    def on_wait() -> None:
        if time.monotonic() > deadline:
            raise KafkaUnavailableError(f"no answer within {timeout_secs:g} s")

    try:
        AbandonableCall(lambda: _ask(clients)).result(on_wait)
    except KafkaUnavailableError as error:
        failure = clients.unreachable(error)
        failure.remedy = _REFUSED if clients.refusal else _UNREACHABLE
        raise failure from None
    return f"{settings.kafka_bootstrap_servers} answers"


def _ask(clients: Clients) -> None:
    with closing(Admin(clients, _NAME)) as admin:
        admin.reach()
