import threading
import time

from nakadipy.connector.http.transport import Transport
from tests.helpers.waiting import wait_until


def test_a_body_that_came_in_time_is_read_although_the_process_was_held_up(server):
    has_headers = threading.Event()

    def answer(exchange):
        exchange.write(exchange.head(200, {"Content-Length": 2}))
        has_headers.wait(20)
        exchange.write(b"{}")

    server.others.answer(answer)
    transport = Transport(server.url, None, verify=None, cert=None, proxies=None)
    reply = transport.send("GET", "/", action="ask", timeout=2)
    deadline = time.monotonic() + 2
    has_headers.set()
    wait_until(lambda: time.monotonic() > deadline)
    assert reply.read(100) == b"{}"
    transport.close()
