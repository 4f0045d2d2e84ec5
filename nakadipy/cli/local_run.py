"""`nakadipy run --local`: a file, the embedded broker and a client, joined up."""

import sys
import threading
import time
from pathlib import Path
from typing import Any

import structlog
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from nakadipy.cli.exits import client_logs_errors
from nakadipy.client import NakadiClient
from nakadipy.connector import HttpConnector
from nakadipy.errors import EventDecodeError, EventFileError, HandlerError
from nakadipy.local import LocalNakadi
from nakadipy.local.event_files import EventFile
from nakadipy.local.event_types import is_valid_name
from nakadipy.local.feed import Feed
from nakadipy.settings import Settings
from nakadipy.worker.handler import Handler

_DEFAULT_BATCH_LIMIT = 100
_STEP_SECS = 0.1

log = structlog.get_logger("nakadipy")


def run_local(handler: Any, path: Path) -> None:
    """Returns once every event is committed, or the handler or a signal has asked for a stop."""
    with EventFile(path) as file, LocalNakadi() as nakadi:
        settings = _local_settings(nakadi.url)
        names = settings.event_types
        feed = Feed(nakadi, file, names[0] if names else _event_type_name(path))
        with HttpConnector(settings, proxies={"no_proxy": "127.0.0.1"}) as connector:
            client = NakadiClient(
                handler,
                settings=settings.model_copy(update={"event_types": ()}),
                connector=connector,
                subscription_id=feed.subscription_id,
            )
            _Feeder(feed, file, client, _patience(handler, settings)).run_with_client()


def _local_settings(url: str) -> Settings:
    """The user's own settings, except those that belong to a real Nakadi."""
    fixed: dict[str, Any] = {
        "nakadi_host": url,
        "subscription_id": None,
        "partitions": (),
        "access_token_fixed": None,
        "access_token_path": None,
        "max_silence_secs": None,
        "batch_flush_timeout_secs": 1,  # or the file's last, short batch would be long in coming
    }
    settings = Settings(**fixed)
    return Settings(
        **fixed, batch_limit=settings.batch_limit or min(_DEFAULT_BATCH_LIMIT, settings.window)
    )


def _event_type_name(path: Path) -> str:
    stem = path.name.partition(".")[0]
    return stem if is_valid_name(stem) else "events"


def _patience(handler: Any, settings: Settings) -> float:
    """How long a handler may sit on the file's last events before it is told to stop."""
    ticks = getattr(handler, "on_tick", None)
    ticks = getattr(ticks, "__func__", ticks) not in (None, Handler.on_tick)
    return settings.commit_timeout / 2 if ticks else 0.0


class _Feeder:
    def __init__(self, feed: Feed, file: EventFile, client: NakadiClient, patience: float) -> None:
        self._feed = feed
        self._file = file
        self._client = client
        self._patience = patience
        self._client_ended = False
        self._reached_the_end = False
        self._crash: BaseException | None = None

    def run_with_client(self) -> None:
        # A daemon, because reading from a pipe can block for ever.
        thread = threading.Thread(target=self._run, name="nakadipy-feed", daemon=True)
        thread.start()
        with client_logs_errors():
            try:
                self._client.run()
            except EventDecodeError as error:
                if line := self._feed.line_of(error.raw):
                    log.error(f"the event that does not fit is in {self._file.path}, line {line}")
                raise
            finally:
                self._client_ended = True
                thread.join(1)
        self._raise_if_incomplete()

    def _raise_if_incomplete(self) -> None:
        feed = self._feed
        if self._crash is not None:
            raise self._crash
        if not self._reached_the_end:
            return
        feed.step(max_backlog=0, timeout=0)
        if feed.error is not None:
            raise EventFileError(f"{feed.error}. Events before it: {feed.published:,}")
        if feed.committed < feed.published:
            raise HandlerError(
                f"the handler never committed the last {feed.published - feed.committed:,} events. "
                "After CONTINUE_NO_CHECKPOINT, call info.checkpoint() from on_tick or on_stop"
            )
        if not feed.published:
            log.warning(f"{self._file.path} holds no events")

    def _run(self) -> None:
        try:
            with _progress_bar() as progress:
                self._feed_all(progress)
        except BaseException as error:
            self._crash = error
        finally:
            self._client.stop()

    def _feed_all(self, progress: Progress) -> None:
        feed, settings = self._feed, self._client.settings
        task = progress.add_task("", total=None, events=0)
        last_activity = time.monotonic()
        while not (self._client_ended or self._reached_the_end):
            feed.step(settings.window + 2 * (settings.batch_limit or 1), _STEP_SECS)
            share = self._file.share_read
            progress.update(
                task,
                total=None if share is None else 1,
                completed=(share or 0) * feed.committed / max(1, feed.published),
                events=feed.committed,
            )
            metrics = self._client.metrics()
            if metrics.committed_events + metrics.held_events < feed.published:
                last_activity = time.monotonic()
                done = feed.committed == feed.published
            else:
                waited = time.monotonic() - last_activity
                done = not metrics.held_events or waited >= self._patience
            self._reached_the_end = feed.exhausted and done


def _progress_bar() -> Progress:
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[events]:,} events committed"),
        TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),  # else the handler's output would leave its pipe
    )
