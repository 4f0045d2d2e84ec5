import select
import socket
import ssl
import time

import trustme

from nakadipy import CommitResult, ConnectorSettings, Cursor, HttpConnector
from tests.helpers.scripted import SUBSCRIPTION, ScriptedNakadi, cursor


def test_a_tls_handshake_through_a_slow_proxy_gets_the_whole_timeout(server, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "ca.pem"))

    def tunnel(exchange):
        with socket.create_connection(nakadi.server_address) as upstream:
            exchange.write(b"HTTP/1.1 200 OK\r\n\r\n")
            time.sleep(0.6)  # the proxy's own slowness
            other_end = {upstream: exchange.connection, exchange.connection: upstream}
            while data := (ready := select.select(other_end, [], [])[0][0]).recv(65536):
                other_end[ready].sendall(data)

    server.others.answer(tunnel)
    with ScriptedNakadi(tls) as nakadi:
        settings, batch = ConnectorSettings(nakadi_host=nakadi.url), Cursor(**cursor(1))
        with HttpConnector(settings, verify=trusted, proxies={"https": server.url}) as connector:
            assert connector.checkpoint("s", SUBSCRIPTION, [batch]) == [CommitResult(batch)]
    assert [request.method for request in server.others.requests] == ["CONNECT"]
