"""The embedded Nakadi's subscriptions, and the streams that it serves.

`definitions` checks what a subscription is created from, and `registry` holds them all.
`subscription` keeps the cursors of one in `slots`, and shares the partitions among its streams as
`assignment` says. `streams` decides when one stream sends a line and when it ends, within the
limits in `stream_options` and the rules of `dead_letter_mode`. `low_level` does the same for a
stream without a subscription, and both format what they send with `lines`. These modules are told
the time and do no I/O, so a simulation can drive them.

`open_stream` joins a stream to the real clock, and to the thread that writes its response.
"""
