"""Runs the manual's shell blocks, with the test's own servers in place of its addresses."""

import os
import pty
import re
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dev.kafka_broker import reserve_port
from nakadipy import Cursor, DeadLetter, DeadLetterEventType, DeadLetterFile
from nakadipy.testing import NakadiFixture
from tests.helpers.command import EXECUTABLE, ROOT
from tests.helpers.manual import blocks
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow

BLOCKS = blocks("sh")
# These build or test the project itself, or need a program or a pod that a test does not have.
LEFT_OUT = re.compile(r"^(make|pip|export) |pytest|POD:| \| jq ")
ENDLESS = {
    r"nakadipy serve": "listening",
    r"nakadipy run (?!.*--local)": "stream opened",
    r"lag --watch": "owned",
    r"bridge --reverse": "no eids",
    r"nakadipy bridge(?! replay)": "stream opened",
    r"streams run (?!.*--local)": '"running"',
}
APP = """
from nakadipy import AfterBatchAction
from nakadipy.streams import StreamsBuilder

Miles = Orders = lambda events, info: AfterBatchAction.CONTINUE
topology = StreamsBuilder()
topology.stream("totals").group_by_key().count()
"""


def lines_of(block):
    lines = (line.partition("    #")[0].strip() for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not LEFT_OUT.search(line)]


@pytest.fixture
def variables(tmp_path):
    with NakadiFixture() as nakadi:
        for name in ("orders", "payments", "shop.daily-total", "shop.dead-letters"):
            nakadi.create_event_type(name, partitions=2)
        nakadi.publish("orders", [{"customer": {"id": n}} for n in range(50)], partition="0")
        cursor = Cursor("orders", "0", "001-0001-000000000000000000", "token")
        letter = DeadLetter(b"{}", cursor, 0, "no", "Error", "id", datetime.now(UTC))
        DeadLetterFile(tmp_path / "dead-letters.jsonl").write([letter])
        DeadLetterEventType(nakadi.connector(), "shop.dead-letters").write([letter])
        nakadi.reset_cursors(subscription_id := nakadi.subscribe("orders"), "begin")
        (tmp_path / "app.py").write_text(APP)
        (tmp_path / "examples").symlink_to(ROOT / "examples")
        yield os.environ | {
            "PATH": f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}",
            "NAKADION_NAKADI_HOST": nakadi.url,
            "NAKADION_SUBSCRIPTION_ID": subscription_id,
        }


@pytest.mark.parametrize("name", [name for name, block in BLOCKS.items() if lines_of(block)])
def test_a_shell_block_runs(name, variables, tmp_path, request):
    text = re.sub(r"NAKADION_\w+=(https://\S+|<uuid>) ", "", BLOCKS[name])
    if re.search(r"nakadipy (bridge|streams (?!.*--close-windows))", text):
        kafka = request.getfixturevalue("kafka")
        variables["NAKADION_KAFKA_BOOTSTRAP_SERVERS"] = kafka.address
        totals = kafka.topic("totals")
        (tmp_path / "app.py").write_text(APP.replace("totals", totals))
        text = text.replace("=totals", f"={totals}").replace("order-totals", kafka.name)
    if "nakadipy serve" in text:
        del variables["NAKADION_SUBSCRIPTION_ID"]
        port = reserve_port()
        text = text.replace("8080", str(port)).replace(" serve", f" serve --port {port}")
    with ExitStack() as servers:
        for number, line in enumerate(lines_of(text)):
            with ExitStack() as this_line:
                stack = servers if "nakadipy serve" in line else this_line
                run(line, variables, tmp_path / f"{number}.log", stack)


def run(line, variables, log, stack):
    """It is asked on a terminal, and says yes. One that never ends is stopped with the stack."""
    ours, theirs = pty.openpty()
    for end in (ours, theirs):
        stack.callback(os.close, end)
    os.write(ours, b"y\n")
    with log.open("w") as output:
        command = ["sh", "-c", f"exec env {line}"]
        process = subprocess.Popen(
            command, env=variables, stdin=theirs, stdout=output, stderr=output
        )
    stack.callback(process.kill)

    def check():
        assert process.wait(60) == 0, (line, log.read_text()[-2000:])

    stack.callback(check)
    if ready := next((sign for kind, sign in ENDLESS.items() if re.search(kind, line)), None):
        stack.callback(process.terminate)
        wait_until(lambda: ready in log.read_text() or process.poll() is not None, 60)
