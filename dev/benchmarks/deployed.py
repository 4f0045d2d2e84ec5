"""The handler that the suite `deploys` runs. In a file of its own, it loads no more than an app."""

import os
import time

from nakadipy import AfterBatchAction, BatchInfo, Handler

WAIT_SECS = 0.02


class Reporting(Handler[dict]):
    """Prints an empty line when it has started, and then each call's time, partition and event."""

    def on_start(self) -> None:
        os.write(1, b"\n")

    def handle(self, events: list[dict], info: BatchInfo) -> AfterBatchAction:
        time.sleep(WAIT_SECS)
        os.write(1, f"{time.monotonic()} {info.cursor.partition} {events[-1]['n']}\n".encode())
        return AfterBatchAction.CONTINUE
