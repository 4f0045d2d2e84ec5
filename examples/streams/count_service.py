"""Counts visits by page on Kafka, and serves the counts over HTTP from any number of instances.

With a topic `visits` whose keys are pages, start this twice, with another port and folder:

    export NAKADION_KAFKA_BOOTSTRAP_SERVERS=127.0.0.1:9092 NAKADION_ADVERTISED_HOST=127.0.0.1
    NAKADION_ADVERTISED_PORT=8001 NAKADION_STATE_DIR=one python examples/streams/count_service.py
    curl --location http://127.0.0.1:8001/counts/home

An instance answers for the pages that it has, and redirects to the owner of any other. For
that, producers must place keys as Java's does: in confluent-kafka, set partitioner=murmur2_random.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from nakadipy.streams import QueryError, StreamsApp, StreamsAppSettings, StreamsBuilder

builder = StreamsBuilder()
builder.stream(os.environ.get("VISITS_TOPIC", "visits")).group_by_key().count(name="counts")
topology = builder.build()


class Counts(BaseHTTPRequestHandler):
    """Answers `GET /counts/PAGE`."""

    def do_GET(self):
        before, _, page = urlsplit(self.path).path.partition("/counts/")
        if before or not page:
            self.respond(404, {"error": "try /counts/PAGE"})
            return
        try:
            self.answer(self.server.app, unquote(page))
        except QueryError as error:
            if error.retry:
                self.respond(503, {"error": str(error)}, {"Retry-After": "1"})
            else:
                self.respond(500, {"error": str(error)})

    def answer(self, app, page):
        # The store comes first: asking for the owner costs a request to Kafka.
        count = app.kv_store("counts").get(page)
        if count is None and (owner := app.owner_of("counts", page)).id != app.instance_id:
            there = f"http://{owner.host}:{owner.port}/counts/{quote(page, safe='')}"
            self.respond(307, {}, {"Location": there})
            return
        # Its partition may have arrived between those two questions.
        count = count or app.kv_store("counts").get(page) or 0
        self.respond(200, {"page": page, "count": count})

    def respond(self, status, body, headers=None):
        data = json.dumps(body).encode() + b"\n"
        usual = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        self.send_response(status)
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def main():
    settings = StreamsAppSettings()
    if settings.advertised_port is None:
        sys.exit("set NAKADION_ADVERTISED_HOST=127.0.0.1 and NAKADION_ADVERTISED_PORT")
    app = StreamsApp(settings.application_id or "visit-counts", topology, settings=settings)
    with ThreadingHTTPServer(("127.0.0.1", settings.advertised_port), Counts) as server:
        server.app = app
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            app.run()
        finally:
            server.shutdown()


if __name__ == "__main__":
    main()
