import pytest

from nakadipy import ServerError
from nakadipy.service.retries import Backoff, retry
from nakadipy.service.stop import Stopped, StopToken

BACKOFF = Backoff(first=1, cap=4)


def failing(*errors):
    left = list(errors)

    def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


def test_waits_double_up_to_the_cap_with_jitter():
    waits = []
    attempt = failing(*[OSError()] * 5)
    assert retry(attempt, on=(OSError,), backoff=BACKOFF, sleep=waits.append) == "done"
    assert all(most / 2 <= wait <= most for wait, most in zip(waits, [1, 2, 4, 4, 4], strict=True))
    assert len(set(waits)) == 5


def test_a_retry_after_outranks_the_cap():
    waits = []
    attempt = failing(ServerError("busy", retry_after=20))
    retry(attempt, on=(ServerError,), backoff=BACKOFF, sleep=waits.append)
    assert 20 < waits[0] <= 21


def test_giving_up_raises_the_last_error_and_counts_one_that_the_caller_met():
    heard = []
    with pytest.raises(OSError, match="third"):
        retry(
            failing(OSError("second"), OSError("third")),
            on=(OSError,),
            backoff=BACKOFF,
            sleep=lambda _: None,
            give_up=lambda failed: failed.number == 3,
            before_wait=lambda failed: heard.append((failed.number, str(failed.error))),
            first_error=OSError("first"),
        )
    assert heard == [(1, "first"), (2, "second")]


@pytest.mark.parametrize("errors", [[Stopped()], [OSError(), Stopped()]])
def test_a_stop_is_never_retried(errors):
    with pytest.raises(Stopped):
        retry(failing(*errors), on=lambda _: True, backoff=BACKOFF, sleep=lambda _: None)


def test_a_stop_ends_the_wait():
    (stop := StopToken()).request()
    with pytest.raises(Stopped):
        retry(failing(OSError()), on=(OSError,), backoff=Backoff(600, 600), sleep=stop.sleep)
