"""Picks the sink that the settings or the code name, and tries it before it is needed."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from structlog.typing import FilteringBoundLogger

from nakadipy.connector import PublishesEvents
from nakadipy.dead_letters.letter import DeadLetter
from nakadipy.dead_letters.sinks import DeadLetterEventType, DeadLetterFile, DeadLetterSink
from nakadipy.errors import DeadLetterError, NakadiError, SettingsError
from nakadipy.settings import WorkerSettings
from nakadipy.support.unrun import require_run

SinkLike: TypeAlias = DeadLetterSink | Callable[[Sequence[DeadLetter]], object]


@dataclass
class _UsersSink:
    function: Callable[[Sequence[DeadLetter]], object]
    run_on_loop: Callable[[Callable[[], object]], Any]

    def write(self, letters: Sequence[DeadLetter]) -> None:
        result = self.function(list(letters))
        if inspect.isawaitable(result):
            awaitable = result
            result = self.run_on_loop(lambda: awaitable)
        require_run(DeadLetterError, "the dead_letter_sink", self.function, result)


def choose_sink(
    settings: WorkerSettings,
    given: SinkLike | None,
    connector: object,
    run_on_loop: Callable[[Callable[[], object]], Any],
) -> DeadLetterSink | None:
    """The sink under `ON_ERROR=dead_letter`, and None under any other policy."""
    if settings.on_error != "dead_letter":
        if given is not None:
            raise SettingsError(
                ["a dead_letter_sink is used only with NAKADION_ON_ERROR=dead_letter"]
            )
        return None
    if isinstance(given, DeadLetterFile | DeadLetterEventType):
        return given
    if given is not None:
        function = getattr(given, "write", given)
        if not callable(function) or inspect.isgeneratorfunction(function):
            raise SettingsError(["dead_letter_sink must be a function of (letters), or have write"])
        return _UsersSink(function, run_on_loop)
    if settings.dead_letter_path is not None:
        return DeadLetterFile(settings.dead_letter_path)
    if settings.dead_letter_event_type is None:
        raise SettingsError(
            [
                "NAKADION_ON_ERROR=dead_letter needs a place for them: set NAKADION_DEAD_LETTER_"
                "PATH or NAKADION_DEAD_LETTER_EVENT_TYPE, or give the client a dead_letter_sink"
            ]
        )
    if not isinstance(connector, PublishesEvents):
        name = type(connector).__name__
        raise SettingsError([f"{name} cannot publish dead letters; it needs publish_once"])
    return DeadLetterEventType(connector, settings.dead_letter_event_type)


def try_sink(sink: DeadLetterSink | None, log: FilteringBoundLogger) -> None:
    """Write no letters, so that a wrong name shows at the start and not at the first bad event."""
    if not isinstance(sink, DeadLetterFile | DeadLetterEventType):
        return
    try:
        sink.write([])
    except OSError as error:
        raise SettingsError(
            [
                f"cannot write dead letters to {error.filename or 'the file'}: {error.strerror}. "
                "NAKADION_DEAD_LETTER_PATH must name a file in a folder that can be written to"
            ]
        ) from None
    except DeadLetterError as error:
        raise SettingsError([str(error)]) from None
    except NakadiError as error:
        log.warning("the dead-letter event type could not be checked", error=str(error))
