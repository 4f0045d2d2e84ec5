"""The loop on which threads run coroutines."""

import asyncio
import gc

import pytest

from nakadipy.service.event_loop import EventLoop, LoopClosed


def test_a_call_that_a_closing_loop_never_started_leaves_no_warning(recwarn):
    class ClosesAtOnce(asyncio.SelectorEventLoop):
        def call_soon_threadsafe(self, *arguments):
            super().call_soon_threadsafe(*arguments)
            self.close()

    event_loop = EventLoop()
    event_loop.borrowed = ClosesAtOnce()
    with pytest.raises(LoopClosed):
        event_loop.run(print)
    gc.collect()
    assert [str(warning.message) for warning in recwarn] == []
