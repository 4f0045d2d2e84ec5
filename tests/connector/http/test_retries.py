import pytest

import nakadipy
from nakadipy.connector.http.retries import RetryPolicy


def gives_up_after(error, *, proven):
    """Seconds of unbroken failure that it takes, or None for more than a day."""
    now = 0
    retry_policy = RetryPolicy(300, lambda: now, proven=proven)
    while retry_policy.allows_retry(error("no")):
        if (now := now + 1) > 86_400:
            return None
    return now


@pytest.mark.parametrize(
    ("error", "at_start_up", "later"),
    [
        (nakadipy.ConnectionFailedError, None, None),
        (nakadipy.ServerError, None, None),
        (nakadipy.UnauthorizedError, 3, 300),
        (nakadipy.TokenUnavailableError, 3, 300),
        (nakadipy.CertificateError, 3, None),
        (nakadipy.InvalidResponseError, 3, None),
        (nakadipy.ForbiddenError, 0, 0),
        (ValueError, 0, 0),
    ],
)
def test_how_long_each_error_is_put_up_with(error, at_start_up, later):
    assert gives_up_after(error, proven=False) == at_start_up
    assert gives_up_after(error, proven=True) == later


@pytest.mark.parametrize(
    "interlude",
    [
        RetryPolicy.succeeded,
        lambda retry_policy: retry_policy.allows_retry(nakadipy.ServerError("down")),
    ],
)
def test_only_an_unbroken_run_of_refusals_counts(interlude):
    retry_policy = RetryPolicy(300, iter([0, 1000]).__next__, proven=True)
    assert retry_policy.allows_retry(nakadipy.UnauthorizedError("no"))
    interlude(retry_policy)
    assert retry_policy.allows_retry(nakadipy.UnauthorizedError("no"))
