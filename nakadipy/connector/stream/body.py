"""The body of an open stream, which must deliver whole lines to count as alive."""

import time
from collections.abc import Iterator

from nakadipy.connector.http.transport import Reply
from nakadipy.errors import StreamSilentError
from nakadipy.model import StreamId

_SLOWEST_BYTES_PER_SEC = 10_000


class HttpByteStream:
    """A `ByteStream` that raises `StreamSilentError` if no line is completed in time.

    Bytes alone prove nothing: a broken gateway can drip blank lines, or one line without an end,
    for ever. A long line on a slow network must still get through, so each byte of a line wins a
    little time back. Only the waiting counts, not the time that the caller spends between reads.
    """

    def __init__(
        self, stream_id: StreamId, reply: Reply, first_silence: float, later_silence: float
    ) -> None:
        self.stream_id = stream_id
        self._reply = reply
        self._first_silence = first_silence
        self._later_silence = later_silence

    def __iter__(self) -> Iterator[bytes]:
        pieces = self._reply.pieces()
        limit = secs_left = self._first_silence
        is_in_line, sent = False, "nothing"
        while True:
            self._reply.extend_deadline(secs_left)
            began = time.monotonic()
            try:
                piece = next(pieces, None)
            except StreamSilentError as error:
                message = f"Nakadi sent {sent} for {limit:g} s"
                raise StreamSilentError(message, flow_id=error.flow_id) from None
            if piece is None:
                return
            limit, has_text = self._later_silence, not piece.isspace()
            if (is_in_line or has_text) and b"\n" in piece:
                secs_left, sent = limit, "nothing"
                is_in_line = bool(piece[piece.rindex(b"\n") :].strip())
            else:
                won_back = len(piece) / _SLOWEST_BYTES_PER_SEC if has_text else 0
                secs_left = min(limit, secs_left - (time.monotonic() - began) + won_back)
                is_in_line, sent = is_in_line or has_text, "no whole line"
            yield piece

    def interrupt(self) -> None:
        self._reply.interrupt()

    def close(self) -> None:
        self._reply.close()
