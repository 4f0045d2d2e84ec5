import time
from itertools import pairwise

import pytest

from nakadipy import (
    AfterBatchAction,
    ForbiddenError,
    InvalidResponseError,
    NoSubscriptionError,
    RequestError,
    RetryLimitError,
    TokenUnavailableError,
    UnauthorizedError,
)
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import (
    ScriptedNakadi,
    cut,
    end,
    hang,
    line,
    pause,
    problem,
    reply,
    stream,
)
from tests.helpers.waiting import failure_of, wait_until

pytestmark = pytest.mark.slow

CONTINUE = AfterBatchAction.CONTINUE
NO_SLOT = problem(409, "No free slots for streaming available")


def test_waiting_for_a_slot_is_quiet_and_uses_up_no_attempts(server, start, logs):
    server.streams.answer(*[NO_SLOT] * 30, problem(503), stream(line(1)))
    start(Recorder(), connect_max_attempts=2, max_backoff_secs=0.02)
    server.commits.wait_for(1)
    (waiting,) = logs.saying("waiting for a free slot")
    assert waiting["detail"] == "No free slots for streaming available"
    assert [entry["attempt"] for entry in logs.problems] == [1]
    assert all(b.at - a.at >= 0.01 for a, b in pairwise(server.streams.requests))


def test_passing_outages_are_retried_from_the_very_first_connection(start, logs):
    with ScriptedNakadi(listening=False) as late:
        statuses = [500, 502, 503, 504, 429, 408]
        late.streams.answer(*map(problem, statuses), cut, hang, stream(line(1)))
        client = start(
            Recorder(), nakadi_host=late.url, max_backoff_secs=0.02, request_timeout_secs=1
        )
        assert "refused" in logs.wait_for("connecting failed")["error"]
        assert "NAKADION_NAKADI_HOST" in logs.wait_for("connecting failed")["advice"]
        late.listen()
        wait_until(lambda: client.metrics().committed_events == 1)
        assert "no answer within 1 s" in logs.saying("connecting failed")[-1]["error"]
        assert len(late.streams.requests) == 9


def test_retry_after_is_honoured(server, start):
    server.streams.answer(problem(429, Retry_After=1))
    start(Recorder(), max_backoff_secs=0.01)
    server.streams.wait_for(2)
    first, second = server.streams.requests
    assert second.at - first.at >= 1


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, RequestError), (403, ForbiddenError), (404, NoSubscriptionError), (422, RequestError)],
)
def test_a_permanent_error_ends_the_client_with_the_servers_words(server, start, status, kind):
    server.streams.answer(stream(line(1), end), then=problem(status, "because", X_Flow_Id="f-1"))
    error = failure_of(start(Recorder()), kind)
    assert (error.status, error.detail, error.flow_id) == (status, "because", "f-1")
    assert len(server.streams.requests) == 2


def test_waiting_for_a_subscription_is_opt_in(server, start, logs):
    server.streams.answer(*[problem(404)] * 3, stream(line(1)))
    start(Recorder(), wait_for_subscription=True, max_backoff_secs=0.02)
    server.commits.wait_for(1)
    assert len(logs.saying("waiting for the subscription")) == 1


def test_a_host_that_is_not_nakadi_is_an_error_at_first_and_an_outage_later(server, start):
    web_page = reply(200, b"<html>Welcome</html>")
    server.streams.answer(stream(end), *[web_page] * 5, stream(line(1)), then=web_page)
    start(Recorder(), max_backoff_secs=0.02, auth_retry_secs=0.01)
    server.commits.wait_for(1)
    error = failure_of(start(Recorder(), auth_retry_secs=0.01), InvalidResponseError)
    assert "NAKADION_NAKADI_HOST" in str(error)


def test_backoff_grows_is_capped_and_starts_afresh_after_a_healthy_stream(server, start, logs):
    server.streams.answer(*[problem(503)] * 4, stream(line(1), end), problem(503))
    start(Recorder(), max_backoff_secs=0.8)
    server.streams.wait_for(7)
    waits = [entry["wait_secs"] for entry in logs.saying("connecting failed")]
    ceilings = [0.2, 0.4, 0.8, 0.8, 0.2]
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, ceilings, strict=True))
    gaps = [later.at - earlier.at for earlier, later in pairwise(server.streams.requests)]
    assert all(gap >= wait - 0.01 for gap, wait in zip(gaps, waits[:4], strict=False))


def test_fifty_consumers_do_not_retry_in_step_and_end_at_their_limit(server, start, logs):
    server.streams.answer(then=problem(503, "down"))
    clients = [start(Recorder(), connect_max_attempts=3) for _ in range(50)]
    errors = [failure_of(client, RetryLimitError) for client in clients]
    assert {(error.status, error.detail) for error in errors} == {(503, "down")}
    assert len(server.streams.requests) == 150
    second_waits = {e["wait_secs"] for e in logs.saying("connecting failed") if e["attempt"] == 2}
    assert len(second_waits) >= 8


@pytest.mark.parametrize("chunked", [True, False])
def test_a_half_open_connection_is_given_up(server, start, logs, chunked):
    def one_batch_then_silence(exchange):
        exchange.write(exchange.stream_head(chunked=chunked))
        exchange.send_chunk(line(1)) if chunked else exchange.write(line(1))
        hang(exchange)

    server.streams.answer(one_batch_then_silence)
    start(Recorder(), batch_flush_timeout_secs=1)
    server.streams.wait_for(2)
    assert logs.reasons == ["silence"]
    assert "sent nothing for 5 s" in logs.problems[0]["detail"]


def test_late_keep_alives_and_a_busy_handler_are_not_silence(server, start, logs):
    one_slot = {"max_workers": 1, "worker_buffer_size": 1}
    late = [pause(1.2), line(1, [])]
    server.streams.answer(stream(line(0) + line(1), server.commits.reach(1), *late, *late, line(2)))
    busy = Recorder(lambda info: time.sleep(2.2) or AfterBatchAction.CONTINUE)
    start(busy, batch_flush_timeout_secs=1, max_silence_secs=2, request_timeout_secs=1, **one_slot)
    server.wait_for_commit(2)
    assert logs.reasons == []


def test_a_stream_that_waits_for_a_hand_over_is_not_silent_too_soon(server, start, logs):
    server.streams.answer(stream(pause(5.5), line(1)))
    start(Recorder(), batch_flush_timeout_secs=1)
    server.commits.wait_for(1)
    assert logs.reasons == []


ROUTINE_ENDS = {
    "closed_by_server": ([end], {}),
    "stream_timeout": ([line(1, [], note="Stream timeout reached")], {}),
    "stream_limit": ([line(1, [], note="Stream limit in events reached: 1")], {}),
    "keep_alive_limit": ([line(1, []), line(1, []), end], {"stream_keep_alive_limit": 2}),
    "cursors_reset": ([line(1, [], note="Resetting subscription cursors")], {}),
}


@pytest.mark.parametrize("reason", ROUTINE_ENDS)
def test_a_routine_end_is_followed_by_a_quiet_reconnect(server, start, logs, reason):
    steps, settings = ROUTINE_ENDS[reason]
    server.streams.answer(stream(line(1), *steps), stream(line(2)))
    start(Recorder(), **settings)
    server.commits.wait_for(2)
    assert server.committed == [("stream-1", "1"), ("stream-2", "2")]
    assert logs.reasons == [reason]
    assert logs.problems == []


def test_batches_that_follow_the_closing_line_are_committed_too(server, start, logs):
    """Nakadi sends them when a commit arrives just as the stream times out."""
    closing = line(1, [], note="Stream timeout reached")
    server.streams.answer(stream(line(1), closing, line(2), line(3)))
    start(Recorder(CONTINUE, lambda info: time.sleep(0.5) or CONTINUE))
    server.streams.wait_for(2)
    assert (server.reached, logs.reasons) == ([("stream-1", "3")], ["stream_timeout"])


@pytest.mark.parametrize("reason", ["stream_timeout", "stream_limit", "keep_alive_limit"])
def test_finishing_with_a_bounded_stream_is_an_option_that_no_failure_sets_off(
    server, start, logs, reason
):
    steps, settings = ROUTINE_ENDS[reason]
    timed_out = line(0, [], note="Commit timeout reached")
    server.streams.answer(stream(cut), stream(end), stream(timed_out), stream(line(1), *steps))
    client = start(Recorder(), stop_at_stream_end=True, max_backoff_secs=0.02, **settings)
    assert client.join(20)
    assert logs.reasons == ["connection_lost", "closed_by_server", "commit_timeout", reason]
    assert server.committed == [("stream-4", "1")]


def test_a_rotated_token_is_picked_up_by_the_next_try(server, start, tmp_path, logs):
    token_file = tmp_path / "token"
    token_file.write_text("secret-old\n")

    def rotate(exchange):
        token_file.write_text("secret-new\n")
        problem(401, "Invalid access token: secret-old")(exchange)

    server.streams.answer(stream(line(1)))
    server.commits.answer(rotate)
    handler = Recorder()
    start(handler, access_token_path=token_file)
    server.commits.wait_for(2)
    sent = [request.headers["Authorization"] for request in server.commits.requests]
    assert sent == ["Bearer secret-old", "Bearer secret-new"]
    assert handler.seen == [1]
    assert "Invalid access token: ***" in logs.problems[0]["error"]
    assert "secret-" not in repr(logs.lines)


def test_a_token_provider_may_fail_now_and_then(server, start):
    # The client's checks ask for tokens too, so the answers go by how far it has got.
    before_the_stream = iter([OSError("no route")] * 2)
    after_the_batch = iter([OSError("no route")] * 2)
    handler = Recorder()

    def provider():
        answer = next(after_the_batch, "two") if handler.batches else next(before_the_stream, "one")
        if isinstance(answer, Exception):
            raise answer
        return answer

    server.streams.answer(stream(line(1)))
    start(handler, token_provider=provider)
    server.commits.wait_for(1)
    assert server.commits.requests[0].headers["Authorization"] == "Bearer two"


def test_a_token_that_never_worked_ends_the_client_within_seconds(server, start):
    server.streams.answer(then=problem(401, "Invalid access token: secret-1"))
    refused = start(Recorder(), access_token_fixed="secret-1")
    missing = start(Recorder(), access_token_path="nowhere")
    error = failure_of(refused, UnauthorizedError)
    assert "secret-1" not in str(error) + repr(error) + repr(vars(error)) + repr(refused.settings)
    assert len(server.streams.requests) > 2
    assert "nowhere" in str(failure_of(missing, TokenUnavailableError))


def test_refused_commits_end_the_client_although_streams_still_open(server, start):
    server.streams.answer(then=stream(line(1)))
    server.commits.answer(then=problem(401))
    client = start(Recorder(), commit_timeout_secs=1, auth_retry_secs=2.5)
    failure_of(client, UnauthorizedError)
    assert len(server.streams.requests) > 1


def test_a_gzipped_batch_is_delivered_at_once(server, start):
    server.streams.answer(stream(line(1), server.commits.reach(1), line(2), gzip=True))
    handler = Recorder()
    start(handler)
    server.commits.wait_for(2)
    assert handler.seen == [1, 2]
    assert server.streams.requests[0].headers["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize(
    "garbage",
    [
        b"HTTP/1.1 502 Bad\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        b"SSH-2.0\r\n",
        b"HTTP/1.1 200 OK\r\nX-Nakadi-StreamId: s\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_malformed_http_is_a_passing_fault(server, start, garbage):
    server.streams.answer(lambda exchange: exchange.write(garbage), stream(line(1)))
    start(Recorder())
    server.commits.wait_for(1)
    assert server.committed == [("stream-1", "1")]


def test_a_wait_that_a_commit_was_told_is_kept_before_the_next_stream(server, start, logs):
    server.streams.answer(stream(line(1), server.commits.reach(1), line(2)))
    server.commits.answer(reply(204), problem(429, Retry_After=120))
    start(Recorder())
    assert logs.wait_for("reconnecting after a wait")["wait_secs"] >= 120


def test_waiting_for_a_found_subscription_finds_it_anew(server, start):
    server.others.answer(reply(201, {"id": "old"}), reply(201, {"id": "new"}))
    server.streams.answer(problem(404), stream(line(1)))
    described = {"subscription_id": None, "owning_application": "shop", "event_types": "orders"}
    start(Recorder(), wait_for_subscription=True, **described)
    server.commits.wait_for(1)
    assert server.commits.requests[0].target == "/subscriptions/new/cursors"


def test_a_token_provider_that_holds_up_a_commit_is_named(server, start, logs):
    def provider():
        if handler.batches:
            logs.wait_for("the token provider or the commit has not returned")

    server.streams.answer(stream(line(1)))
    handler = Recorder(AfterBatchAction.STOP)
    assert start(handler, token_provider=provider, commit_timeout_secs=1).join(20)
