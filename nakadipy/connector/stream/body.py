"""The body of an open stream, which must deliver whole lines to count as alive."""

import time
from collections.abc import Callable, Iterator

from nakadipy.connector.http.transport import Reply
from nakadipy.connector.stream.decoding import CheckClass
from nakadipy.errors import StreamSilentError
from nakadipy.model import StreamId

_SLOWEST_BYTES_PER_SEC = 10_000


class HttpByteStream:
    """A `ByteStream` that raises `StreamSilentError` if no line is completed in time.

    Bytes alone prove nothing: a broken gateway can drip blank lines, or one line without an end,
    for ever. A long line on a slow network must still get through, so each byte of a line wins a
    little time back, up to `longest_line` seconds in all. Only the waiting counts, not the
    time that the caller spends between reads. The bytes go through `rewrite` on their way.
    """

    def __init__(
        self,
        stream_id: StreamId,
        reply: Reply,
        first_silence: float,
        later_silence: float,
        *,
        longest_line: float,
        rewrite: Callable[[Iterator[bytes]], Iterator[bytes]],
        check_class: CheckClass,
    ) -> None:
        self.stream_id = stream_id
        self.check_class = check_class
        self._reply = reply
        self.connection = reply.hold_connection()
        self._first_silence = first_silence
        self._later_silence = later_silence
        self._longest_line = longest_line
        self._rewrite = rewrite

    def __iter__(self) -> Iterator[bytes]:
        return self._rewrite(self._pieces())

    def _pieces(self) -> Iterator[bytes]:
        pieces = self._reply.pieces()
        limit = secs_left = self._first_silence
        is_in_line, sent, to_win_back = False, "nothing", self._longest_line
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
                secs_left, sent, to_win_back = limit, "nothing", self._longest_line
                is_in_line = bool(piece[piece.rindex(b"\n") :].strip())
            else:
                secs_left = min(limit, secs_left - (time.monotonic() - began))
                if has_text:
                    won = min(len(piece) / _SLOWEST_BYTES_PER_SEC, limit - secs_left, to_win_back)
                    secs_left, to_win_back = secs_left + won, to_win_back - won
                is_in_line, sent = is_in_line or has_text, "no whole line"
            yield piece

    def interrupt(self) -> None:
        self._reply.interrupt()

    def close(self) -> None:
        self._reply.close()
