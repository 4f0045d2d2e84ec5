"""The embedded Nakadi's subscriptions, and the streams that it serves from them.

`definitions` checks what a subscription is created from. `subscription` keeps its cursors and its
streams, and shares the partitions among those streams as `assignment` says. `streams` decides when
one stream sends a line and when it ends, within the limits in `stream_options`. These modules are
told the time and do no I/O, so a simulation can drive them.

`open_stream` joins a stream to the real clock, and to the thread that writes its response.
"""
