"""Runs the README's handler, and the examples that it points to."""

import re
from collections import defaultdict

from tests.helpers.command import ROOT
from tests.helpers.flights import FLIGHTS
from tests.helpers.manual import file_of


def test_the_readmes_handler_adds_up_the_miles(command, flights):
    command.write("app.py", file_of("README", "app.py"))
    process = command.run("run", "app:Miles", "--local", FLIGHTS)
    miles = [int(line.split()[0]) for line in process.out.splitlines()]
    assert (process.code, sum(miles)) == (0, sum(flight["distance"] for flight in flights))


def test_the_demo_prints_each_carriers_totals(command, flights):
    expected = defaultdict(lambda: [0, 0, 0])
    for flight in flights:
        for index, amount in enumerate((1, flight["distance"], flight["dep_delay"] or 0)):
            expected[flight["carrier"]][index] += amount
    target = f"{ROOT / 'examples' / 'flight_delays.py'}:FlightDelays"
    process = command.run("run", target, "--local", FLIGHTS, env={"COLUMNS": "80"})
    rows = re.findall(r"^ (\w\w) \D+ (\d+) +(\d+) +(-?\d+) ", process.out.replace(",", ""), re.M)
    assert {carrier: list(map(int, totals)) for carrier, *totals in rows} == expected


def test_the_minimal_example_prints_each_event(command):
    process = command.run("run", f"{ROOT / 'examples' / 'minimal.py'}:Printer", "--local", FLIGHTS)
    assert (process.code, len(process.out.splitlines())) == (0, 5000)
