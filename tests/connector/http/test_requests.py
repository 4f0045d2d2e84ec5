import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
import requests
import responses

import nakadipy
from nakadipy import CommitResult, Cursor, HttpConnector, Settings, StreamParameters
from tests.helpers.scripted import SUBSCRIPTION, cursor, line, reply

HOST = "https://nakadi.test/api"
BASE = f"{HOST}/subscriptions/{SUBSCRIPTION}"
CURSOR = Cursor(**cursor(1))
STREAM_HEADERS = {"X-Nakadi-StreamId": "s-1"}


@pytest.fixture
def http():
    with responses.RequestsMock() as mock:
        yield mock


def connector(token_provider=None, **settings):
    settings = {"subscription_id": SUBSCRIPTION, "max_backoff_secs": 0.01} | settings
    return HttpConnector(Settings(nakadi_host=HOST, **settings), token_provider)


def open_error(http, kind, **response):
    http.get(f"{BASE}/events", **response)
    with pytest.raises(kind) as caught:
        connector().read(SUBSCRIPTION, StreamParameters())
    assert type(caught.value) is kind
    return caught.value


def test_a_stream_is_opened_with_its_parameters_in_the_query(http):
    http.get(f"{BASE}/events", body=line(1), headers=STREAM_HEADERS)
    with connector(batch_limit=5, commit_timeout_secs=9).batches() as stream:
        assert [batch.events() for batch in stream] == [[{"n": 1}]]
    assert stream.stream_id == "s-1"
    request = http.calls[0].request
    assert request.params == {
        "batch_limit": "5",
        "max_uncommitted_events": "100",
        "commit_timeout": "9",
    }
    assert "Authorization" not in request.headers


def test_chosen_partitions_go_in_a_post_with_all_other_parameters(http):
    http.post(f"{BASE}/events", headers=STREAM_HEADERS)
    connector(batch_limit=5).batches(partitions=[("orders", "3")]).close()
    assert json.loads(http.calls[0].request.body) == {
        "batch_limit": 5,
        "max_uncommitted_events": 100,
        "partitions": [{"event_type": "orders", "partition": "3"}],
    }


def test_every_request_has_a_timeout_its_own_flow_id_and_a_fresh_token(http):
    http.get(f"{BASE}/events", body=line(1), headers=STREAM_HEADERS)
    http.post(f"{BASE}/cursors", status=204)
    http.get(f"{BASE}/stats", json={"items": []})
    client = connector(iter(["t1", nakadipy.Token("t2"), None]).__next__)
    with client.batches() as stream:
        assert stream.commit(*stream) == [CommitResult(CURSOR)]
    client.stream_info()
    sent = [call.request for call in http.calls]
    assert [request.headers.get("Authorization") for request in sent] == [
        "Bearer t1",
        "Bearer t2",
        None,
    ]
    assert len({request.headers["X-Flow-Id"] for request in sent}) == 3
    assert [request.req_kwargs["timeout"] for request in sent] == [10, 5, 10]
    assert sent[1].headers["X-Nakadi-StreamId"] == "s-1"
    assert json.loads(sent[1].body) == {"items": [cursor(1)]}


def test_a_commit_returns_each_cursors_result(http):
    results = [
        {"cursor": cursor(1), "result": "outdated"},
        {"cursor": cursor(2, "1"), "result": "committed"},
    ]
    http.post(f"{BASE}/cursors", json={"items": results})
    cursors = [CURSOR, Cursor(**cursor(2, "1"))]
    assert connector().checkpoint("s-1", SUBSCRIPTION, cursors) == [
        CommitResult(cursors[0], outdated=True),
        CommitResult(cursors[1], outdated=False),
    ]


@pytest.mark.parametrize(
    ("status", "kind"), [(422, nakadipy.CursorUnprocessableError), (503, nakadipy.ServerError)]
)
def test_checkpoint_tries_once(http, status, kind):
    http.post(f"{BASE}/cursors", status=status, json={"title": "No", "status": status})
    with pytest.raises(kind):
        connector().checkpoint("s-1", SUBSCRIPTION, [CURSOR])
    assert len(http.calls) == 1


def test_used_alone_it_retries_passing_faults(http):
    http.get(f"{BASE}/events", status=409)
    http.get(f"{BASE}/events", headers=STREAM_HEADERS)
    http.post(f"{BASE}/cursors", body=requests.ConnectionError("reset"))
    http.post(f"{BASE}/cursors", status=204)
    with connector().batches() as stream:
        assert stream.commit(CURSOR) == [CommitResult(CURSOR)]


def test_its_retries_are_capped(http):
    http.get(f"{BASE}/stats", status=503)
    with pytest.raises(nakadipy.ServerError):
        connector().stream_info()
    assert len(http.calls) == 6


@pytest.mark.parametrize("status", [200, 201])
def test_a_subscription_is_found_or_created(http, status):
    http.post(f"{HOST}/subscriptions", status=status, json={"id": SUBSCRIPTION, "more": 1})
    http.get(f"{BASE}/events", headers=STREAM_HEADERS)
    described = {"owning_application": "shop", "event_types": "a,b", "read_from": "BEGIN"}
    connector(subscription_id=None, **described).batches().close()
    assert json.loads(http.calls[0].request.body) == {
        "owning_application": "shop",
        "event_types": ["a", "b"],
        "read_from": "begin",
    }


def test_an_id_cannot_leave_its_place_in_the_path(http):
    http.get(f"{HOST}/subscriptions/..%2Fx%3Fy/stats", json={"items": []})
    assert connector().stream_info("../x?y").max_partitions() == 0


def test_missing_lag_is_unknown_and_not_zero(http):
    busy = {"partition": "0", "stream_id": "s-1", "unconsumed_events": 7, "consumer_lag_seconds": 2}
    fresh = [{"partition": "0", "state": "unassigned"}, {"partition": "1", "stream_id": ""}]
    items = [{"event_type": "a", "partitions": [busy]}, {"event_type": "b", "partitions": fresh}]
    http.get(f"{BASE}/stats?show_time_lag=true", json={"items": items})
    info = connector().stream_info(time_lag=True)
    a, b = info.event_types
    assert (a.unconsumed_events, a.partitions[0].consumer_lag_seconds) == (7, 2)
    assert [(p.stream_id, p.unconsumed_events) for p in b.partitions] == [(None, None)] * 2
    assert (b.unconsumed_events, info.unconsumed_events, info.max_partitions()) == (None, None, 2)


OAUTH = '{"error":"invalid_token","error_description":"expired"}'


@pytest.mark.parametrize(
    ("status", "body", "kind", "detail"),
    [
        (502, "<html>\n<h1>Bad Gateway</h1>", nakadipy.ServerError, "<html> <h1>Bad Gateway</h1>"),
        (500, "", nakadipy.ServerError, ""),
        (409, '{"title":"","status":409,"detail":"No slots"}', nakadipy.ConflictError, "No slots"),
        (403, '{"title":"Forbidden","status":403}', nakadipy.ForbiddenError, "Forbidden"),
        (400, OAUTH, nakadipy.InvalidResponseError, "invalid_token: expired"),
        (401, OAUTH, nakadipy.UnauthorizedError, "invalid_token: expired"),
        (503, '{"status":500,"detail":{"a":1}}', nakadipy.ServerError, "{'a': 1}"),
        (404, "[1]", nakadipy.InvalidResponseError, "[1]"),
        (500, b"\xff\x1b[2J", nakadipy.ServerError, "\ufffd\\x1b[2J"),
        pytest.param(500, "[" * 10**6, nakadipy.ServerError, "[" * 500 + "...", id="huge"),
        (405, "no", nakadipy.InvalidResponseError, "no"),
    ],
)
def test_any_error_body_keeps_its_status_and_a_bounded_detail(http, status, body, kind, detail):
    error = open_error(http, kind, status=status, body=body)
    assert (error.status, error.detail) == (status, detail)
    assert error.flow_id == http.calls[0].request.headers["X-Flow-Id"]
    assert isinstance(error, nakadipy.ClientError)


def test_a_corrupt_error_body_does_not_hide_the_status(http):
    headers = {"Content-Encoding": "gzip"}
    response = {"body": "plain", "headers": headers, "content_type": "application/problem+json"}
    error = open_error(http, nakadipy.ForbiddenError, status=403, **response)
    assert error.status == 403


def test_a_redirect_is_reported_and_not_followed(http):
    headers = {"Location": "https://login.test/?ticket=hunter2"}
    error = open_error(http, nakadipy.InvalidResponseError, status=302, headers=headers)
    assert "redirects to https://login.test/," in str(error)
    assert len(http.calls) == 1


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("soon", None), ("-1", None)])
def test_retry_after_in_seconds(http, header, seconds):
    error = open_error(http, nakadipy.ServerError, status=429, headers={"Retry-After": header})
    assert error.retry_after == seconds


def test_retry_after_as_a_date(http):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    error = open_error(http, nakadipy.ServerError, status=503, headers={"Retry-After": date})
    assert error.retry_after == pytest.approx(3600, abs=60)


def test_a_provider_that_returns_nonsense_is_a_token_error():
    with pytest.raises(nakadipy.InvalidTokenError, match="returned bytes"):
        connector(lambda: b"hunter2").read(SUBSCRIPTION, StreamParameters())


def test_a_gateways_cookie_goes_back_to_it(server):
    server.commits.answer(reply(204, Set_Cookie="route=b; Path=/"))
    with HttpConnector(Settings(nakadi_host=server.url)) as connector:
        for _ in range(2):
            connector.checkpoint("s-1", SUBSCRIPTION, [CURSOR])
    assert [sent.headers.get("Cookie") for sent in server.commits.requests] == [None, "route=b"]


def test_a_hundred_threads_that_commit_at_once_keep_their_connections(server, caplog):
    together = threading.Barrier(100, timeout=20)

    def when_all_have_asked(exchange):
        together.wait()
        reply(204)(exchange)

    server.commits.answer(then=when_all_have_asked)
    with HttpConnector(Settings(nakadi_host=server.url)) as shared, ThreadPoolExecutor(100) as pool:
        for _ in range(2):
            list(pool.map(lambda _: shared.checkpoint("s-1", SUBSCRIPTION, [CURSOR]), range(100)))
    assert (server.accepted, caplog.messages) == (100, [])


def test_a_gateways_page_does_not_pass_for_a_change_that_was_made(http):
    http.patch(f"{BASE}/cursors", body="<html>Please sign in</html>")
    with pytest.raises(nakadipy.InvalidResponseError):
        connector().cursors.reset(SUBSCRIPTION, [CURSOR])
