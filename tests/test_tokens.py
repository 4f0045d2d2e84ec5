import pytest

from nakadipy import FileToken, FixedToken, InvalidTokenError, Token, TokenUnavailableError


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
