"""The pytest plugin. Every pytest run loads it, so it imports nothing until it is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from nakadipy.testing.broker import NakadiFixture


@pytest.fixture
def nakadi() -> Iterator["NakadiFixture"]:
    """Provide a started `NakadiFixture`, an embedded Nakadi that only this test uses.

    Call `publish` to give it events, and `drain` to put them through a handler.
    """
    from nakadipy.testing.broker import NakadiFixture

    with NakadiFixture() as broker:
        yield broker
