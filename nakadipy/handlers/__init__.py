"""From a batch to the user's code, and from its answer to a commit.

Users implement the class in `handler` or `event_handler`, and combine them with a `router`.
`sources` checks what they give, with the help of `annotations`, and `routes` starts it.

A worker takes batches from the session loop: `sequential` runs each at once, and `concurrent` puts
it into `queues` for its partition's thread. There, `hook_lock` keeps hooks and batches apart, and
`head_of_line` warns of a slow partition.

Either way a batch reaches the `runner`, which calls the handler through `calling` and carries its
answer out through `actions`. If the call fails, `failures` tells of which kind that is. The runner
makes more `attempts`, and then follows the `ErrorPolicy`, with `bisection` finding the events that
are to be set aside. The batches of event handlers go to `per_event` instead. Both ways heed the
`rate_limit`.

`offline` runs a handler against a real session with no Nakadi behind it, for the `replay` of dead
letters and for the test driver.
"""
