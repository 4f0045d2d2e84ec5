"""Runs a program under a limit on open files, which a process can never raise again."""

import os
import subprocess
import sys


def run_with_open_files(soft, hard, program, **settings):
    """Returns the exit code and all the output."""
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))\n"
    variables = {f"NAKADION_{name.upper()}": str(value) for name, value in settings.items()}
    done = subprocess.run(
        [sys.executable, "-c", limit + program],
        env=os.environ | variables,
        text=True,
        capture_output=True,
        timeout=120,
    )
    return done.returncode, done.stdout + done.stderr
