"""An embedded Nakadi, for development and tests. It keeps everything in memory.

`LocalNakadi` is the broker as a test sees it, and `Faults` makes it misbehave. Behind them, the
server in `http` turns each request into a call on `broker.Broker`, which holds all state under one
lock. That state is the `event_types` with their events, which `schemas` validates, and the
`subscriptions` with their streams. Any of these refuses a request by raising a `ProblemError` from
`problems`. `access` checks tokens, and `interference` holds the faults that are waiting for a
request. `files` feeds a file of events through the broker, for `nakadipy run --local`, and
`sandbox` has the broker stand in for the real Nakadi.

Status codes and messages follow the real Nakadi's. The package shares no logic with nakadipy's
client, so that a mistake in one cannot hide the same mistake in the other.
"""

from nakadipy.local.faults import Faults
from nakadipy.local.nakadi import LocalNakadi

__all__ = ["Faults", "LocalNakadi"]
