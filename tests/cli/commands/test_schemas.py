import json

from tests.helpers.avro import record


def test_a_schema_is_checked_and_added(command, nakadi):
    def run(line):
        return command.run(*line.split(), nakadi_host=nakadi.url)

    first = record(n="int")
    command.write("first.avsc", json.dumps(first))
    command.write("good.avsc", json.dumps(record(n="int", note="string")))
    command.write("bad.avsc", json.dumps(record(n="string")))
    assert run("event-types create orders --application shop --schema first.avsc").code == 0
    assert run("schemas check orders good.avsc").code == 0
    refused = run("schemas check orders bad.avsc")
    assert refused.code == 1
    assert "cannot follow version 1.0.0" in refused.out
    assert "TYPE_MISMATCH" in refused.out
    assert run("schemas add orders good.avsc").out == "The schema of orders is at version 2.0.0.\n"
    rows = [row.split()[:2] for row in run("schemas list orders").out.splitlines()[1:]]
    assert rows == [["2.0.0", "Avro"], ["1.0.0", "Avro"]]
    assert json.loads(run("schemas show orders --version 1.0.0").out) == first
