"""`python -m nakadipy` is the `nakadipy` command."""

from nakadipy.cli import main

main()
