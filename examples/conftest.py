"""A PostgreSQL server for the examples' tests, from the programs that the system has installed."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest


class Postgres:
    """A server that listens only on a socket in its own folder."""

    def __init__(self, programs, folder):
        self._programs = programs
        self._folder = folder
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--auth=trust", "--username=test", "--no-sync")

    def start(self):
        options = f"-c listen_addresses= -k {self._folder} -c fsync=off"
        self._run("pg_ctl", "start", "--log", self._folder / "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast")

    def new_database(self):
        """Returns its URL."""
        name, url = f"test_{uuid.uuid4().hex}", f"postgresql://test@/{{}}?host={self._folder}"
        with psycopg.connect(url.format("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return url.format(name)

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "--pgdata", self._folder / "data"]
        subprocess.run(
            command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL
        )


@pytest.fixture(scope="session")
def postgres():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or next(reversed(debian), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's initdb is missing")
    with tempfile.TemporaryDirectory() as folder:  # a short path, as a socket needs
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        server.start()
        yield server
        server.stop()
