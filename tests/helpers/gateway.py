"""Makes the scripted server a gateway before the embedded broker, which can spoil what passes."""

import http.client
from contextlib import closing, suppress
from urllib.parse import urlsplit

from tests.helpers.scripted import end, reply


class Gateway:
    """`answers` has scripts by the end of a path. `edit` gets each line, and may raise to cut."""

    def __init__(self, server, nakadi):
        self.url = server.url
        self.answers = {}
        self.edit = lambda line, exchange: line
        self.paths = []
        self._address = urlsplit(nakadi.url).netloc
        for script in (server.streams, server.commits, server.others, server.definitions):
            script.answer(then=self._answer)

    def count(self, ending):
        return sum(path.endswith(ending) for path in self.paths)

    def _answer(self, exchange):
        path = urlsplit(exchange.asked.target).path
        self.paths.append(path)
        scripts = (script for ending, script in self.answers.items() if path.endswith(ending))
        next(scripts, self.forward)(exchange)

    def forward(self, exchange):
        asked = exchange.asked
        headers = {**asked.headers, "Accept-Encoding": "identity"}
        with closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request(asked.method, asked.target, exchange.wire_body, headers)
            with connection.getresponse() as response:
                if response.chunked:
                    self._relay(response, exchange)
                else:
                    kind = response.getheader("Content-Type", "application/json")
                    reply(response.status, response.read(), Content_Type=kind)(exchange)

    def _relay(self, response, exchange):
        stream_id = response.getheader("X-Nakadi-StreamId")
        headers = {"Transfer-Encoding": "chunked", "X-Nakadi-StreamId": stream_id}
        exchange.write(exchange.head(200, headers))
        with suppress(http.client.IncompleteRead):
            for line in response:
                if edited := self.edit(line, exchange):
                    exchange.send_chunk(edited)
        end(exchange)
