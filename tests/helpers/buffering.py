"""A processor that holds its records until the commit."""

from nakadipy.streams import Processor


class Buffering(Processor):
    def init(self, context):
        self.held = []

    def process(self, key, value):
        self.held.append((key, value, self.context.timestamp_ms))

    def before_commit(self):
        for key, value, time_ms in self.held:
            self.context.forward(key, value, timestamp_ms=time_ms)
        self.held.clear()
