"""`foreach_batch`: hands records to a function in lists, of which none outlasts a commit."""

from dataclasses import dataclass

from nakadipy.kafka.errors import KafkaError
from nakadipy.streams.errors import ProcessingError, TopologyError
from nakadipy.streams.records import Record, detached
from nakadipy.streams.runtime.failures import summary_of
from nakadipy.streams.runtime.operator import NodeContext, Operation, Operator
from nakadipy.streams.signatures import UserFunction
from nakadipy.support.unrun import Use


@dataclass(frozen=True)
class ForeachBatch(Operation):
    """Calls the function with lists of up to `max_records` records."""

    function: UserFunction
    max_records: int

    def create(self, context: NodeContext) -> Operator:
        return BatchOperator(context, self.function, self.max_records)


class BatchOperator(Operator):
    """Holds records until they fill a list, or a commit comes."""

    defers_work = True

    def __init__(self, context: NodeContext, function: UserFunction, max_records: int) -> None:
        super().__init__(context)
        self._function = function.function
        self._check = function.result_check(Use.NOTHING)
        self._max_records = max_records
        self._held: list[Record] = []

    def process(self, record: Record) -> None:
        self._held.append(detached(record))
        if len(self._held) >= self._max_records:
            self.before_commit()

    def before_commit(self) -> None:
        # Records go only once they are written, in case an earlier processor swallows the error.
        while batch := self._held[: self._max_records]:
            self._write(batch)
            del self._held[: len(batch)]

    def _write(self, batch: list[Record]) -> None:
        def attempt() -> None:
            self._check(self._function(detached(batch)))  # the function may change its records

        subject = f"{self.context.label} failed on a batch of {len(batch):,}"

        def describe(error: BaseException) -> str:
            return f"{subject}: {summary_of(error)}"

        try:
            try:
                attempt()
            except Exception as error:
                self.context.task.failures.retries.repeat(attempt, error, describe)
        except (TopologyError, ProcessingError, KafkaError):
            raise
        except Exception as error:  # no policy may skip it: good records would go with the bad
            raise ProcessingError(
                f"{describe(error)}. Nothing was committed past these records. "
                "To wait out an outage, raise Retry or set retry_on"
            ) from error
