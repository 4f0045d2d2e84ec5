"""Nakadi's administration API, which an `HttpConnector` offers as three attributes.

`event_types` has `connector.event_types`, and `subscriptions` has `connector.subscriptions` and
`connector.cursors`. They translate between Nakadi's JSON and the types in `nakadipy.resources`, and
send their requests through the connector's `Api`, which retries transient errors.

The rest is not public. `cursor_arithmetic` asks Nakadi to count between offsets and to move them.
`time_search` finds the offsets of a time with that, and with the `received_at` from `event_times`.
`authorization` gives what is created the access lists of the settings, and `key_fields` reads the
paths of an event type's partition keys.
"""
