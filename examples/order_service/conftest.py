import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
import pytest


class Warehouse(ThreadingHTTPServer):
    """Takes 10 ms for a reservation. `status` is what it answers, and 200 makes the reservation."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Reserving)
        self.status = 200
        self.refusals = 0
        self.reservations = {}

    def handle_error(self, *_):
        """A client that is killed leaves its request half made."""


class Reserving(BaseHTTPRequestHandler):
    def do_PUT(self):
        articles = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["articles"]
        time.sleep(0.01)
        if (status := self.server.status) == 200:
            self.server.reservations[int(self.path.rpartition("/")[2])] = articles
        else:
            self.server.refusals += 1
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def warehouse(monkeypatch):
    with Warehouse() as server:
        monkeypatch.setenv("WAREHOUSE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def query(postgres, monkeypatch):
    """Gives the service an empty database, and returns a function that reads from that."""
    url = postgres.new_database()
    monkeypatch.setenv("DATABASE_URL", url)

    def run(sql):
        with psycopg.connect(url) as db:
            cursor = db.execute(sql)
            return cursor.fetchall() if cursor.description else None

    run(Path(__file__).with_name("schema.sql").read_text())
    return run
