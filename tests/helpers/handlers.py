from nakadipy import AfterBatchAction, Handler
from tests.helpers.waiting import wait_until


class Recorder(Handler):
    """Answers each batch with the next reply: an action, an exception or a function of `info`."""

    def __init__(self, *replies, then=AfterBatchAction.CONTINUE):
        self.replies = list(replies)
        self.then = then
        self.batches = []
        self.infos = []
        self.calls = []

    def handle(self, events, info):
        self.calls.append("handle")
        self.infos.append(info)
        self.batches.append(events)
        reply = self.replies.pop(0) if self.replies else self.then
        if isinstance(reply, BaseException):
            raise reply
        return reply(info) if callable(reply) else reply

    def on_start(self):
        self.calls.append("start")

    def on_stream_end(self):
        self.calls.append("stream_end")

    def on_stop(self):
        self.calls.append("stop")

    @property
    def seen(self):
        return [event["n"] for events in self.batches for event in events]

    def wait_for(self, batches):
        wait_until(lambda: len(self.batches) >= batches, progress=self.batches.__len__)


class Ticking(Recorder):
    def on_tick(self):
        self.calls.append("tick")
