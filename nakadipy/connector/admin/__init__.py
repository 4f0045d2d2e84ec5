"""Nakadi's administration API, which an `HttpConnector` offers as three attributes.

`event_types` has `connector.event_types`, and `subscriptions` has `connector.subscriptions` and
`connector.cursors`. They translate between Nakadi's JSON and the types in `nakadipy.resources`, and
send their requests through the connector's `Api`, which retries passing faults.
`cursor_arithmetic` asks Nakadi to count between offsets and to move them, and is not public.
"""
