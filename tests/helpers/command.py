"""Runs the `nakadipy` command as a user would: in its own process, from a folder of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.helpers.waiting import wait_until

ROOT = Path(__file__).parents[2]
EXECUTABLE = str(Path(sys.executable).parent / "nakadipy")


class Process:
    def __init__(self, arguments, folder, variables, name, terminal, forks):
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        variables = os.environ | {"PYTHONUNBUFFERED": ""} | variables
        with self._out.open("w") as out, self._err.open("w") as err:
            if forks and forks.serves(variables) and arguments[0] == EXECUTABLE and not terminal:
                self.popen = forks.start(arguments, folder, variables, self._out, self._err)
            else:
                self.popen = subprocess.Popen(
                    arguments,
                    cwd=folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=terminal or err,
                )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def logs(self):
        return [json.loads(line) for line in self.err.split("\n")[:-1]]

    def wait_for_log(self, text):
        return wait_until(lambda: [line for line in self.logs if text in line["event"]])[0]

    @property
    def code(self):
        return self.popen.wait(60)


class Command:
    def __init__(self, folder, forks=None):
        self.folder = folder
        self._forks = forks
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.popen.kill()
            process.popen.wait()

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def start(self, *arguments, program=EXECUTABLE, terminal=None, env=None, **settings):
        variables = {f"NAKADION_{name.upper()}": str(value) for name, value in settings.items()}
        name = f"process-{len(self._processes)}"
        arguments = [program, *map(str, arguments)]
        variables |= env or {}
        process = Process(arguments, self.folder, variables, name, terminal, self._forks)
        self._processes.append(process)
        return process

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        process.popen.wait(60)
        return process
