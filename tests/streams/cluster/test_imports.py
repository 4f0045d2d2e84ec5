import json
import sys

from dev.kafka_broker import reserve_port

NAKADI = {
    *("bridge", "client", "connector", "dead_letters", "handlers"),
    *("local", "model", "resources", "subscription"),
}
PROGRAM = """
    import json, sys, threading, urllib.request

    from nakadipy import Health, NakadiError, StreamsAppSettings, run_all
    from nakadipy.streams import StreamsApp, StreamsBuilder

    topic, settings, counted = sys.argv[1], StreamsAppSettings(), threading.Event()
    builder = StreamsBuilder()
    builder.stream(topic).group_by_key().count().to_stream().foreach(lambda *_: counted.set())
    with StreamsApp(f"{topic}-app", builder.build(), settings=settings):
        assert counted.wait(50)
        with urllib.request.urlopen(f"http://127.0.0.1:{settings.metrics_port}/metrics") as reply:
            assert b"nakadipy_streams_processed_records_total" in reply.read()
    with open("modules.json", "w") as file:
        json.dump(list(sys.modules), file)
"""


def test_a_running_application_loads_no_nakadi_code_yet_knows_nakadis_variables(command, kafka):
    """import-linter does not see what a package's `__init__` or a lazy name brings along."""
    topic = kafka.topic("in")
    kafka.send(topic, [("a", 1)])
    command.write("app.py", PROGRAM)
    process = command.run(
        "app.py",
        topic,
        program=sys.executable,
        kafka_bootstrap_servers=kafka.address,
        metrics_host="127.0.0.1",
        metrics_port=reserve_port(),
        nakadi_host="http://127.0.0.1:1",  # as in a .env that is shared with a bridge
        bridge_key="id",
    )
    assert process.code == 0, process.err
    modules = json.loads((command.folder / "modules.json").read_text())
    packages = {name.split(".")[1] for name in modules if name.startswith("nakadipy.")}
    assert "streams" in packages
    assert packages & NAKADI == set()
    assert "is not a setting" not in process.out + process.err
