"""Events that were set aside: their stored form, and the places where they go."""

from nakadipy.dead_letters.letter import DeadLetter
from nakadipy.dead_letters.sinks import DeadLetterEventType, DeadLetterFile, DeadLetterSink

__all__ = ["DeadLetter", "DeadLetterEventType", "DeadLetterFile", "DeadLetterSink"]
