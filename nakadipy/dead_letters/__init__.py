"""What becomes of events that fail: the policy, the stored form of a dead letter, and the sinks.

`policy` applies `ON_ERROR` for the handler runner and both bridges. It asks `circuit_breaker`
whether a failure looks like one bad event or like an outage, makes a `letter` of a bad one, and
writes that to one of the `sinks`, which `choosing` picks from the settings. `download` reads the
letters back from an event type, and `selection` picks among them, for the commands.
"""

from nakadipy.dead_letters.letter import DeadLetter
from nakadipy.dead_letters.sinks import DeadLetterEventType, DeadLetterFile, DeadLetterSink

__all__ = ["DeadLetter", "DeadLetterEventType", "DeadLetterFile", "DeadLetterSink"]
