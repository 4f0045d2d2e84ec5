"""What librdkafka and its binding do that their callers would not expect."""

import gc
import os
import socket
import struct
import threading
import time
import weakref
from contextlib import closing, suppress

import pytest

from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.protocol import StoredCursor
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, TransactionLostError
from nakadipy.kafka.messages import Message
from nakadipy.kafka.readers import Committed, GroupReader, LogReader
from nakadipy.kafka.writer import Writer
from nakadipy.settings import KafkaSettings
from tests.helpers.waiting import wait_until


@pytest.fixture
def clients(kafka):
    return Clients(KafkaSettings(kafka_bootstrap_servers=kafka.address))


def ignore(*_):
    pass


def fenced_writer(kafka, clients):
    writer = Writer(clients, "old", kafka.name, ignore)
    writer.start()
    with closing(Writer(clients, "new", kafka.name, ignore)) as successor:
        successor.start()
    return writer


def test_a_writer_that_learns_between_commits_that_it_is_fenced_has_lost_its_transaction(
    kafka, clients
):
    topic = kafka.topic("out")
    with closing(fenced_writer(kafka, clients)) as writer:
        writer.send(topic, 0, b"k", b"v", 1, ())
        with pytest.raises(TransactionLostError, match="fenced"):
            wait_until(writer.serve_reports)


def test_a_writer_that_is_fenced_while_its_queue_is_full_has_lost_its_transaction(kafka):
    topic, tiny = kafka.topic("out"), {"queue.buffering.max.messages": 1}
    clients = Clients(KafkaSettings(kafka_bootstrap_servers=kafka.address, kafka_producer=tiny))
    with closing(fenced_writer(kafka, clients)) as writer, pytest.raises(TransactionLostError):
        writer.send_rows(topic, [(0, b"k", b"v", 1, [])] * 100)


def test_a_writer_that_is_fenced_between_two_records_says_so(kafka, clients):
    topic = kafka.topic("out")
    with (
        closing(fenced_writer(kafka, clients)) as writer,
        pytest.raises(TransactionLostError, match="fenced"),
    ):
        wait_until(lambda: writer.send(topic, 0, b"k", b"v", 1, ()))


def test_a_refusal_is_final_even_if_only_the_records_purged_after_it_are_reported(kafka):
    topic = kafka.topic("out", config={"max.message.bytes": "1000"})
    singly = {"batch.num.messages": 1}
    clients = Clients(KafkaSettings(kafka_bootstrap_servers=kafka.address, kafka_producer=singly))
    with closing(Writer(clients, "client", kafka.name, ignore)) as writer:
        writer.start()
        writer.send(topic, 0, b"k", os.urandom(2000), 1, ())

        def finish():
            writer.send_all((topic, 0), {bytes([n]): b"v" for n in range(200)}, 1)
            writer.commit()

        with pytest.raises(KafkaError, match=f"{topic}.*too large") as raised:
            finish()
    assert raised.type is KafkaError


def test_a_reader_whose_static_id_is_taken_fails_instead_of_reading_nothing(kafka):
    topic, static = kafka.topic("in"), {"group.instance.id": "twin"}
    clients = Clients(KafkaSettings(kafka_bootstrap_servers=kafka.address, kafka_consumer=static))
    assigned = []
    with (
        closing(GroupReader(clients, "first", kafka.name)) as first,
        closing(GroupReader(clients, "second", kafka.name)) as second,
    ):
        first.join([topic], assigned.append, ignore, ignore)
        wait_until(lambda: first.read(1, 0.05) or assigned)
        second.join([topic], ignore, ignore, ignore)
        with pytest.raises(KafkaError, match="fenced") as raised:
            wait_until(lambda: second.read(1, 0) or first.read(1, 0.05), timeout=10)
    assert raised.type is KafkaError


def test_a_reader_that_is_closed_tells_of_no_assignment_that_was_on_its_way(kafka, clients):
    topic, heard = kafka.topic("in"), []
    reader = GroupReader(clients, "client", kafka.name)
    reader.join([topic], heard.append, lambda: heard.append("revoked"), ignore)
    with closing(Admin(clients, "admin")) as admin:
        wait_until(lambda: any(member.partitions for member in admin.members(kafka.name)))
    reader.close()
    assert heard == []


def test_a_reader_that_was_away_for_too_long_cannot_commit(kafka):
    """As when the reverse bridge waits for Nakadi."""
    topic, brief = kafka.topic("in"), {"session.timeout.ms": 2000, "max.poll.interval.ms": 2000}
    clients = Clients(KafkaSettings(kafka_bootstrap_servers=kafka.address, kafka_consumer=brief))
    with (
        closing(GroupReader(clients, "client", kafka.name)) as reader,
        closing(Admin(clients, "admin")) as admin,
    ):
        reader.join([topic], reader.resume, ignore, ignore)
        wait_until(lambda: reader.read(1, 0.05))
        wait_until(lambda: not admin.members(kafka.name), every=0.1)
        with pytest.raises(TransactionLostError):
            reader.commit({(topic, 0): Committed(1, None)}, ignore)


def test_a_header_whose_name_is_not_utf8_is_left_out(kafka, clients):
    topic = kafka.topic("in")
    kafka.send(topic, [("plain", 2)], headers=[("fine", b"3")])
    send_with_latin_header(kafka, topic)
    found = []
    with closing(LogReader(clients, "client")) as reader:
        reader.assign_from_start((topic, 0))
        wait_until(lambda: found.extend(reader.read(10, 0.05)) or len(found) >= 3)
    assert [(it.key, it.headers) for it in found if isinstance(it, Message)] == [
        (b"plain", (("fine", b"3"),)),
        (b"odd", (("before", b"1"), ("after", None))),
    ]


def send_with_latin_header(kafka, topic):
    """In a Produce request of version 3, because confluent_kafka writes only UTF-8 names."""

    def short(data):  # lengths below 64 take one byte, which holds them doubled
        return b"\x01" if data is None else bytes([2 * len(data)]) + data

    headers = [(b"before", b"1"), (b"caf\xe9", b"2"), (b"\xff", None), (b"after", None)]
    listed = b"".join(short(name) + short(value) for name, value in headers)
    record = short(bytes(3) + short(b"odd") + short(b"1") + bytes([2 * len(headers)]) + listed)
    now_ms = time.time_ns() // 1_000_000
    checked = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    request = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, -1, 10_000, 1, len(topic))
    request += topic.encode() + struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = kafka.address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), 10) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        connection.recv(1000)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def test_an_admin_that_has_met_an_error_is_freed_when_it_is_closed(kafka, clients):
    """The collector could otherwise free it on one of its own threads, which aborts the process."""
    admin = Admin(clients, "admin")
    client = weakref.ref(admin._client)
    gc.disable()
    try:
        assert admin.topics([f"{kafka.name}-absent"]) == {}
        with suppress(KafkaError):
            admin.configs([f"{kafka.name}-absent"])
        admin.close()
        assert client() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("purges", [False, True])
def test_an_admin_finds_a_partitions_leader_at_any_stage_of_connecting(kafka, clients, purges):
    tp = kafka.topic("in"), 0
    kafka.send(tp[0], [("a", 1), ("b", 2)])
    for step in range(20):
        with closing(Admin(clients, "admin")) as admin:
            time.sleep(step / 5000)  # connecting takes a few milliseconds
            if purges:
                admin.delete_before({tp: 1})
            assert admin.starts([tp]) == {tp: int(purges)}


def test_without_transactions_a_deletion_waits_for_the_output_before_it(kafka, clients):
    out, changelog, answered = kafka.topic("out"), (kafka.topic("changelog"), 0), []
    with closing(
        Writer(clients, "client", None, ignore, lambda it, _: answered.append(it))
    ) as writer:
        for value in (b"first", b"second"):
            writer.send(out, 0, b"k", value, 1, ())
            writer.send_all(changelog, {b"k": None}, 1)
        assert [it.value for it in answered] == [b"first", b"second"]


def test_a_cursor_log_is_not_closed_beneath_a_thread_that_reads_it(kafka, clients, monkeypatch):
    log, key = CursorLog(clients, kafka.name), ("orders", "0")
    with closing(Admin(clients, "admin")) as admin:
        log.prepare(admin)
    with closing(Writer(clients, "client", None, ignore)) as writer:
        log.write(writer, key, StoredCursor())
        writer.commit()
    steps, closer = [], threading.Thread(target=log.close)
    read, close = LogReader.read, LogReader.close

    def read_while_closing(reader, *arguments):
        if closer.ident is None:
            closer.start()
            closer.join(0.2)
        steps.append("read")
        return read(reader, *arguments)

    monkeypatch.setattr(LogReader, "read", read_while_closing)
    monkeypatch.setattr(LogReader, "close", lambda reader: (steps.append("close"), close(reader)))
    log.read(key)
    closer.join()
    assert steps[-1] == "close"
