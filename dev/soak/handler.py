"""The consumers' handler. Only they import this, with the run's folder as the current one."""

import ctypes
import os
import random
import secrets
import signal
import time
from pathlib import Path

from dev.soak.records import RECORDS_FILE, SLOW_CALL_FILE, SLOW_SPELL_FILE, Record
from nakadipy import AfterBatchAction, BatchInfo, Handler

_PR_SET_PDEATHSIG = 1
_LONGEST_WORK_SECS = 0.01
_SLOW_SPELL_SECS = 0.05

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
