"""The pytest plugin. Every pytest run loads it, so it imports little until it is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from nakadipy.support import sandbox

if TYPE_CHECKING:
    from nakadipy.testing.broker import NakadiFixture


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    """Let the modules that are imported from here on create a `Publisher` with no host set."""
    sandbox.is_collecting_tests = True


def pytest_collection_finish() -> None:
    """Make a missing host an error again, as it is outside of pytest."""
    sandbox.is_collecting_tests = False


@pytest.fixture
def nakadi(monkeypatch: pytest.MonkeyPatch) -> Iterator["NakadiFixture"]:
    """Provide a started `NakadiFixture`, an embedded Nakadi that only this test uses.

    Call `publish` to give it events, and `drain` to put them through a handler. It also gets
    whatever the test's code would send to the real Nakadi.
    """
    from nakadipy.testing.broker import NakadiFixture

    broker = NakadiFixture()
    # A test may patch these variables too. That is undone after the broker has closed, and would
    # bring the broker's values back, unless monkeypatch knows the ones from before.
    for name, value in broker._sandbox.variables().items():
        monkeypatch.setenv(name, value)
    with broker:
        yield broker
