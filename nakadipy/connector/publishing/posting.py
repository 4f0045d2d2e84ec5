"""One request that publishes or deletes events, and what Nakadi's answer says of each."""

import msgspec

from nakadipy.connector.http.api import Api, path
from nakadipy.errors import InvalidResponseError, NoEventTypeError, RequestError
from nakadipy.model import PublishResult

_LONGEST_WRITE_SECS = 35


class _Problem(msgspec.Struct):
    title: str
    status: int
    detail: str = ""


def post_events(
    api: Api,
    event_type: str,
    body: list[msgspec.Raw] | bytes,
    count: int,
    compress: bool,
    *,
    deletes: bool = False,
) -> list[PublishResult]:
    """Try once to send `count` events, as JSON objects or as the bytes of an Avro batch."""
    timeout = api.settings.request_timeout_secs
    if count:  # an empty request has no write to wait for
        timeout += _LONGEST_WRITE_SECS
    reply = api.transport.send(
        "POST",
        path("event-types", event_type, "deleted-events" if deletes else "events"),
        action=f"{'delete from' if deletes else 'publish to'} {event_type}",
        timeout=timeout,
        body=body,
        headers={"Content-Type": "application/avro-binary"} if isinstance(body, bytes) else None,
        kinds={404: NoEventTypeError},
        expected={413, 422},
        compress=compress,
    )
    if reply.status == 413:  # a gateway's limit counts too, because smaller requests may pass
        raise reply.error(RequestError, reply.safe(reply.read(0).decode(errors="replace")))
    if reply.status not in (207, 422):
        # A gateway's sign-in or maintenance page can come with a 200 too.
        if reply.read(0).strip() or reply.status != 200:
            raise reply.error(InvalidResponseError, "the reply is not Nakadi's empty 200")
        return [PublishResult("submitted")] * count
    results: list[PublishResult] | _Problem = reply.decode(list[PublishResult] | _Problem)
    if isinstance(results, _Problem):
        raise reply.error(RequestError, reply.safe(results.detail))
    if len(results) != count:
        raise reply.error(InvalidResponseError, "the reply does not list every event")
    return [PublishResult(item.status, item.step, reply.safe(item.detail)) for item in results]
