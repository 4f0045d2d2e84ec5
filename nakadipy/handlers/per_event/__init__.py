"""Runs the handlers that take one event at a time.

Nakadi delivers and commits batches, but these handlers succeed and fail event by event. So a batch
is taken in as a `Delivery`, with an `Outcome` for each event, and is cut into runs: neighbouring
events with the same key. A batch without keys is one run. Each key of each partition has a lane, in
which its runs wait their turn. From that follow the promises:

1. A lane has at most one run under way, so a key's events are handled one at a time and in order.
   Lanes outlast streams, so that also holds if a new stream brings an event that is still running.
2. A run whose event has failed stays at the head of its lane until its retry is due. No thread
   waits for it, and other lanes go on.
3. A batch is acknowledged when all of its events are handled or set aside. The ledger commits it
   only once all earlier batches of its partition are acknowledged too.
4. When a stream ends, the outcomes of its uncommitted events are kept. If the same events come
   again, they get those outcomes, so that no finished work is repeated and no wait is cut short.

`work` has those units. `intake` makes them, with the help of `memory` for the last rule.
`scheduler` keeps the runs in `lanes` and acts on what becomes of them, which `retries` decides
after a failure and `streams` at a stream's end. `calls` makes one run's calls. The sequential
worker does all that on its own thread, through `inline`. The concurrent worker has a `pool`, with a
thread for the scheduler, and threads or `tasks` for the calls.
"""
