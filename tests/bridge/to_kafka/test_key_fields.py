"""The key fields of an event type, in all the forms that Nakadi takes."""

import pytest


def keys(site):
    return [message.key() for message in site.messages()]


def test_leftover_key_fields_key_only_the_events_that_have_them(site):
    site.create(partition_strategy="random", partition_key_fields=("customer",))
    site.publish([{"customer": "ada"}, {"n": 1}, {"customer": None}])
    site.copy()
    assert keys(site) == [b"ada", None, None]


def test_quoted_and_escaped_key_fields(site):
    site.create(partition_key_fields=("labels.'app.name'", r"a\.b", r"it\'s"))
    site.publish([{"labels": {"app.name": "shop"}, "a.b": 1, "it's": 2}])
    site.copy()
    assert keys(site) == [b'["shop",1,2]']


@pytest.mark.parametrize("path", ["labels.'app.name'", "driver's.id"])
def test_a_given_path_may_quote_a_name_or_have_an_apostrophe(site, path):
    site.create().publish([{"labels": {"app.name": "shop"}, "driver's": {"id": "shop"}}])
    site.copy(key=path)
    assert keys(site) == [b"shop"]
