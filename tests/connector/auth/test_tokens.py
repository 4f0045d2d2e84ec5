import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nakadipy import FileToken, FixedToken, InvalidTokenError, Token, TokenUnavailableError
from nakadipy.connector.auth.tokens import TokenCache
from tests.helpers.waiting import wait_until


def test_a_token_shows_only_when_revealed():
    token = FixedToken("hunter2").get_token()
    assert f"{token} {token!r}" == "Token(***) Token(***)"
    assert token.reveal() == "hunter2"


@pytest.mark.parametrize("bad", ["", "Bearer hunter2", "hunter2\r\nX-Evil: 1", "hunter2é"])
def test_what_cannot_be_a_header_is_refused_without_being_shown(bad):
    with pytest.raises(InvalidTokenError) as caught:
        Token(bad)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_anew_however_it_was_saved(tmp_path, encoding):
    provider = FileToken(tmp_path / "token")
    for secret in ("one", "two"):
        (tmp_path / "token").write_bytes(f"{secret}\r\n".encode(encoding))
        assert provider.get_token() == Token(secret)


@pytest.mark.parametrize(
    ("content", "kind"),
    [(None, TokenUnavailableError), ("", InvalidTokenError), ("x" * 70_000, InvalidTokenError)],
    ids=["missing", "empty", "huge"],
)
def test_a_bad_token_file_is_named(tmp_path, content, kind):
    if content is not None:
        (tmp_path / "my-token").write_text(content)
    with pytest.raises(kind, match="my-token"):
        FileToken(tmp_path / "my-token").get_token()


class Issuer:
    """Holds each fetch until it is given an answer, and owns the cache's clock."""

    def __init__(self, max_wait_secs=20):
        self.now = 0.0
        self.fetches = 0
        self._answers = queue.SimpleQueue()
        self.cache = TokenCache(self._fetch, max_wait_secs, lambda: self.now)

    def _fetch(self):
        self.fetches += 1
        answer, life = self._answers.get(timeout=20)
        if isinstance(answer, Exception):
            raise answer
        return Token(answer), life

    def answer(self, answer, life=300):
        self._answers.put((answer, life))
        wait_until(lambda: "nakadipy-token" not in [t.name for t in threading.enumerate()])

    def token_at(self, now):
        self.now = now
        return self.cache.get_token().reveal()


@pytest.fixture
def issuer():
    """Its cache holds the token "old", from 0 to 300."""
    issuer = Issuer()
    issuer.answer("old")
    assert issuer.token_at(0) == "old"
    return issuer


def test_many_threads_cause_one_fetch():
    issuer = Issuer()
    with ThreadPoolExecutor(16) as pool:
        calls = [pool.submit(issuer.token_at, 0) for _ in range(16)]
        wait_until(lambda: issuer.fetches and all(call.running() for call in calls))
        issuer.answer("one")
    assert ([call.result() for call in calls], issuer.fetches) == (["one"] * 16, 1)


def test_nobody_waits_for_a_refresh_ahead_of_expiry(issuer):
    assert (issuer.token_at(199), issuer.fetches) == ("old", 1)
    assert [issuer.token_at(now) for now in (200, 250, 289)] == ["old"] * 3
    issuer.answer("new")
    assert (issuer.token_at(289), issuer.fetches) == ("new", 2)


def test_a_failed_refresh_leaves_the_token_in_use_until_it_expires(issuer, logs):
    issuer.token_at(200)
    issuer.answer(TokenUnavailableError("down", retry_after=100))
    assert (issuer.token_at(289), issuer.fetches) == ("old", 2)
    assert [line["error"] for line in logs.problems] == ["down"]
    with pytest.raises(TokenUnavailableError, match="down"):
        issuer.token_at(295)
    issuer.answer("new")
    assert issuer.token_at(300) == "new"


def test_failures_are_retried_ever_more_slowly_and_keep_their_text_to_themselves():
    issuer = Issuer()
    for _ in range(20):
        issuer.answer(ValueError("hunter2"))
    for tenth in range(600):
        with pytest.raises(TokenUnavailableError, match=r"raised ValueError$"):
            issuer.token_at(tenth / 10)
    assert 5 <= issuer.fetches <= 8


def test_a_token_of_unknown_life_is_renewed_but_never_given_up():
    issuer = Issuer()
    issuer.answer("old", life=None)
    assert [issuer.token_at(now) for now in (0, 299, 9999)] == ["old"] * 3
    issuer.answer("new")
    assert (issuer.token_at(9999), issuer.fetches) == ("new", 2)


def test_a_late_refusal_does_not_discard_the_next_token(issuer):
    issuer.cache.token_refused(Token("old"))
    issuer.answer("new")
    assert issuer.token_at(10) == "new"
    issuer.cache.token_refused(Token("old"))
    assert (issuer.token_at(20), issuer.fetches) == ("new", 2)


def test_a_refused_token_is_tried_again_if_there_is_no_other(issuer):
    issuer.cache.token_refused(Token("old"))
    issuer.answer(TokenUnavailableError("down"))
    assert (issuer.token_at(1), issuer.token_at(1), issuer.fetches) == ("old", "old", 2)


def test_the_wait_for_a_first_token_is_bounded():
    issuer = Issuer(max_wait_secs=0.01)
    with pytest.raises(TokenUnavailableError, match="no token came within"):
        issuer.token_at(0)
    issuer.answer("late")
    assert issuer.token_at(0) == "late"
