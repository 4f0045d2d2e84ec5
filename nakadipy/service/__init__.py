"""What the client, both bridges and stream applications share: how they run, stop and retry.

Each of the four is a `Service` (`lifecycle`): it runs once, on a thread of its own, and has
`start`, `stop`, `join` and `health`. Its threads share one `ServiceContext` (`context`), which
holds:

- the `StopToken` (`stop`). A stop ends the service's waits, after a grace for the last commit.
- the `CallTracker` (`calls`), which knows each running call of the user's code or of a server.
- what the service is doing, what it is retrying, and the error that ends it.

`health` computes the answer to the probes from that context, and the `watchdog` logs the calls
that take too long. Neither needs any help from a thread that is stuck.

`retries` has the one retry loop. `deadlines` bounds the HTTP requests that a block of code makes,
and lets a stop interrupt them. `waiting` and `abandonable` make calls that cannot be interrupted
on another thread, which a stop leaves behind. `event_loop` runs the user's coroutines, `logs`
hands out the logger, and `signals` turns SIGTERM into a stop. `stderr_guard` keeps a blocked log
from holding that stop up, and `open_files` raises the process's limit on open files.
"""
