"""`nakadipy subscriptions`."""

from collections.abc import Sequence

from msgspec.structs import asdict

from nakadipy.cli.consent import Consent, Plan
from nakadipy.cli.finding import connected
from nakadipy.cli.options import Edge
from nakadipy.cli.output import counted, print_fields, print_json, print_table, total
from nakadipy.cli.samples import Lag, lags_of
from nakadipy.connector import HttpConnector
from nakadipy.errors import ClientError, NoSubscriptionError, SettingsError
from nakadipy.resources import Subscription


def list_all(application: str | None, event_types: Sequence[str], as_json: bool) -> None:
    with HttpConnector() as connector:
        found = list(
            connector.subscriptions.list(owning_application=application, event_types=event_types)
        )
    if as_json:
        print_json(found)
        return
    rows = [
        (item.id, item.owning_application, item.consumer_group, ", ".join(item.event_types))
        for item in found
    ]
    print_table(("ID", "APPLICATION", "GROUP", "EVENT TYPES"), rows)


def show(given: str | None, as_json: bool) -> None:
    with connected(given) as (connector, subscription_id):
        print_fields(asdict(connector.subscriptions.get(subscription_id)), as_json)


def create(
    names: Sequence[str],
    application: str | None,
    group: str | None,
    start: Edge | None,
    as_json: bool,
) -> None:
    with HttpConnector() as connector:
        settings = connector.settings
        if not (application := application or settings.owning_application):
            raise SettingsError(["give --application, or set NAKADION_OWNING_APPLICATION"])
        if not (names := names or settings.event_types):
            raise SettingsError(["name the event types, or set NAKADION_EVENT_TYPES"])
        created = connector.subscriptions.create(
            application,
            names,
            consumer_group=group or settings.consumer_group,
            read_from=start.value if start else settings.read_from,
        )
    print_fields(asdict(created), as_json)


def delete(given: str | None, consent: Consent) -> None:
    with connected(given) as (connector, subscription_id):
        subscription = connector.subscriptions.get(subscription_id)
        try:
            lags = lags_of(connector.subscriptions.stats(subscription_id))
        except NoSubscriptionError:
            raise
        except ClientError:  # a broken subscription has no statistics, and must be deletable
            lags = []
        plan = _deletion(subscription, lags)
        consent.carry_out(plan, lambda: connector.subscriptions.delete(subscription_id))


def _deletion(subscription: Subscription, lags: Sequence[Lag]) -> Plan:
    unread = total(lag.unconsumed_events for lag in lags) if lags else None
    streams = len({lag.stream_id for lag in lags} - {None}) if lags else None
    return Plan(
        {"subscription_id": subscription.id, "unconsumed_events": unread, "partitions": lags},
        ("PARTITION", "OWNER", ">UNREAD"),
        [(lag.name, lag.stream_id or "none", lag.unconsumed_events) for lag in lags],
        [
            f"This deletes {subscription.id} of {subscription.owning_application} "
            f"(group {subscription.consumer_group}) and its cursors.",
            f"It leaves {counted(unread, 'event')} unread, and ends {counted(streams, 'stream')}.",
        ],
    )
