"""How quickly the handler works, estimated from the client's running totals."""

from nakadipy.monitoring.metrics import Timings

_WEIGHT_OF_A_CALL = 0.3
_SHORTEST_CPU_SAMPLE_SECS = 0.5


class Pace:
    """The handler's recent speed. It is sampled, so that measuring costs a batch nothing.

    Attributes:
        batch_secs: A moving average of the time that one batch takes, or None before the first.
        calls: How many batches have ended.
        cpu_share: How much of one core the whole process has been using.
    """

    def __init__(self) -> None:
        self.batch_secs: float | None = None
        self.calls = 0
        self.cpu_share = 0.0
        self._total_secs = 0.0
        self._cpu_sample: tuple[float, float] | None = None

    def sample_calls(self, timings: Timings) -> None:
        calls = timings.count - self.calls
        if calls <= 0:
            return
        mean = (timings.total_secs - self._total_secs) / calls
        kept = (1 - _WEIGHT_OF_A_CALL) ** calls
        earlier = mean if self.batch_secs is None else self.batch_secs
        self.batch_secs = kept * earlier + (1 - kept) * mean
        self.calls, self._total_secs = timings.count, timings.total_secs

    def sample_cpu(self, cpu_secs: float, now: float) -> None:
        if self._cpu_sample is not None:
            cpu_secs_before, then = self._cpu_sample
            if now - then < _SHORTEST_CPU_SAMPLE_SECS:
                return
            self.cpu_share = (cpu_secs - cpu_secs_before) / (now - then)
        self._cpu_sample = cpu_secs, now
