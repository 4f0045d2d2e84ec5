"""The `nakadipy` command line.

`commands` has one file for each command, with its options and its work. The modules here are what
the commands are built from:

- `options` and `letter_options` declare the options that several commands take, `logs` sets up
  logging, and `exits` turns an error into a message and an exit code.
- `output` prints tables and JSON, and `consent` asks before a change is made.
- `loading` imports the user's code, and `finding` looks up the subscription.
- `problems` gathers all that is wrong with the settings, `preflight` does so for the commands on
  Kafka, and `effective_settings` and `brokers` serve `check`.
- `offsets` has Nakadi count the events between offsets, `samples` derives rates from lag, `times`
  reads a time, and `cursor_moves` plans a reset.
- `saved_files` reads cursor exports and schemas, and `letter_files` reads dead letters.
- `local_run` runs a handler over a file, and `streams` has the parts that run a topology.
  `local_broker` stands in for Nakadi in both.
"""

import errno
import sys

from nakadipy.cli.commands import app
from nakadipy.cli.output import discard_output


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its code."""
    try:
        app(prog_name="nakadipy")
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        discard_output()
        sys.exit("nakadipy: the disk is full, so the output is incomplete; make room on it")
