"""Jars for the peers that run on the JVM.

They are fetched when they are first needed. `python -m dev.maven FOLDER...` fetches them ahead.
"""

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


if __name__ == "__main__" and is_available():
    for name in sys.argv[1:]:
        class_path(Path(name).resolve())
