import json
import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nakadipy import Cursor, DeadLetter, DeadLetterError, DeadLetterFile, SettingsError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import line, problem, reply, stream
from tests.helpers.waiting import failure_of

LETTER = DeadLetter(
    raw=b'{"n":1.50}',
    cursor=Cursor("orders", "3", "001-0001-000000000000000042", "token"),
    index=2,
    error="the handler failed",
    error_kind="ValueError",
    subscription_id="5a1b2c3d-0000-4000-8000-000000000001",
    failed_at=datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
)
FORMAT_1 = (
    b'{"format":1,"failed_at":"2026-01-02T03:04:05Z",'
    b'"subscription_id":"5a1b2c3d-0000-4000-8000-000000000001","cursor":{"event_type":"orders",'
    b'"partition":"3","offset":"001-0001-000000000000000042","cursor_token":"token"},"index":2,'
    b'"error_kind":"ValueError","error":"the handler failed","raw":"{\\"n\\":1.50}"}'
)
FAILING = {"on_error": "dead_letter", "handler_max_attempts": 1}


def test_format_1_is_read_and_written():
    assert (DeadLetter.from_json(FORMAT_1), LETTER.to_json()) == (LETTER, FORMAT_1)


def test_a_traceback_only_adds_fields_that_earlier_readers_ignore():
    letter = replace(LETTER, traceback="Traceback\nValueError")
    added = {"format_minor": 1, "traceback": letter.traceback}
    assert json.loads(letter.to_json()) == json.loads(FORMAT_1) | added
    assert DeadLetter.from_json(letter.to_json()) == letter
    later = json.loads(FORMAT_1) | {"format_minor": 9, "unheard_of": 1}
    assert DeadLetter.from_json(json.dumps(later)) == LETTER


def test_a_letter_keeps_both_ends_of_a_long_traceback_and_no_password(server, start):
    def handle(events, info):
        password = "hunter" + "2"
        raise ValueError(f"db://app:{password}@db " + ("x" * 5000 + "\n") * 100 + "\x1bthe end")

    letters = []
    server.streams.answer(stream(line(0)))
    start(handle, dead_letter_sink=letters.extend, **FAILING)
    server.wait_for_commit(0)
    text = letters[0].traceback
    assert ", in handle\n" in text
    assert "ValueError: db://***@db xxx" in text
    assert text.endswith("\\x1bthe end")
    assert len(text) < 16_100


@given(st.binary() | st.text().map(str.encode))
def test_any_bytes_survive_on_one_line(raw):
    letter = replace(LETTER, raw=raw, cursor=None, index=None)
    assert DeadLetter.from_json(letter.to_json()) == letter
    assert len(letter.to_json().splitlines()) == 1


def test_a_later_format_is_refused_with_the_remedy():
    with pytest.raises(DeadLetterError, match=r"format 2.*upgrade"):
        DeadLetter.from_json(b'{"format":2}')


def test_a_file_is_private_synced_and_recovers_from_a_torn_line_or_a_move(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    file = DeadLetterFile("dead.jsonl")
    file.write([LETTER])
    assert (synced[0].st_size, synced[0].st_mode & 0o777) == (len(FORMAT_1) + 1, 0o600)
    assert synced[1].st_ino == Path.cwd().stat().st_ino
    file.path.rename("earlier.jsonl")
    file.path.write_bytes(FORMAT_1[:40])
    file.write([LETTER, LETTER])
    assert file.path.read_bytes().splitlines() == [FORMAT_1[:40], FORMAT_1, FORMAT_1]


def test_a_file_that_cannot_be_written_is_reported_at_the_start(server, start):
    client = start(Recorder(), dead_letter_path="missing/dead.jsonl", **FAILING)
    assert "missing/dead.jsonl: No such file" in str(failure_of(client, SettingsError))
    assert server.streams.requests == []


def test_an_event_type_that_is_missing_is_reported_at_the_start(orders, start):
    client = start(Recorder(), dead_letter_event_type="dead", **FAILING, **orders().where)
    assert 'EventType "dead" does not exist' in str(failure_of(client, SettingsError))


def test_a_sink_without_the_policy_is_not_ignored_in_silence(start, logs):
    with pytest.raises(SettingsError, match="only with NAKADION_ON_ERROR=dead_letter"):
        start(Recorder(), dead_letter_sink=print)
    start(Recorder(), dead_letter_path="dead.jsonl", on_error="skip")
    assert logs.saying("no dead letters are written")


def test_a_failed_write_to_nakadi_is_repeated_with_the_same_eid(server, start):
    timed_out = [{"publishing_status": "failed", "step": "publishing", "detail": "timed out"}]
    commits_before = []
    accept = lambda exchange: commits_before.extend(server.committed) or reply(200)(exchange)  # noqa: E731
    server.streams.answer(stream(line(1)))
    server.others.answer(problem(503), problem(503), reply(207, timed_out), accept)
    start(Recorder(ValueError()), dead_letter_event_type="dead", max_backoff_secs=0.01, **FAILING)
    server.wait_for_commit(1)
    check, *writes = server.others.requests
    assert (check.target, check.body, commits_before) == ("/event-types/dead/events", [], [])
    assert [write.body for write in writes] == [writes[0].body] * 3
    assert DeadLetter.from_json(json.dumps(writes[0].body[0])).raw == b'{"n":1}'


def test_a_letter_that_nakadi_rejects_ends_the_client(server, start):
    invalid = [{"publishing_status": "failed", "step": "validating", "detail": "#: no id"}]
    server.streams.answer(stream(line(1)))
    server.others.answer(reply(200), reply(422, invalid))
    client = start(Recorder(ValueError()), dead_letter_event_type="dead", **FAILING)
    assert "schema must admit them: #: no id" in str(failure_of(client, DeadLetterError))
    assert server.committed == []


def test_letters_never_go_back_into_their_own_event_type(orders, start):
    source = orders([1])
    client = start(
        Recorder(ValueError()), dead_letter_event_type="orders", **FAILING, **source.where
    )
    assert "same event type" in str(failure_of(client, DeadLetterError))
    assert source.lag == 1
