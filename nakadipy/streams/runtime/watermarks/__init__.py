"""Keeps clocks from running ahead of records that are still on their way.

The problem
-----------
A step's clock is the latest timestamp that has reached it, and a record that is too far behind the
clock is late. That works while the records of a topic's partition have one origin. But a partition
of a repartition topic mixes what all tasks before it have written, and a partition of a
`NakadiSource`'s topic mixes all of Nakadi's partitions. On a backlog those *origins* are worked off
one after another, so the first would carry the clock to the backlog's end and make the others late.

The rule
--------
Each origin has a *watermark*: a time such that its records yet to come are no further behind it
than the origin is out of order. A clock goes no further than the lowest watermark of the origins
whose records can reach its step. An origin's watermark is the highest of three times:

- The latest timestamp among its records that the task has read. Those of a `NakadiSource` name
  their origin in a header.
- The *promise* that an upstream task has committed: its own watermark, lowered to the oldest result
  that its steps still hold back.
- The latest timestamp that the step had seen, from any origin, at a moment since which the origin
  has *caught up*: all that had been published by then has come through it. What it sends next is
  live traffic, as it would have been without a backlog. So a quiet origin holds nothing back.

How that is known
-----------------
Nothing is written into any topic. An observer in each instance takes *surveys*, which are numbered.
It asks Nakadi which partitions have been copied up to the ends that they had at an earlier survey,
and Kafka for the tasks' committed offsets, beside which they keep their promises. Then it reads
the ends of the topics that those origins write. A task uses a survey once it has reached that end.

The invariants
--------------
1. What a survey says of an origin is used only from an offset on that was read *after* the survey
   learnt it. So all that the origin had written by then has been processed.
2. An origin that has caught up with survey n lets a clock move only to a time that its step had
   seen *before* survey n began. Stale news can therefore hold a clock back, but never push it on.
3. A task has caught up with a survey only when its inputs have, and its own clocks have gone on as
   far as that allows. Otherwise it could still emit old results.
4. Clocks are moved on in the order of their steps, and stream time last. So each step gets all that
   earlier ones release before its own clock moves, and no store expires what is yet to be emitted.
5. A clock never goes back. It is committed together with the latest timestamp that has reached its
   step. Everything else is learnt anew after a restart, and until then the clocks stand still.

The same surveys load tables before they are joined. A stream's record is looked up only once the
table's origins have caught up with a survey that began after the record was in Kafka.

The modules
-----------
`flow` works out from a plan which topics must be watched. `observer` takes the surveys, from Kafka
or from a log in memory, and `surveys` has what it tells the tasks. `limits` applies it to one task.
"""
