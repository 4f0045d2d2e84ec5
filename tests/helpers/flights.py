from tests.helpers.command import ROOT

FLIGHTS = ROOT / "examples" / "data" / "flights.jsonl.gz"
