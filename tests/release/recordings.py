"""Reads what `record.py` has saved."""

import gzip
import json
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded"


def recording(file_name, **replacements):
    """A JSON file. `name="x"` puts x wherever the value of the file's field `name` occurs."""
    data = (RECORDED / file_name).read_bytes()
    text = (gzip.decompress(data) if file_name.endswith(".gz") else data).decode()
    for field, value in replacements.items():
        text = text.replace(json.loads(text)[field], value)
    return json.loads(text)
