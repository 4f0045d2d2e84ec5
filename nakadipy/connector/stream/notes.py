"""What the remarks in a line's `info.debug` mean."""

_CLOSING_NOTES = {
    "Stream timeout reached": "stream_timeout",
    "Stream limit in events reached": "stream_limit",
    "Commit timeout reached": "commit_timeout",
    "Resetting subscription cursors": "cursors_reset",
    "Consumption is blocked": "blocked",
}


def closing_reason(note: str | None) -> str | None:
    """Why the stream ends, if the note announces that it does."""
    if note is None:
        return None
    return next((reason for text, reason in _CLOSING_NOTES.items() if text in note), None)


def reports_expired_events(note: str | None) -> bool:
    return note is not None and "skipped events due to retention" in note
