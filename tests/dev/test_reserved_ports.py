import socket
import sys

import pytest

from dev.kafka_broker import reserve_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds the port")


def test_a_reserved_port_stays_taken_before_and_after_its_server_runs():
    address = ("127.0.0.1", reserve_port())
    for _ in range(2):
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        with socket.create_server(address):
            socket.create_connection(address).close()
