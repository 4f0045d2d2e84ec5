import sys

import requests

from dev.kafka_broker import reserve_port
from tests.helpers.command import ROOT
from tests.helpers.waiting import wait_until

VISITS = {f"page {number}/ü": number for number in range(1, 9)}


def ask(port, page, **options):
    try:
        return requests.get(f"http://127.0.0.1:{port}/counts/{page}", timeout=20, **options)
    except requests.ConnectionError:
        return None


def counts(port):
    return {page: (reply := ask(port, page)) and reply.json()["count"] for page in VISITS}


def serve(command, port, **settings):
    return command.start(
        ROOT / "examples" / "streams" / "count_service.py",
        program=sys.executable,
        advertised_host="127.0.0.1",
        advertised_port=port,
        state_dir=port,
        **settings,
    )


def test_either_instance_gives_every_count_and_one_takes_over(kafka, command):
    topic, ports = kafka.topic("visits", 4), [reserve_port(), reserve_port()]
    kafka.send(topic, [(page, {}) for page, count in VISITS.items() for _ in range(count)])
    where = {"kafka_bootstrap_servers": kafka.address, "application_id": kafka.name}
    first, second = (serve(command, port, env={"VISITS_TOPIC": topic}, **where) for port in ports)
    wait_until(lambda: all(counts(port) == VISITS for port in ports), timeout=60, every=0.1)
    statuses = {
        tuple(ask(port, page, allow_redirects=False).status_code for port in ports)
        for page in VISITS
    }
    assert statuses == {(200, 307), (307, 200)}
    assert ask(ports[0], "unseen").json() == {"page": "unseen", "count": 0}
    first.popen.terminate()
    assert first.code == 0
    wait_until(lambda: counts(ports[1]) == VISITS, timeout=60, every=0.1)
    second.popen.terminate()
    assert second.code == 0


def test_an_instance_that_is_not_running_yet_says_to_retry(command):
    port = reserve_port()
    serve(command, port, kafka_bootstrap_servers=f"127.0.0.1:{reserve_port()}")
    wait_until(lambda: ask(port, "home") is not None, every=0.1)
    reply = ask(port, "home")
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
