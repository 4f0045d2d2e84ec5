"""What the session loop offers a dispatcher that is not a handler."""

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from nakadipy import CommitResult, Cursor, HttpConnector, ServerError, Settings, StreamGoneError
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.loop import SessionLoop
from tests.helpers.scripted import SUBSCRIPTION, cursor, line, problem, reply, stream


class Inbox:
    """Leaves every batch to the test's thread."""

    decode_line = None

    def __init__(self):
        self.batches = queue.Queue()

    def dispatch(self, job):
        self.batches.put((job.receipt, job.session))

    def take(self):
        return self.batches.get(timeout=20)

    def start(self, *_):
        pass

    inspect = stream_ended = close = start


@pytest.fixture
def inbox(server):
    server.streams.answer(then=stream(line(1), line(2), line(3, partition="1")))
    settings = Settings(nakadi_host=server.url, subscription_id=SUBSCRIPTION)
    with HttpConnector(settings) as connector, ThreadPoolExecutor() as pool:
        context = ClientContext(settings, connector)
        dispatcher = Inbox()
        loop = SessionLoop(context, dispatcher)
        running = pool.submit(loop.run)
        yield dispatcher
        context.stop.request()
        running.result(20)
        loop.close()


def test_batches_can_be_acknowledged_later_in_one_request(server, inbox):
    receipts, sessions = zip(*(inbox.take() for _ in range(3)), strict=True)
    sessions[0].acknowledge(*receipts)
    assert [request.cursors for request in server.commits.requests] == [
        [("stream-1", "2"), ("stream-1", "3")]
    ]


def test_commit_once_is_not_retried_and_gives_the_result(server, inbox):
    outdated = {"items": [{"cursor": cursor(0), "result": "outdated"}]}
    server.commits.answer(problem(503), reply(200, outdated))
    stored = Cursor(**cursor(0))
    _, session = inbox.take()
    with pytest.raises(ServerError):
        session.commit_once([stored])
    assert session.commit_once([stored]) == [CommitResult(stored, outdated=True)]


def test_a_discard_from_another_thread_reconnects_and_voids_the_receipts(server, inbox):
    receipt, session = [inbox.take() for _ in range(3)][-1]
    session.discard(EndReason.RECONNECT_REQUESTED)
    assert inbox.take()[1].stream_id == "stream-2"
    with pytest.raises(StreamGoneError):
        session.acknowledge(receipt)
    assert server.committed == []
