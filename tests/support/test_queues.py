"""Before Python 3.13, a short wait on a `SimpleQueue` can last for ever."""

import queue
import re
import threading
from contextlib import suppress

import pytest

from nakadipy.support.queues import get_within
from tests.helpers.command import ROOT
from tests.helpers.waiting import wait_until


@pytest.mark.slow
def test_a_wait_ends_however_short_it_is():
    items, taken = queue.SimpleQueue(), []

    def wait_often():
        for number in range(40_000):  # the plain `get` hangs about once in 8,000 rounds
            items.put(number)
            taken.append(get_within(items, None))
            with suppress(queue.Empty):
                get_within(items, 1e-9)

    thread = threading.Thread(target=wait_often, daemon=True)
    thread.start()
    wait_until(lambda: not thread.is_alive(), progress=taken.__len__)
    assert taken == list(range(40_000))


def test_no_other_module_waits_on_a_simple_queue_with_a_timeout():
    sources = [(path, path.read_text()) for path in (ROOT / "nakadipy").rglob("*.py")]
    assert [
        str(path.relative_to(ROOT))
        for path, text in sources
        if "SimpleQueue" in text and re.search(r"\.get\(\s*timeout=", text)
    ] == ["nakadipy/support/queues.py"]
