"""The library writes to the log that the program has set up."""

import json
import logging
import sys
from pathlib import Path

import pytest
import structlog

from nakadipy import AfterBatchAction, HandlerError, NakadiClient, Publisher, Reject, Router
from nakadipy.testing import NakadiFixture
from tests.helpers.waiting import wait_until

PROGRAM = """
    import logging, logging.config, sys
    import structlog
    from nakadipy import HandlerError, NakadiClient
    from nakadipy.testing import NakadiFixture

    with NakadiFixture() as nakadi:
        nakadi.publish("orders", [{}])
        settings = nakadi.settings(subscription_id=nakadi.subscribe("orders"))
        client = NakadiClient(lambda events, info: 1 / 0, settings=settings)
        exec(sys.argv[1])
        try:
            client.run()
        except HandlerError:
            pass
"""
TO_FILE = {"class": "logging.FileHandler", "filename": "service.log"}
DICT_CONFIG = {"version": 1, "handlers": {"a": TO_FILE}, "root": {"handlers": ["a"], "level": 20}}


@pytest.mark.parametrize(
    ("setup", "place", "has_info"),
    [
        ("", "stderr", True),
        ("logging.getLogger('nakadipy').setLevel('ERROR')", "stderr", False),
        ("logging.basicConfig(filename='service.log', level='INFO')", "file", True),
        ("logging.basicConfig(filename='service.log')", "file", False),
        (f"logging.config.dictConfig({DICT_CONFIG})", "file", True),
        ("logging.basicConfig(filename='service.log'); structlog.configure()", "stdout", True),
    ],
)
def test_the_log_goes_to_one_place(command, setup, place, has_info):
    command.write("program.py", PROGRAM)
    Path("service.log").touch()
    process = command.run("program.py", setup, program=sys.executable)
    places = {"stdout": process.out, "stderr": process.err, "file": Path("service.log").read_text()}
    assert [name for name, text in places.items() if text] == [place]
    text = places[place]
    assert ("client failed" in text, "\nZeroDivisionError: division by zero" in text) == (
        True,
        True,
    )
    assert ("stream opened" in text) == has_info


@pytest.fixture
def without_structlog(logs):
    configuration = structlog.get_config()
    structlog.reset_defaults()
    yield
    structlog.configure(**configuration)


@pytest.mark.usefixtures("without_structlog")
def test_a_record_has_the_lines_fields_and_the_batchs(caplog):
    def handle(events, info):
        nakadi.faults.fail_publishes(503)
        Publisher("shipments").publish(events)
        return AfterBatchAction.CONTINUE

    with NakadiFixture() as nakadi:
        nakadi.publish("orders", [{"n": 1}])
        nakadi.drain(handle)
    (record,) = (each for each in caplog.records if "publishing failed" in each.message)
    assert (record.name, record.levelno) == ("nakadipy", logging.WARNING)
    assert (record.event_type, record.partition, record.offset[-1]) == ("shipments", "0", "0")
    assert f"subscription_id='{record.subscription_id}'" in record.message


@pytest.mark.usefixtures("without_structlog")
def test_an_events_text_cannot_forge_a_line(caplog):
    def handle(events, info):
        raise ValueError(events[0]["text"])

    with NakadiFixture() as nakadi, pytest.raises(HandlerError):
        nakadi.publish("orders", [{"text": "100%s \x1b[2J"}]) or nakadi.drain(handle)
    assert r"100%s \x1b[2J" in caplog.text
    assert "\x1b[2J" not in "".join(caplog.messages)


def test_under_the_command_a_standard_record_keeps_its_name_and_extra(command):
    command.write(
        "app.py",
        """
        import logging
        from nakadipy import AfterBatchAction

        def handle(events, info):
            logging.getLogger("shop").info("got %d", 1, extra={"order": 7, "event": events[0]})
            return AfterBatchAction.CONTINUE
        """,
    )
    command.write("orders.jsonl", json.dumps({"n": 1}))
    line = command.run("run", "app:handle", "--local", "orders.jsonl").wait_for_log("got 1")
    wanted = {"logger": "shop", "order": 7, "extra_event": {"n": 1}, "event_type": "orders"}
    assert {name: line[name] for name in wanted} == wanted


@pytest.mark.parametrize("raised", [RuntimeError, Reject])
def test_no_password_of_a_url_reaches_the_log_the_health_or_a_letter(logs, raised):
    url = "postgres://shop:" + "hunter2@db/orders"
    letters = []

    def handle(event, info):
        raise raised(f"cannot reach {url}")

    def write(more):
        letters.extend(more)
        if len(letters) == 1:
            raise OSError(f"cannot reach {url}")

    with NakadiFixture() as nakadi:
        nakadi.publish("orders", [{}])
        settings = nakadi.settings(
            subscription_id=nakadi.subscribe("orders"), on_error="dead_letter"
        )
        with NakadiClient(Router(handle), settings=settings, dead_letter_sink=write) as client:
            detail = wait_until(
                lambda: "reach" in (client.health().detail or "") and client.health().detail
            )
            wait_until(lambda: "dead-lettered" in repr(logs.lines))
    for text in (detail, repr(logs.lines), letters[0].error, letters[0].traceback):
        assert ("postgres://***@db/orders" in text, "hunter2" in text) == (True, False)
