"""Publishes events to Nakadi.

`envelopes` turns an event into the JSON that Nakadi accepts, metadata included. `publisher` sends
those events in batches through an `HttpConnector`, retries, and accounts for each one.
"""
