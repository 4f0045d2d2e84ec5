"""Shows what a change would do, and makes it only if that is wanted."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import typer

from nakadipy.cli.exits import BAD_USAGE, FAILURE
from nakadipy.cli.output import print_json, print_table, say


class Proposal(NamedTuple):
    """A description of a change that is yet to be made.

    `facts` is printed with `--json`. Otherwise `headers` and `rows` are printed as a table, and the
    sentences of `summary` below it.
    """

    facts: Mapping[str, object]
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    summary: Sequence[str]


class Consent(NamedTuple):
    """The options that say whether a change is made, and whether the user is asked first."""

    yes: bool
    dry_run: bool
    as_json: bool

    def carry_out(self, proposal: Proposal, change: Callable[[], None]) -> None:
        """Show the proposal, and call `change` unless this is a dry run or the user declines."""
        asks = not (self.yes or self.dry_run)
        if asks or not self.as_json:
            # If the output is redirected, the proposal goes to standard error with the question.
            _show(proposal, err=self.as_json or (asks and not sys.stdout.isatty()))
        if asks:
            _ask()
        if not self.dry_run:
            change()
        if self.as_json:
            print_json({**proposal.facts, "applied": not self.dry_run})
        else:
            say("Dry run: nothing was changed." if self.dry_run else "Done.")


def _show(proposal: Proposal, *, err: bool) -> None:
    if proposal.rows:
        print_table(proposal.headers, proposal.rows, err=err)
    for line in proposal.summary:
        say(line, err=err)


def _ask() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        say("nakadipy: nothing was changed: there is no terminal to ask on; add --yes", err=True)
        raise typer.Exit(BAD_USAGE)
    typer.echo("Go ahead? [y/N] ", nl=False, err=True)
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        say("Nothing was changed.", err=True)
        raise typer.Exit(FAILURE)
