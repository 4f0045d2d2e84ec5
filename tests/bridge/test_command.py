import pytest

from tests.helpers.waiting import wait_until


def test_the_command_copies_a_subscription_and_copies_it_back(site, command):
    site.create().number(1, 2)
    site.nakadi.create_event_type("back")
    topic = f"{site.name}-mapped"
    there = command.start(
        "bridge", "--topic", f"{site.name}={topic}", "--key", "n", **site.values()
    )
    assert [key for key, _ in site.kafka.await_records(topic, 2)] == ["1", "2"]
    group = "--group", site.name
    back = command.start("bridge", "--reverse", "--topic", f"back={topic}", *group, **site.values())
    wait_until(lambda: len(site.nakadi.events("back")) == 2, 60)
    assert site.nakadi.events("back") == site.nakadi.events(site.name)
    for process in (there, back):
        process.popen.terminate()
    assert (there.code, back.code, site.nakadi.lag(site.subscription_id)) == (0, 0, 0)


@pytest.mark.parametrize(
    ("arguments", "settings", "complaint"),
    [
        ((), {"kafka_bootstrap_servers": ""}, "NAKADION_KAFKA_BOOTSTRAP_SERVERS is not set"),
        (("--topic", "orders"), {}, "EVENT_TYPE=TOPIC"),
        (("--group", "g"), {}, "--group needs --reverse"),
        (("--reverse",), {}, "name what to publish"),
        ((), {"kafka_lingre_ms": 1}, "lingre.ms"),
    ],
)
def test_bad_usage_ends_with_2(command, arguments, settings, complaint):
    usual = {"nakadi_host": "http://127.0.0.1:1", "kafka_bootstrap_servers": "127.0.0.1:1"}
    process = command.run("bridge", *arguments, subscription_id="0" * 32, **usual | settings)
    assert (process.code, complaint in process.err) == (2, True)
