"""Checks for what Nakadi does not tell a stream.

They look for a `deletion` of the subscription, the `expiry` of unread events, and `cuts` of streams
at the same place. `watching` has the places where they meet a client and its streams. They ask
Nakadi through `lookups`, on a `check_queue` that keeps their failures away from the streams.
"""
