"""Refuses a version of a program that has no store for the records that wait in a join.

The offsets of those records are committed, so nothing would ever bring them back. A join with a
grace therefore keeps the mark `<its store's name> holds`, which is 1 while any record waits, and 0
otherwise. The name is written out, because the refusal comes from a program that no longer has it.
"""

from collections.abc import Iterable, Mapping

from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.plan import Plan
from nakadipy.streams.runtime.progress import HOLDING_MARK, read_progress


def holding_mark(store: str) -> str:
    return f"{store}{HOLDING_MARK}"


def stranded_in_task(plan: Plan, marks: Mapping[str, int]) -> list[str]:
    """Returns the stores that hold records by one task's marks, and that the plan lacks."""
    return sorted(store for store, holds in _removed_stores(plan, marks).items() if holds)


def stranded_in_application(plan: Plan, commits: Iterable[tuple[int, str | None]]) -> list[str]:
    """Returns the same for all tasks, also those of which the plan reads no input any more.

    Args:
        commits: The partition and the progress of each offset that the application has.
    """
    holding: dict[tuple[str, int], bool] = {}
    for partition, progress in set(commits):
        try:
            marks = read_progress(progress).marks
        except StateError:  # if a task resumes from it, that task is refused
            continue
        for store, holds in _removed_stores(plan, marks).items():
            # An input that the join gave up earlier keeps its last mark, and must not refuse for
            # ever. If it is the 0 that is stale, the task finds the 1 when it starts.
            holding[store, partition] = holds and holding.get((store, partition), True)
    return sorted({store for (store, _), holds in holding.items() if holds})


def refusal_of(store: str) -> StateError:
    return StateError(
        f"store {store!r} has records that wait for a join's grace, and this version of the "
        "program would never join them. First run the earlier version with grace=timedelta(0) on "
        "that join, which lets them go, or run `nakadipy streams reset` to rebuild the state from "
        "the input"
    )


def _removed_stores(plan: Plan, marks: Mapping[str, int]) -> dict[str, bool]:
    marked = (name.removesuffix(HOLDING_MARK) for name in marks if name.endswith(HOLDING_MARK))
    return {store: bool(marks[holding_mark(store)]) for store in marked if store not in plan.stores}
