import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
from dataclasses import dataclass
from datetime import timedelta
from typing import assert_type

from nakadipy.streams import (
    GlobalTable, JoinWindow, KeyValueStore, Stream, StreamsBuilder, Table, Tumbling, Windowed
)

@dataclass
class Order:
    customer: int
    total: float

def total(order: Order) -> float: ...
def customer(key: str, order: Order) -> int: ...
def swapped(key: str, order: Order) -> tuple[int, str]: ...
def letters(text: str) -> list[bytes]: ...
def add(order: Order, so_far: float) -> float: ...
def label(order: Order, name: str) -> bytes: ...
def maybe_label(order: Order, name: str | None) -> bytes: ...

minute = timedelta(minutes=1)
builder = StreamsBuilder()
orders = builder.stream("orders", key_serde=str, value_serde=Order)
names = builder.table("names", key_serde=str, value_serde=str)
everywhere = builder.global_table("all", key_serde=int, value_serde=str)
grouped = orders.group_by(customer)

assert_type(orders, Stream[str, Order])
assert_type(everywhere, GlobalTable[int, str])
assert_type(orders.filter(total).map_values(total), Stream[str, float])
assert_type(orders.map_values(lambda order: order.total), Stream[str, float])
assert_type(orders.map_values(lambda key, order: order.total), Stream[str, float])
assert_type(orders.select_key(customer), Stream[int, Order])
assert_type(orders.map(swapped).flat_map_values(letters), Stream[int, bytes])
assert_type(orders.split(big=total)["big"].to_table(), Table[str, Order])
assert_type(grouped.count(), Table[int, int])
assert_type(grouped.aggregate(float, add).to_stream(), Stream[int, float])
assert_type(grouped.windowed_by(Tumbling(minute, grace=minute)).count(), Table[Windowed[int], int])
lists = grouped.windowed_by(Tumbling(minute, grace=minute)).collect()
assert_type(lists, Table[Windowed[int], list[Order]])
assert_type(orders.to_table().group_by(swapped).count(), Table[int, int])
assert_type(orders.join(names, label), Stream[str, bytes])
assert_type(orders.left_join(everywhere, maybe_label, key=customer), Stream[str, bytes])
assert_type(orders.to_table().join(names, label), Table[str, bytes])
near = JoinWindow(minute, grace=minute)
assert_type(orders.join(names.to_stream(), label, window=near), Stream[str, bytes])

def read(store: KeyValueStore[str, Order]) -> None:
    assert_type(store.get("k"), Order | None)
    store.put(1, None)  # wrong

orders.map_values(letters)  # wrong
orders.map(total)  # wrong
orders.map_values(lambda order: order.totl)  # wrong
orders.left_join(names, label)  # wrong
orders.select_key(customer).join(names, label)  # wrong
orders.merge(names.to_stream())  # wrong
grouped.count(nmae="counts")  # wrong
"""


def test_types_flow_through_the_dsl_and_only_the_wrong_lines_are_flagged(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    options = ["--strict", "--disable-error-code=empty-body", "--follow-imports=silent"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, f"--cache-dir={tmp_path}", program],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    lines = PROGRAM.splitlines()
    numbers = sorted(set(map(int, re.findall(r"program\.py:(\d+): error", checked.stdout))))
    assert [lines[number - 1] for number in numbers] == [
        line for line in lines if line.endswith("# wrong")
    ], checked.stdout + checked.stderr
