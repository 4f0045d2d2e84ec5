"""The fields of the three event types that the service needs."""

from dataclasses import dataclass
from decimal import Decimal


@dataclass
class Order:
    number: int
    customer_id: int
    total: Decimal
    articles: list[str]


@dataclass
class Payment:
    customer_id: int
    amount: Decimal


@dataclass
class Customer:
    id: int
    name: str
