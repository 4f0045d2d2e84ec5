import socket
import sys

import pytest

from dev.kafka_broker import reserve_port
from tests.helpers.command import ROOT

CONNECT_AND_FAIL = """
import os, socket, sys
host, port = os.environ["NAKADION_KAFKA_BOOTSTRAP_SERVERS"].split(":")
socket.create_connection((host, int(port))).close()
print(port)
sys.exit(7)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds the port")
def test_a_reserved_port_stays_taken_before_and_after_its_server_runs():
    address = ("127.0.0.1", reserve_port())
    for _ in range(2):
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        with socket.create_server(address):
            socket.create_connection(address).close()


def test_a_command_gets_a_broker_for_as_long_as_it_runs(needs_java, command):
    process = command.start(
        *("-m", "dev.kafka_broker", "--light", "--", sys.executable, "-c", CONNECT_AND_FAIL),
        program=sys.executable,
        env={"PYTHONPATH": str(ROOT)},
    )
    assert process.popen.wait(150) == 7
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(process.out)))
