"""Types that records have in the tests of serdes."""

import enum
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from typing import NamedTuple

import msgspec
import pydantic
from typing_extensions import TypedDict


@dataclass
class Line:
    sku: str
    sizes: dict[int, date]


class Point(msgspec.Struct, rename="camel"):
    from_left: int


class Row(TypedDict):
    at: datetime


class Customer(pydantic.BaseModel):
    customer_id: int = pydantic.Field(alias="customerId")


@dataclass
class Order:
    customer: Customer
    points: list[Point]


class Colour(enum.Enum):
    RED = "red"


class Pair(NamedTuple):
    left: int
    right: Colour


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1 + (3 < moment.month < 11))


ADA = Customer(customerId=7)
DAY = date(2024, 2, 29)
