from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from nakadipy.streams import ProcessingError


class Span(NamedTuple):
    low: int = 0
    high: int = 0


@dataclass
class Loose:
    counts: dict = field(default_factory=dict)


def test_a_named_tuple_stays_one_in_its_store_and_is_json_on_a_topic(builder, drive):
    grouped = builder.stream("in").group_by_key()
    grouped.aggregate(Span, lambda value, span: span._replace(high=value)).to_stream().to("out")
    driver = drive(builder)
    for value in (1, 2):
        driver.send("in", "k", value)
    assert [message.value for message in driver.read_raw("out")] == [b"[0,1]", b"[0,2]"]


def test_a_model_that_would_come_back_changed_is_refused(builder, drive):
    builder.stream("in").group_by_key().aggregate(Loose, lambda value, _: Loose({value: 1}))
    with pytest.raises(ProcessingError, match="would come back changed"):
        drive(builder).send("in", "k", 7)
