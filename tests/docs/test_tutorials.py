"""Follows each tutorial from top to bottom, in an empty folder, as its reader would.

A `json` or `ini` block is saved under the last file name before it, and a `diff` block edits that
file. In a `console` block each command is run, and must print the lines that are shown below it, in
any order. There, `...` stands for any text.
"""

import os
import re
import shlex
import signal
from pathlib import Path

from dev.kafka_broker import reserve_port
from tests.helpers.command import EXECUTABLE
from tests.helpers.manual import PAGES, file_of
from tests.helpers.waiting import wait_until

BLOCK = re.compile(r"(.*?)```(\w+)\n(.*?)```", re.DOTALL)
FILE_NAME = re.compile(r"`([\w-]*\.(?:jsonl|env|py))`")
# The test has a folder and an environment already.
INSTALLING = re.compile(r"mkdir |python3 -m venv |pip install ")
# What is left running in another terminal, and what it logs once it is up.
SERVICES = {
    r"nakadipy serve.*": "listening",
    r"nakadipy run \S+": "stream opened",
    r"nakadipy streams run \S+": '"running"',
}
FAILING = "nakadipy run app:Invoices --local more-orders.jsonl"


def test_the_consumer_tutorial(command):
    command.write("app.py", file_of("tutorials/consumer", "app.py"))
    command.write("test_app.py", file_of("tutorials/consumer", "test_app.py"))

    follow("tutorials/consumer", command, {"9464": str(reserve_port())})

    invoices = {file.stem: file.read_text() for file in (command.folder / "invoices").iterdir()}
    totals = {"A-1": 2975, "A-2": 4800, "A-3": 1190, "A-4": 3630, "A-5": 2380}
    assert invoices == {number: f"{cents} cents\n" for number, cents in totals.items()}


def test_the_pipeline_tutorial(command, kafka):
    command.write("revenue.py", file_of("tutorials/pipeline", "revenue.py"))
    command.write("test_revenue.py", file_of("tutorials/pipeline", "test_revenue.py"))

    ours = {"127.0.0.1:9092": kafka.address, "shop-revenue": kafka.name}
    follow("tutorials/pipeline", command, ours)

    named = re.findall(r"`shop-revenue(-\S+)`", PAGES["tutorials/pipeline"].read_text())
    assert [bool(kafka.partitions(kafka.name + suffix)) for suffix in named] == [True] * 3
    assert (command.folder / "nakadipy-state").is_dir()


def follow(page, command, replacements):
    port = reserve_port()
    replacements = replacements | {
        "8080": str(port),
        "$ nakadipy serve": f"$ nakadipy serve --port {port}",
    }
    originals = "|".join(map(re.escape, replacements))
    text = re.sub(originals, lambda found: replacements[found[0]], PAGES[page].read_text())
    services = []
    for prose, language, block in BLOCK.findall(text):
        if language == "console":
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                line, *shown = step.splitlines()
                if ready := next((s for it, s in SERVICES.items() if re.fullmatch(it, line)), None):
                    services.append(start_service(command, line, ready))
                elif not INSTALLING.match(line):
                    run(command, line, shown)
        elif language == "diff":
            edit(command.folder / FILE_NAME.findall(prose)[-1], block)
        elif language != "python":
            command.write(FILE_NAME.findall(prose)[-1], block)
    for service in reversed(services):
        service.popen.send_signal(signal.SIGINT)
        assert service.code == 0, service.err


def start(command, line):
    path = f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    program, *arguments = shlex.split(line)
    return command.start(*arguments, program=program, env={"PATH": path})


def start_service(command, line, ready):
    service = start(command, line)
    wait_until(lambda: ready in service.err or service.popen.poll() is not None, 60)
    assert ready in service.err
    return service


def run(command, line, shown):
    if line.startswith("curl"):
        # It asks a running service, which needs a moment to get where the page says that it is.
        wait_until(lambda: not missing(shown, finished(command, line).out), 30, every=0.2)
        return
    process = finished(command, line)
    code, output = (1, process.err) if line == FAILING else (0, process.out)
    assert (process.code, missing(shown, output)) == (code, []), (line, process.out, process.err)


def finished(command, line):
    process = start(command, line)
    process.popen.wait(60)
    return process


def missing(shown, output):
    """The shown lines that the output lacks. The widths of columns do not matter."""
    printed = [" ".join(line.split()) for line in output.splitlines()]

    def is_printed(line):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        return any(re.fullmatch(pattern, candidate) for candidate in printed)

    return [line for line in shown if not is_printed(line)]


def edit(file, diff):
    text = file.read_text()
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if not line.startswith("+"))
        new = "".join(line[1:] for line in lines if not line.startswith("-"))
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    file.write_text(text)
