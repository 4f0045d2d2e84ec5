"""Jars for the peers that run on the JVM."""

import shutil
import subprocess
import sys
from pathlib import Path


def is_available() -> bool:
    return bool(shutil.which("java") and shutil.which("mvn"))


def class_path(folder: Path) -> str:
    """Return the jars that the folder's pom.xml needs. Maven runs only if that file has changed."""
    pom, listed = folder / "pom.xml", folder / "target" / "classpath.txt"
    if not listed.exists() or listed.stat().st_mtime < pom.stat().st_mtime:
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listed}"]
        command = ["mvn", "--quiet", "--batch-mode", "--file", pom, *goal]
        subprocess.run(command, check=True, stdout=sys.stderr)
        listed.touch()
    return listed.read_text()
