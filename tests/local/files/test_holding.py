import math

from nakadipy.local.files.holding import HoldTimeout


def verdicts(*samples):
    holding = HoldTimeout(max_uncommitted_events=10, timeout_secs=2)
    return [
        holding.is_stuck(now, committed=committed, held=held, left=left)
        for now, committed, held, left in samples
    ]


def test_patience_starts_when_all_that_is_left_is_held():
    samples = (0, 0, 3, math.inf), (5, 0, 3, 3), (6, 0, 3, 3), (7, 0, 3, 3)
    assert verdicts(*samples) == [False, False, False, True]


def test_a_commit_renews_the_patience_at_the_limit():
    samples = (0, 0, 10, 50), (2, 10, 10, 40), (4, 10, 10, 40)
    assert verdicts(*samples) == [False, False, True]
