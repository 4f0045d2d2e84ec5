"""A process that has imported nakadipy, and forks to run the `nakadipy` command.

The imports take three quarters of a short command's time, and the tests run hundreds of commands.
Unlike a process of `multiprocessing`, each fork ends as a program does: it runs its exit handlers
and shuts the interpreter down.
"""

import gc
import importlib
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

_READ_AT_STARTUP = ("PYTHON", "LANG", "LC_")


class ForkServer:
    """Starts the server's process, and asks it for forks.

    Python reads some environment variables only as it starts. So the server `serves` only commands
    whose values for those are the same as in `variables`.
    """

    def __init__(self, variables):
        self._startup = _read_at_startup(variables)
        self._lock = threading.Lock()
        self._connection, theirs = Pipe()
        # Its output is a file, so that Python buffers it as it would a command's.
        with theirs, tempfile.TemporaryFile() as output:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                pass_fds=[theirs.fileno()],
            )

    def close(self):
        self._connection.close()
        self._popen.wait()

    def serves(self, variables):
        return _read_at_startup(variables) == self._startup

    def start(self, arguments, folder, variables, out, err):
        return Fork(self, self.ask("start", (arguments, folder, variables, out, err)), arguments)

    def ask(self, verb, subject):
        with self._lock:
            self._connection.send((verb, subject))
            return self._connection.recv()


class Fork:
    """A command that the server has started, with the methods of `subprocess.Popen`."""

    def __init__(self, server, pid, args):
        self.pid, self.args, self.returncode = pid, args, None
        self._server = server

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.03)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _read_at_startup(variables):
    return {name: value for name, value in variables.items() if name.startswith(_READ_AT_STARTUP)}


def _import_the_package():
    import nakadipy

    for module in pkgutil.walk_packages(nakadipy.__path__, "nakadipy."):
        if not module.name.startswith(("nakadipy.__main__", "nakadipy.testing.")):
            importlib.import_module(module.name)
    gc.freeze()  # or each fork's collector would touch, and so copy, all of that memory


def _serve(connection):
    """Answer the tests until they hang up. It returns only in a fork, with what that is to run."""
    while True:
        try:
            verb, subject = connection.recv()
        except EOFError:
            sys.exit()
        if verb == "poll":
            ended, status = os.waitpid(subject, os.WNOHANG)
            connection.send(os.waitstatus_to_exitcode(status) if ended else None)
        elif pid := os.fork():
            connection.send(pid)
        else:
            return subject


def _run(arguments, folder, variables, out, err):
    for path, stream in ((out, sys.stdout), (err, sys.stderr)):
        with path.open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = arguments
    sys.path.insert(0, str(Path(arguments[0]).parent))
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _import_the_package()
    with Connection(int(sys.argv[1])) as tests:
        command = _serve(tests)
    _run(*command)
