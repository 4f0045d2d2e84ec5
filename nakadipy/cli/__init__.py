"""The `nakadipy` command."""

from nakadipy.cli.commands import app


def main() -> None:
    app(prog_name="nakadipy")
