import time

import pytest


def wait_until(condition, timeout=20, every=0.005):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(every)
    return result


def failure_of(client, kind):
    """The error that ends the client by itself."""
    with pytest.raises(kind) as caught:
        client.join(20)
    return caught.value
