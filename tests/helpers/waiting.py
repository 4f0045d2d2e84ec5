import time

import pytest


def wait_until(condition, timeout=20, every=0.005, progress=lambda: None):
    """The timeout starts again whenever `progress` changes: a busy machine is slow, not stuck."""
    began = time.monotonic()
    deadline, reached = began + timeout, progress()
    while not (result := condition()):
        if (now_at := progress()) != reached:
            deadline, reached = time.monotonic() + timeout, now_at
        assert time.monotonic() < deadline, "the condition never came true"
        # A long wait looks less often, which leaves the processors to what it waits for.
        time.sleep(max(every, min((time.monotonic() - began) / 40, 0.1)))
    return result


def failure_of(client, kind):
    """The error that ends the client by itself."""
    with pytest.raises(kind) as caught:
        client.join(20)
    return caught.value
