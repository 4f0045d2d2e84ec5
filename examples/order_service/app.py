"""Reserves the goods of each order at a warehouse, and keeps every customer's balance."""

import os
from decimal import Decimal

import requests
from psycopg import OperationalError
from psycopg_pool import ConnectionPool

from examples.order_service.model import Customer, Order, Payment
from nakadipy import DataChange, EventInfo, Publisher, PublishError, Reject, Retry, Router

pool = ConnectionPool(os.environ["DATABASE_URL"], max_size=16, open=False)
shipments = Publisher("shipment.requested")
outages = [OperationalError, requests.ConnectionError, requests.Timeout, PublishError]
router = Router(retry_on=outages, on_start=pool.open, on_stop=pool.close)


@router.on("order.created", key=lambda order: order.customer_id)
def created(order: Order, info: EventInfo) -> None:
    if order.total <= 0:
        raise Reject("the total is not positive")
    url = f"{os.environ['WAREHOUSE_URL']}/reservations/{order.number}"  # a repeat changes nothing
    answer = requests.put(url, json={"articles": order.articles}, timeout=5)
    if answer.status_code == 429 or answer.status_code >= 500:
        raise Retry(f"the warehouse answers {answer.status_code}")
    if answer.status_code == 422:
        raise Reject("the warehouse does not know an article")
    answer.raise_for_status()
    book(info, order.customer_id, -order.total)
    shipments.publish([{"order": order.number}], caused_by=info)


@router.on("payment.received", key=lambda payment: payment.customer_id)
def paid(payment: Payment, info: EventInfo) -> None:
    book(info, payment.customer_id, payment.amount)


@router.on("customer.changed", key=lambda change: change.data.id)
def changed(change: DataChange[Customer], info: EventInfo) -> None:
    with pool.connection() as db:
        db.execute(
            "INSERT INTO customers (id, name) VALUES (%s, %s) "
            "ON CONFLICT (id) DO UPDATE SET name = excluded.name",
            (change.data.id, None if change.data_op == "D" else change.data.name),
        )


def book(info: EventInfo, customer_id: int, amount: Decimal) -> None:
    """The eid is stored in the same transaction, so an event that comes again is not counted."""
    with pool.connection() as db:
        eid = [info.metadata.eid]
        if db.execute("INSERT INTO booked VALUES (%s) ON CONFLICT DO NOTHING", eid).rowcount:
            db.execute(
                "INSERT INTO customers (id, balance) VALUES (%s, %s) "
                "ON CONFLICT (id) DO UPDATE SET balance = customers.balance + excluded.balance",
                (customer_id, amount),
            )
