"""Nakadi's subscription protocol: open a stream, pass its batches on, commit, and reconnect.

It knows no handler. Batches go to a `Dispatcher`, which is a worker from `handlers` or the bridge.
Start with `state`, whose first page explains a stream's life and the commit rules.

One of each belongs to a client:

- `subscriber` is the service that a client and a bridge extend, and `context` is what its threads
  share. `loop` starts and ends its parts in order.
- `committer` sends background commits, `inspection` warns of the commit timeout, `lag` polls the
  statistics, and `hindrances` tells the health what holds a stream up.
- `late_commits` carries work that outlasted the commit timeout from one stream to the next.
- The packages `steering`, `checks` and `catch_up` choose the streams, look for what Nakadi does not
  tell them, and end a run that has caught up.

`main_stream` keeps the stream open that takes the client's share of the partitions, and
`extra_streams` runs those that name one. Either opens a stream (`opening`) by its `plan`, and holds
it in a `slot`.

One of each belongs to a stream:

- `state` and `ledger` make every decision about it, and do no I/O.
- `session` guards those two with a lock, and carries their decisions out through `commits`.
- `reader` reads its lines, and hands each batch to the dispatcher as a `job`.
"""
