import pytest

from nakadipy import SettingsError


def status_with(api, authorization):
    return api.call("GET", "/event-types", headers={"Authorization": authorization}).status_code


def test_only_the_accepted_tokens_get_in_until_checking_is_turned_off(api, nakadi):
    headers = ["Bearer one", "bearer two", "Bearer three", "Basic one", "one", None]
    nakadi.accept_tokens("one", "two")
    assert [status_with(api, header) for header in headers] == [200, 200, 401, 401, 401, 401]
    nakadi.accept_tokens()
    assert {status_with(api, header) for header in headers} == {200}


def test_a_missing_token_is_refused_as_by_nakadi_except_for_health(api, nakadi):
    nakadi.accept_tokens("one")
    refusal = api.call("GET", "/event-types")
    assert refusal.headers["Content-Type"] == "application/json"
    assert refusal.json() == {
        "type": "https://httpstatus.es/401",
        "title": "Unauthorized",
        "status": 401,
        "detail": "Full authentication is required to access this resource",
    }
    assert api.call("GET", "/health").status_code == 200


def test_a_stream_outlives_its_token_but_a_commit_needs_a_valid_one(api, nakadi, logs):
    nakadi.accept_tokens("secret-1")
    api.session.headers["Authorization"] = "Bearer secret-1"
    stream = api.open(api.prepare(0))
    nakadi.accept_tokens("secret-2")
    nakadi.publish("e", [{}])
    cursor = stream.batch()["cursor"]
    refusal = stream.commit_cursors(cursor)
    api.session.headers["Authorization"] = "Bearer secret-2"
    assert (refusal.status_code, stream.commit_cursors(cursor).status_code) == (401, 204)
    assert "secret" not in refusal.text + repr(logs.lines)


@pytest.mark.parametrize("token", ["", "Bearer secret", b"secret", ["secret"]])
def test_what_cannot_be_a_token_is_refused_without_being_shown(nakadi, token):
    with pytest.raises(SettingsError, match="each token must be") as caught:
        nakadi.accept_tokens(token)
    assert "secret" not in str(caught.value)
