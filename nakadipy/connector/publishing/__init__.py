"""Publishes events to Nakadi.

`envelopes` turns an event into the JSON that Nakadi accepts, metadata included, and `follow_ups`
ties it to the event that caused it. `publisher` sends those events in batches through
`posting`, retries, and accounts for each one. `off_loop` does that for a coroutine.
"""
