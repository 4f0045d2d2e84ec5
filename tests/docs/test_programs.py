"""Runs every program in the manual."""

import re
import sys

import pytest

from tests.helpers.command import ROOT
from tests.helpers.manual import files, programs

PROGRAMS = programs()


def test_some_test_asks_for_each_file():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    asked = set(re.findall(r'file_of\(\s*"(.+?)",\s*"(.+?)"', tests))
    assert {(page, name) for page, name, _ in files()} - asked == set()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_in_the_manual_prints_what_it_should(command, nakadi, name):
    source, output = PROGRAMS[name]
    nakadi.create_event_type("orders")
    nakadi.publish("orders", [{"id": 7}])
    command.write("program.py", source)
    where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("orders")}
    process = command.run("program.py", program=sys.executable, **where)
    complaints = re.sub(r".* INFO nakadipy: .*\n", "", process.err)
    assert (process.code, complaints, process.out) == (0, "", output)
