"""A gateway answers in Nakadi's place, with the statuses that from Nakadi would be final."""

import pytest

from nakadipy import (
    EventTypeDefinition,
    HttpConnector,
    InvalidResponseError,
    Publisher,
    Settings,
)
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import end, line, reply, stream
from tests.helpers.waiting import failure_of, wait_until

PAGES = {
    "text 404": reply(404, b"404 page not found", Content_Type="text/plain"),
    "html 403": reply(403, b"<html><h1>403 Forbidden</h1></html>", Content_Type="text/html"),
    "json 404": reply(404, {"message": "no Route matched with those values"}),
    "unknown path": reply(404, {"status": 404, "error": "Not Found", "path": "/api"}),
    **{f"empty {status}": reply(status) for status in (400, 409, 412, 413, 422)},
}
pages = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


@pytest.fixture
def publisher(server):
    with HttpConnector(Settings(nakadi_host=server.url, max_backoff_secs=0.01)) as connector:
        yield Publisher(EventTypeDefinition(name="orders", category="undefined"), connector)


@pages
def test_a_running_consumer_opens_its_stream_again(server, start, logs, page):
    server.streams.answer(stream(line(1), end), page, page, stream(line(2)))
    handler = Recorder()
    start(handler, max_backoff_secs=0.02)
    server.wait_for_commit(2, "stream-2")
    assert (handler.seen, len(logs.saying("connecting failed"))) == ([1, 2], 2)


@pages
def test_a_commit_is_tried_again_on_the_same_stream(server, start, page):
    server.streams.answer(stream(line(1)))
    server.commits.answer(page)
    client = start(Recorder())
    wait_until(lambda: client.metrics().committed_events == 1)
    assert server.committed == [("stream-1", "1")] * 2


@pytest.mark.slow
def test_a_consumer_that_never_reached_nakadi_ends_and_blames_no_subscription(server, start):
    server.streams.answer(then=PAGES["text 404"])
    error = failure_of(start(Recorder(), wait_for_subscription=True), InvalidResponseError)
    assert (error.status, error.detail) == (404, "404 page not found")
    assert "gateway" in str(error)
    assert "deleted" not in str(error)


@pytest.mark.parametrize("page", [*PAGES.values(), reply(422, {"detail": "not Nakadi"})])
def test_no_event_is_rejected_for_one_such_answer(server, publisher, page):
    server.others.answer(page, then=reply(200))
    assert publisher.publish([{"n": 1}, {"n": 2}]) == 2


def test_a_gateways_limit_on_size_still_makes_requests_smaller(server, publisher):
    server.others.answer(reply(413, b"<html>Too large</html>"), then=reply(200))
    publisher.publish([{"n": 1}, {"n": 2}])
    assert [len(request.body) for request in server.others.requests] == [2, 1, 1]
