"""An instance makes room for its stores' files, or says how many it needs."""

import re

from tests.helpers.limits import run_with_open_files

PROGRAM = """
from nakadipy.streams import AppState, StreamsApp, StreamsBuilder

builder = StreamsBuilder()
builder.stream({topic!r}).group_by_key().count(name="counts")
with StreamsApp({name!r}, builder.build()) as app:
    while not app.join(0.05) and app.state is not AppState.RUNNING:
        pass
"""


def test_a_hard_limit_is_refused_with_a_number_that_is_enough_despite_a_soft_one(kafka, tmp_path):
    program = PROGRAM.format(topic=kafka.topic("in", 24), name=kafka.name)
    settings = {"kafka_bootstrap_servers": kafka.address, "state_dir": tmp_path}
    code, output = run_with_open_files(150, 150, program, **settings)
    needed = re.search(r"need about (\d+) open files, and this process may have 150", output)
    assert (code, bool(needed)) == (1, True), output
    code, output = run_with_open_files(150, int(needed[1]) + 30, program, **settings)
    assert code == 0, output
