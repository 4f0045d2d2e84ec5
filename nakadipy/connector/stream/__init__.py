"""From the bytes of a subscription's stream to batches.

`body` yields the bytes as they arrive, and notices when no line does. `framing` takes the chunking
and gzip off and cuts lines, `batches` makes a batch of each line, and `decoding` makes its events
into the application's type. `notes` reads Nakadi's remarks on a line, such as that the stream ends,
and `last_lines` limits how long such a stream is read on.
"""
