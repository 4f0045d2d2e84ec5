"""Nakadi's own dead-letter mode."""

import pytest

from tests.contract.api import BUSINESS, EventType, problem
from tests.contract.stream import at, plain_cursor

COUNT = "nakadi.zalando.org/subscription-max-event-send-count"
POLICY = "nakadi.zalando.org/subscription-unprocessable-event-policy"


def annotated(event_type, policy):
    return event_type.subscribe(annotations={COUNT: "2", POLICY: policy})


def fail_once(subscription):
    """Returns the batches of a stream that commits nothing."""
    stream = subscription.reopen(batch_limit=2, max_uncommitted_events=4, commit_timeout=1)
    return [line for line in stream.rest() if line.events]


def tracking(subscription, failures, last):
    entry = f"{subscription.event_type.name}:0 failedCommitsCount={failures}"
    return (
        f"Stream started; Auto DLQ failed commits tracking: {{{entry} lastDeadLetterOffset={last}}}"
    )


def test_93_the_annotations_are_checked_and_come_as_a_pair(api):
    names = [api.event_type().name]
    for annotations, complaint in [
        ({COUNT: "2"}, f"{POLICY} must be also set when setting {COUNT}"),
        ({POLICY: "SKIP_EVENT"}, f"{COUNT} must be also set when setting {POLICY}"),
        ({COUNT: "x", POLICY: "SKIP_EVENT"}, f"{COUNT} must be an integer"),
        ({COUNT: "1", POLICY: "SKIP_EVENT"}, f"{COUNT} must be between 2 and 10"),
        ({COUNT: "11", POLICY: "SKIP_EVENT"}, f"{COUNT} must be between 2 and 10"),
        ({COUNT: "2", POLICY: "skip"}, f"{POLICY} must be one of: SKIP_EVENT, DEAD_LETTER_QUEUE"),
    ]:
        refusal = problem(api.try_subscribe(event_types=names, annotations=annotations))
        assert refusal == (422, f'Field "annotations" {complaint}\n')


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["SKIP_EVENT", "DEAD_LETTER_QUEUE"])
def test_94_failures_lead_to_single_events_and_then_to_a_skip(api, policy):
    event_type = api.event_type(**BUSINESS)
    event_type.add(4)
    subscription = annotated(event_type, policy)
    assert [[line.summary for line in fail_once(subscription)] for _ in range(4)] == [
        [(at(1), 2, "Stream started"), (at(3), 2, None)],
        [(at(1), 2, tracking(subscription, 1, "null")), (at(3), 2, None)],
        [(at(0), 1, tracking(subscription, 0, at(1)))],
        [(at(0), 1, tracking(subscription, 1, at(1)))],
    ]
    stream = subscription.reopen(batch_limit=2)
    assert stream.batch().summary == (at(1), 1, tracking(subscription, 0, at(1)))
    assert (stream.during(), subscription.offsets()) == ([], [at(0)])
    assert stream.commit(1).status_code == 204
    assert stream.batch().summary == (at(3), 2, None)
    if policy == "DEAD_LETTER_QUEUE":
        [letter] = letters_of(subscription)
        assert (letter["event_type"], letter["partition"]) == (event_type.name, "0")
        assert (letter["offset"], letter["event"]["n"]) == (at(0), 0)
        assert letter["error"]["message"].endswith("failed commits count: 2")


def letters_of(subscription):
    queue = EventType(subscription.api, {"name": "nakadi.dead.letter.queue"})
    cursors = [plain_cursor("BEGIN", partition) for partition in queue.newest()]
    lines = queue.read(cursors, batch_flush_timeout=1, stream_keep_alive_limit=1).stream.rest()
    letters = (event for line in lines for event in line.events)
    return [letter for letter in letters if letter["subscription_id"] == subscription.id]


@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["commit", "reset"])
def test_95_a_commit_or_a_reset_clears_the_failures(api, remedy):
    subscription = annotated(api.filled(2), "SKIP_EVENT")
    fail_once(subscription)
    if remedy == "commit":
        stream = subscription.reopen(stream_limit=1)
        assert stream.commit(stream.batch().cursor).status_code == 204
        stream.rest()
    else:
        assert subscription.reset(subscription.event_type.cursor(0)).status_code == 204
    assert subscription.reopen().batch().summary == (at(1), 1, "Stream started")


@pytest.mark.slow
def test_96_an_event_without_metadata_makes_no_letter_and_ends_every_stream(api):
    subscription = annotated(api.filled(2), "DEAD_LETTER_QUEUE")
    assert [len(fail_once(subscription)) for _ in range(6)] == [1, 1, 1, 1, 0, 0]
    assert subscription.offsets() == [at(-1)]
