"""A way to a real broker on which a topic's first batch is refused, as in a leader election."""

import select
import socket
import threading
from contextlib import suppress

_PRODUCE = 0
_HOLD_SECS = 0.5


class RefusingRelay:
    """It misspells the topic in that one request, so the refusal is the broker's own.

    The request is held back, as on a slow network, to give the topic's next one time to follow.
    """

    def __init__(self, broker_address, topic):
        host, port = broker_address.rsplit(":", 1)
        self._broker = host, int(port)
        self._server = socket.create_server(("127.0.0.1", 0))
        own_port = self._server.getsockname()[1]
        self.address = f"127.0.0.1:{own_port}"
        self.has_refused = False
        self._topic, self._misspelt = topic.encode(), topic.encode()[:-1] + b"_"
        self._advertised = [host.encode() + it.to_bytes(4) for it in (int(port), own_port)]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, socket.create_connection(self._broker) as broker:
            back = threading.Thread(
                target=_copy, args=(self._answers(broker), broker, client), daemon=True
            )
            back.start()
            _copy(self._requests(client), client, broker)
            back.join()

    def _requests(self, client):
        frames = frames_of(client)
        for frame in frames:
            if self.has_refused or not self._is_write(frame):
                yield frame
                continue
            self.has_refused = True
            held = [frame.replace(self._topic, self._misspelt, 1)]
            while not self._is_write(held[-1]) and select.select([client], [], [], _HOLD_SECS)[0]:
                held.append(next(frames))
            yield from held

    def _is_write(self, frame):
        return int.from_bytes(frame[4:6]) == _PRODUCE and self._topic in frame

    def _answers(self, broker):
        for frame in frames_of(broker):
            yield frame.replace(*self._advertised).replace(self._misspelt, self._topic)


def frames_of(connection):
    while size := connection.recv(4, socket.MSG_WAITALL):
        yield size + connection.recv(int.from_bytes(size), socket.MSG_WAITALL)


def _copy(frames, source, target):
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        for frame in frames:
            target.sendall(frame)
    for connection in (source, target):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
