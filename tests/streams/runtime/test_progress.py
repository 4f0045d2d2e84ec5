"""Progress that nakadipy did not write is refused with the remedy."""

import pytest

from nakadipy.kafka.messages import Message
from nakadipy.streams import StateError
from nakadipy.streams.cluster.progress_copies import PROGRESS_KEYS, copied_progress
from nakadipy.streams.runtime.progress import read_progress


@pytest.mark.parametrize(
    "data",
    [b'{"format":1,"a":' + b"[" * 4000, b'{"format":1,"marks":{"\xff":1}}'],
    ids=["deeply nested", "not UTF-8"],
)
def test_a_damaged_copy_of_the_progress_is_a_state_error(data):
    headers = (("nakadipy-progress", data),)
    tail = [Message(key, None, 0, headers, "changelog", 0, 0) for key in sorted(PROGRESS_KEYS)]
    with pytest.raises(StateError, match="progress"):
        read_progress(copied_progress([tail]))
