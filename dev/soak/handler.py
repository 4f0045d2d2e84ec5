"""The consumers' handlers. Only they import this, with the run's folder as the current one."""

import asyncio
import ctypes
import os
import random
import secrets
import signal
import time
from pathlib import Path

from dev.soak.records import (
    KEYS_PER_PARTITION,
    RECORDS_FILE,
    SLOW_CALL_FILE,
    SLOW_SPELL_FILE,
    Record,
)
from nakadipy import AfterBatchAction, BatchInfo, EventHandler, EventInfo, Handler, Retry

_PR_SET_PDEATHSIG = 1
_LONGEST_WORK_SECS = 0.01
_SLOW_SPELL_SECS = 0.05
_SHARE_RETRIED = 0.002
_SHARE_THAT_WAITS = 0.05

# A soak that is killed cannot end its consumers, so the kernel has to.
ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

_process = f"{os.getpid()}-{secrets.token_hex(2)}"  # the kernel reuses process ids
_records = os.open(RECORDS_FILE, os.O_WRONLY | os.O_APPEND)


class Recorder(Handler):
    """Writes a line when a call begins and when it ends, and waits a little in between."""

    def on_start(self) -> None:
        Path(f"{os.getpid()}.started").touch()

    def handle(self, events: list[dict], info: BatchInfo) -> AfterBatchAction:
        numbers = [event["n"] for event in events]
        first, last = numbers[0], numbers[-1]
        call = (int(info.cursor.partition), first, last, numbers == list(range(first, last + 1)))
        _write("begin", call, info)
        usual_secs = random.uniform(0, _LONGEST_WORK_SECS)
        is_slow_spell = Path(SLOW_SPELL_FILE).exists()
        time.sleep(_claim_slow_call() or (_SLOW_SPELL_SECS if is_slow_spell else usual_secs))
        _write("end", call, info)
        return AfterBatchAction.CONTINUE


class KeyedRecorder(EventHandler):
    """Does the same for single events. Some calls ask for a retry, as one key does in a spell."""

    def __init__(self) -> None:
        self._per_partition = int(os.environ["SOAK_EVENTS_PER_PARTITION"])

    def on_start(self) -> None:
        Path(f"{os.getpid()}.started").touch()

    def key(self, event: dict) -> int:
        return event["n"] % KEYS_PER_PARTITION

    def handle(self, event: dict, info: EventInfo) -> None:
        if seconds := self._begin(event):
            time.sleep(seconds)
        self._end(event)

    def _begin(self, event: dict) -> float:
        self._write("begin", event)
        if random.random() >= _SHARE_THAT_WAITS:
            return 0
        return _claim_slow_call() or random.uniform(0, _LONGEST_WORK_SECS)

    def _end(self, event: dict) -> None:
        is_down = self.key(event) == 0 and Path(SLOW_SPELL_FILE).exists()
        if is_down or random.random() < _SHARE_RETRIED:
            self._write("retry", event)
            raise Retry(after=random.uniform(0, 0.1))
        self._write("end", event)

    def _write(self, kind: str, event: dict) -> None:
        partition, position = divmod(event["n"], self._per_partition)
        lane = partition * KEYS_PER_PARTITION + self.key(event)
        number = (lane * self._per_partition + position) // KEYS_PER_PARTITION
        os.write(
            _records,
            Record(kind, _process, lane, number, number, True, f"{time.time():.3f}").line(),
        )


class AsyncKeyedRecorder(KeyedRecorder):
    """The same on the event loop."""

    async def handle(self, event: dict, info: EventInfo) -> None:
        await asyncio.sleep(self._begin(event))
        self._end(event)


def _write(kind: str, call: tuple[int, int, int, bool], info: BatchInfo) -> None:
    os.write(_records, Record(kind, _process, *call, f"{time.time():.3f} {info.stream_id}").line())


def _claim_slow_call() -> float:
    """Of all calls in all consumers, only the one that removes the file is slow."""
    request = Path(SLOW_CALL_FILE)
    try:
        seconds = float(request.read_text())
        request.unlink()
    except FileNotFoundError:
        return 0
    return seconds
