"""What is created gets the authorization of the settings."""

import pytest

from nakadipy import (
    Authorization,
    EventTypeDefinition,
    HttpConnector,
    Principal,
    Settings,
    SettingsError,
)
from tests.helpers.handlers import Recorder
from tests.helpers.waiting import wait_until

ROLES = {"authorization_admins": "service:shop, user:urn:jane", "authorization_readers": "*:*"}
ADMINS = (Principal("service", "shop"), Principal("user", "urn:jane"))
OF_SUBSCRIPTION = Authorization(ADMINS, (Principal("*", "*"),))


@pytest.fixture
def admin(nakadi):
    nakadi.create_event_type("orders")
    with HttpConnector(Settings(nakadi_host=nakadi.url, **ROLES)) as connector:
        yield connector


def authorizations(admin):
    return wait_until(lambda: [each.authorization for each in admin.subscriptions.list()])


def test_a_clients_subscription_gets_it(nakadi, admin, start):
    described = {"owning_application": "shop", "event_types": ["orders"], "subscription_id": None}
    client = start(Recorder(), nakadi_host=nakadi.url, **described, **ROLES)
    assert authorizations(admin) == [OF_SUBSCRIPTION]
    client.stop()
    assert client.join(20)


def test_a_temporary_subscription_gets_it_without_the_writers(nakadi, admin, command):
    command.start("tail", "orders", nakadi_host=nakadi.url, authorization_writers="a:b", **ROLES)
    assert authorizations(admin) == [OF_SUBSCRIPTION]


def test_an_event_type_needs_writers_too(nakadi, admin, command):
    with pytest.raises(SettingsError, match="set NAKADION_AUTHORIZATION_WRITERS"):
        admin.event_types.create(EventTypeDefinition(name="refunds", owning_application="shop"))
    settings = ROLES | {"authorization_writers": "service:shop", "owning_application": "shop"}
    command.run("event-types", "create", "refunds", nakadi_host=nakadi.url, **settings)
    expected = Authorization(ADMINS, OF_SUBSCRIPTION.readers, ADMINS[:1])
    assert admin.event_types.get("refunds").authorization == expected


def test_one_given_in_code_wins(admin):
    own = Authorization(ADMINS[:1], ADMINS[:1])
    assert admin.subscriptions.create("shop", "orders", authorization=own).authorization == own
    own = Authorization(ADMINS, ADMINS, ADMINS)
    definition = EventTypeDefinition(name="refunds", owning_application="shop", authorization=own)
    assert admin.event_types.create(definition).authorization == own
