import sys


def test_help_imports_nothing_heavy(command):
    process = command.run("-X", "importtime", "-m", "nakadipy", "--help", program=sys.executable)
    imported = {line.rpartition("|")[2].strip() for line in process.err.splitlines()}
    assert "typer" in imported
    assert not imported & {"requests", "pydantic", "structlog", "rich", "msgspec"}


def test_help_does_not_import_the_stream_runtime(command):
    program = "import sys, nakadipy.cli; print('nakadipy.streams' in sys.modules)"
    assert command.run("-c", program, program=sys.executable).out == "False\n"
