import pytest
from hypothesis import strategies as st

from dev.fuzz.inputs import check
from dev.fuzz.runner import TARGETS, FindingError, run


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_passes_one_short_turn(target):
    assert run(target, seconds=0, seed=0) >= len(TARGETS[target])


def test_a_finding_comes_with_its_smallest_input(monkeypatch):
    def is_small(number):
        assert number < 10

    monkeypatch.setitem(TARGETS, "broken", [check(is_small, st.integers(0, 1000))])
    with pytest.raises(FindingError, match="is_small failed") as finding:
        run("broken", seconds=10, seed=0)
    assert finding.value.case == (10,)
