"""Follows each how-to page with its own files, settings and commands.

Those pages fence their commands as `bash`, because test_shell.py runs the `sh` blocks without a
page's files.
"""

import json
import os
import re
import sys
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
import pytest
import requests

from examples.conftest import postgres  # noqa: F401
from nakadipy import AfterBatchAction, EventTypeDefinition, business_event, data_change_event
from nakadipy.testing import NakadiFixture
from tests.helpers.command import EXECUTABLE
from tests.helpers.manual import blocks, file_of
from tests.helpers.waiting import wait_until

PAYMENTS = "payment.received"


def block(page, language, number=0):
    return blocks(language)[f"how-to/{page}-{number}"]


@pytest.fixture
def nakadi(monkeypatch):
    monkeypatch.setenv("NAKADION_BATCH_FLUSH_TIMEOUT_SECS", "1")
    monkeypatch.setenv("NAKADION_HANDLER_BACKOFF_SECS", "0.05")
    with NakadiFixture() as broker:
        yield broker


@pytest.fixture
def subscribe(nakadi, monkeypatch):
    """Publishes events, and gives the page's program a subscription to them."""

    def publish_and_subscribe(event_type, events):
        nakadi.publish(event_type, events)
        monkeypatch.setenv("NAKADION_SUBSCRIPTION_ID", subscription := nakadi.subscribe(event_type))
        return subscription

    return publish_and_subscribe


@pytest.fixture
def shell(command):
    """Starts one line of a page, as a process that a signal reaches directly."""
    path = f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    return lambda line: command.start("-c", f"exec env {line}", program="sh", env={"PATH": path})


def finish(process):
    assert process.code == 0, process.err
    return process


def stop(process):
    process.popen.terminate()
    return finish(process)


def wait_for(process, condition):
    wait_until(lambda: condition() or process.popen.poll() is not None, timeout=60, every=0.02)
    assert condition(), process.err


def payment(customer_id, amount):
    return business_event({"customer_id": customer_id, "amount": amount})


def test_each_event_type_reaches_its_function(command, shell, nakadi):
    command.write("app.py", file_of("how-to/several-event-types", "app.py"))
    command.write(".env", block("several-event-types", "ini"))
    nakadi.publish("order.created", [{"number": 1, "customer_id": 7}])
    nakadi.publish(PAYMENTS, [{"order_number": 1, "amount": 19.99}])
    ada = {"id": 7, "city": "Bonn"}
    changes = [data_change_event(op, "customer", ada) for op in ("update", "delete")]
    nakadi.publish("customer.changed", changes)
    process = shell(block("several-event-types", "bash"))
    wait_for(process, lambda: process.out.count("\n") == 4)
    assert sorted(stop(process).out.splitlines()) == [
        "customer 7 lives in Bonn",
        "customer 7 placed order 1",
        "customer 7 was deleted",
        "received 19.99 for order 1",
    ]


@pytest.fixture
def payment_service():
    """Answers customer 1 with each kind of transient error, and refuses a negative amount."""
    faults, calls = [None, 503, 429, 401, 302], []

    class Charges(BaseHTTPRequestHandler):
        def do_POST(self):
            charge = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = 422 if charge["cents"] < 0 else 201
            if charge["customer_id"] == 1 and faults:
                status = faults.pop(0)
            calls.append((self.headers["Idempotency-Key"], status))
            if status is not None:  # otherwise it hangs up without an answer
                self.send_response(status)
                self.send_header("Retry-After", "0" if status == 429 else "soon")
                self.send_header("Location", "/login")
                self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Charges) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", calls
        server.shutdown()


def test_an_outage_is_waited_out_and_a_refused_order_is_set_aside(
    command, shell, nakadi, subscribe, payment_service
):
    url, calls = payment_service
    command.write("app.py", file_of("how-to/flaky-service", "app.py"))
    command.write(".env", block("flaky-service", "ini"))
    orders = [{"customer_id": who, "cents": cents} for who, cents in [(1, 5), (2, -1), (2, 7)]]
    subscription = subscribe("order.created", map(business_event, orders))
    process = shell(block("flaky-service", "bash").replace("https://payments.example.org", url))
    wait_for(process, lambda: nakadi.lag(subscription) == 0)
    stop(process)
    eids = [event["metadata"]["eid"] for event in nakadi.events("order.created")]
    answers = [[status for key, status in calls if key == eid] for eid in eids]
    assert answers == [[None, 503, 429, 401, 302, 201], [422], [201]]
    [letter] = map(json.loads, Path("dead-letters.jsonl").read_text().splitlines())
    assert json.loads(letter["raw"])["cents"] == -1


class Database:
    def __init__(self, url):
        self.url = url

    def query(self, sql):
        with psycopg.connect(self.url) as db:
            return db.execute(sql).fetchall()

    def totals(self, table="totals"):
        return dict(self.query(f"SELECT customer_id, total FROM {table}"))

    def drop_connections(self):
        assert self.query(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )

    def has_a_waiting_statement(self):
        return self.query(
            "SELECT FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )


@pytest.fixture
def database(request):
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as db:
        db.execute(block("postgresql", "sql"))
    return Database(url)


@pytest.fixture
def check_exact_totals(shell, nakadi, subscribe, database):
    """Takes a consumer through a kill before its commit, and a transaction that is cut in two."""

    def check(line, table):
        twice = payment(1, 0.1)
        subscription = subscribe(PAYMENTS, [twice])
        nakadi.faults.fail_commits(times=None)
        # Nakadi keeps the killed consumer's partition until its commit timeout.
        killed = shell(f"NAKADION_COMMIT_TIMEOUT_SECS=2 {line}")
        wait_for(killed, lambda: database.totals(table) == {1: Decimal("0.1")})
        killed.popen.kill()
        killed.popen.wait()
        nakadi.faults.cut_streams()
        nakadi.faults.clear()
        assert nakadi.lag(subscription) == 1

        process = shell(line)
        wait_for(process, lambda: nakadi.lag(subscription) == 0)
        with psycopg.connect(database.url) as blocker:
            blocker.execute(f"LOCK TABLE {table}")
            nakadi.publish(PAYMENTS, [payment(1, 0.2), twice, payment(2, 5)])
            wait_for(process, database.has_a_waiting_statement)
            database.drop_connections()
            blocker.close()
        wait_for(process, lambda: nakadi.lag(subscription) == 0)
        stop(process)
        assert database.totals(table) == {1: Decimal("0.3"), 2: 5}

    return check


def test_totals_in_postgresql_stay_exact(command, database, check_exact_totals):
    command.write("app.py", file_of("how-to/postgresql", "app.py"))
    command.write(".env", block("postgresql", "ini"))
    line = block("postgresql", "bash").replace("postgresql:///shop", f"'{database.url}'")
    check_exact_totals(line, "totals")


MANAGE = """
    import os
    from django.core.management import execute_from_command_line

    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    execute_from_command_line()
"""


def test_totals_in_django_stay_exact(command, shell, database, check_exact_totals):
    Path("shop/management/commands").mkdir(parents=True)
    command.write("shop/__init__.py", "")
    command.write("shop/models.py", file_of("how-to/django", "shop/models.py"))
    consume = file_of("how-to/django", "shop/management/commands/consume.py")
    command.write("shop/management/commands/consume.py", consume)
    command.write("manage.py", MANAGE)
    address = psycopg.conninfo.conninfo_to_dict(database.url)
    default = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": address.pop("dbname"),
        "OPTIONS": address,
        "CONN_MAX_AGE": 60,
    }
    command.write("settings.py", f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {default}}}")
    *migrations, line = block("django", "bash").splitlines()
    for migration in migrations:
        finish(shell(migration))
    check_exact_totals(line, "shop_account")


@pytest.fixture
def service(command, shell, subscribe, database):
    """The FastAPI service with its URL and subscription, given one payment that comes twice."""
    command.write("service.py", file_of("how-to/fastapi", "service.py"))
    subscription = subscribe(PAYMENTS, [payment(1, 19.99)] * 2)
    line = block("fastapi", "bash").replace("8000", "0")
    process = shell(line.replace("postgresql:///shop", f"'{database.url}'"))
    wait_for(process, lambda: "Uvicorn running on" in process.err)
    return process, re.search(r"Uvicorn running on (\S+)", process.err)[1], subscription


def test_fastapi_serves_totals_and_commits_the_running_call_at_a_stop(service, nakadi, database):
    process, url, subscription = service
    wait_for(process, lambda: nakadi.lag(subscription) == 0)
    totals = [requests.get(f"{url}/totals/{customer}").json() for customer in (1, 2)]
    assert totals == [{"total": "19.99"}, {"total": "0"}]
    with psycopg.connect(database.url) as blocker:
        blocker.execute("LOCK TABLE totals")
        nakadi.publish(PAYMENTS, [payment(2, 5)])
        wait_for(process, database.has_a_waiting_statement)
        process.popen.terminate()
        wait_for(process, lambda: "Waiting for application shutdown" in process.err)
    process.popen.wait(60)
    assert "Application shutdown complete" in process.err
    assert (nakadi.lag(subscription), database.totals()) == (0, {1: Decimal("19.99"), 2: 5})


def test_fastapis_probe_fails_with_the_client(service, nakadi):
    process, url, _ = service
    assert requests.get(f"{url}/health/live").status_code == 200
    nakadi.publish(PAYMENTS, [payment(1, "no amount")])
    wait_for(process, lambda: requests.get(f"{url}/health/live").status_code == 503)
    assert requests.get(f"{url}/health/live").json() == {"state": "failed"}


@pytest.fixture
def log_of(command, shell, subscribe):
    command.write("app.py", file_of("how-to/logging", "app.py"))
    command.write("with_logging.py", file_of("how-to/logging", "with_logging.py"))
    command.write("with_structlog.py", file_of("how-to/logging", "with_structlog.py"))
    subscribe("orders", [{"id": 7}])

    def run(line):
        process = shell(line)
        wait_for(process, lambda: "order shipped" in process.err)
        return stop(process)

    return run


@pytest.mark.parametrize(
    "line", [block("logging", "bash"), "python with_structlog.py"], ids=["command", "structlog"]
)
def test_a_json_log_has_the_clients_lines_and_the_events_origin(log_of, line):
    lines = {entry["event"]: entry for entry in log_of(line).logs}
    shipped = lines["order shipped"]
    assert (shipped["order_id"], shipped["event_type"], shipped["partition"]) == (7, "orders", "0")
    assert shipped["subscription_id"] == lines["stream opened"]["subscription_id"]
    assert shipped["offset"].endswith("0")


def test_a_plain_log_has_the_clients_lines_and_the_events_origin(log_of):
    log = log_of("python with_logging.py").err
    assert block("logging", "text") in log
    assert "INFO nakadipy -/- stream opened" in log


def test_each_run_of_the_cron_job_exports_what_is_new(command, nakadi, tmp_path):
    command.write("app.py", file_of("how-to/cron", "app.py"))
    command.write(".env", block("cron", "ini"))
    Path(".venv").symlink_to(sys.prefix)
    job = block("cron", "text").split(maxsplit=5)[-1].replace("/srv/export", str(tmp_path))
    job = job.replace(" 50m ", " 50s ")
    for numbers in ([1, 2], [3]):
        nakadi.publish("order.created", [business_event({"number": n}) for n in numbers])
        # The second run waits for the first one's slot, for up to the commit timeout.
        finish(command.start("-c", job, program="sh", commit_timeout_secs=3))
        files = list(Path("exported").iterdir())
        assert sorted(json.loads(file.read_text())["number"] for file in files) == numbers
        for file in files:
            file.unlink()


@pytest.fixture
def replay(command, shell, nakadi):
    """Runs one of the page's blocks, beside a consumer that has committed orders 1 and 2."""
    command.write("app.py", file_of("how-to/several-event-types", "app.py"))
    command.write(".env", "NAKADION_OWNING_APPLICATION=shop\nNAKADION_EVENT_TYPES=order.created")
    connector = nakadi.connector()
    connector.event_types.create(
        EventTypeDefinition(name="order.created", owning_application="shop", category="business")
    )
    nakadi.publish("order.created", [{"number": n, "customer_id": 7} for n in (1, 2)])
    subscription = connector.subscriptions.create("shop", "order.created", read_from="begin").id
    nakadi.drain(lambda events, info: AfterBatchAction.CONTINUE, subscription_id=subscription)

    def run(number):
        lines = block("replay", "bash", number).splitlines()
        output = [finish(shell(line)).out for line in lines][-1]
        return re.findall(r"placed order (\d+)", output), nakadi.lag(subscription)

    return run


def test_a_reset_brings_events_back_and_a_restore_calls_that_off(replay):
    assert [replay(0), replay(1)] == [([], 2), ([], 0)]


def test_a_second_subscription_replays_without_moving_the_first(replay, nakadi, tmp_path):
    [first] = nakadi.connector().subscriptions.list()
    with (tmp_path / ".env").open("a") as settings:
        settings.write(f"\nNAKADION_SUBSCRIPTION_ID={first.id}")
    assert [replay(2), replay(3)] == [(["1", "2"], 0), ([], 0)]
    assert [each.consumer_group for each in nakadi.connector().subscriptions.list()] == ["default"]


def test_dead_letters_are_replayed(replay, nakadi):
    def fail_on_the_second(events, info):
        assert events[0]["number"] == 1
        return AfterBatchAction.CONTINUE

    nakadi.drain(fail_on_the_second, on_error="dead_letter", dead_letter_path="dead-letters.jsonl")
    assert replay(4) == (["2"], 0)


@pytest.fixture
def versions():
    return {
        "version_1.py": file_of("how-to/upgrade-topology", "version_1.py"),
        "version_2.py": file_of("how-to/upgrade-topology", "version_2.py"),
        "test_upgrade.py": file_of("how-to/upgrade-topology", "test_upgrade.py"),
    }


def test_the_test_of_the_upgrade_passes(command, versions):
    for name, source in versions.items():
        command.write(name, source)
    assert "1 passed" in command.run("-m", "pytest", "-q", program=sys.executable).out


def test_totals_survive_the_upgrade_on_kafka(command, shell, kafka, versions, monkeypatch):
    monkeypatch.setenv("NAKADION_KAFKA_BOOTSTRAP_SERVERS", kafka.address)
    topic = kafka.topic("payments")
    for name, source in versions.items():
        command.write(name, source.replace('"payments"', f'"{topic}"'))
    check, run = (
        block("upgrade-topology", "bash", number).replace("payment-totals", kafka.name)
        for number in (0, 1)
    )

    def total(version):
        show = f"nakadipy streams show {version}:topology totals ada --application-id {kafka.name}"
        process = shell(show)
        return json.loads(process.out)["value"] if process.code == 0 else None

    kafka.send(topic, [("ada", {"cents": 500})])
    old = shell(run.replace("version_2", "version_1"))
    wait_for(old, lambda: '"running"' in old.err)
    wait_until(lambda: total("version_1") == 500, timeout=60)
    report = json.loads(finish(shell(f"{check.strip()} --json")).out)
    verdicts = {finding["name"]: finding["verdict"] for finding in report["findings"]}
    assert (verdicts["totals"], report["deploy"]) == ("migrated", "stop first")
    stop(old)

    kafka.send(topic, [("ada", {"cents": 200, "fee": 6})])
    new = shell(run)
    wait_for(new, lambda: '"running"' in new.err)
    wait_until(lambda: total("version_2") == {"cents": 700, "fees": 6}, timeout=60)
    stop(new)
