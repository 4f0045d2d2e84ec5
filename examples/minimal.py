"""The smallest handler. Try: nakadipy run examples.minimal:Printer --local EVENTS"""

from typing import Any

from nakadipy import AfterBatchAction, BatchInfo, Handler, NakadiClient


class Printer(Handler):
    """Prints each event."""

    def handle(self, events: list[dict[str, Any]], info: BatchInfo) -> AfterBatchAction:
        for event in events:
            print(event)
        return AfterBatchAction.CONTINUE


if __name__ == "__main__":
    NakadiClient.from_env(Printer()).run()
