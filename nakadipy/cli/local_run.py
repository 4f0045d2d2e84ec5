"""Runs a handler over a file, through the embedded broker and a real client: `run --local`."""

import math
import sys
import threading
import time
from pathlib import Path
from typing import Any

import structlog
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from nakadipy.cli.exits import service_logs_errors
from nakadipy.cli.loading import load_handler
from nakadipy.cli.local_broker import local_broker
from nakadipy.client import NakadiClient
from nakadipy.connector import HttpConnector
from nakadipy.errors import EventDecodeError, EventFileError, HandlerError
from nakadipy.handlers.sources import defined_hooks
from nakadipy.local.event_types.event_type import is_valid_name
from nakadipy.local.files.event_files import EventFile
from nakadipy.local.files.feed import FileFeed
from nakadipy.local.files.holding import HoldTimeout
from nakadipy.settings import Settings

_DEFAULT_BATCH_LIMIT = 100
_DEFAULT_DEAD_LETTERS = "dead-letters.jsonl"
_STEP_SECS = 0.1
_HOLD_SECS_WITHOUT_TICKS = 2.0

log = structlog.get_logger("nakadipy")


def run_local(target: str, path: Path) -> None:
    """Run the handler until every event is committed, or the handler or a signal asks to stop."""
    with local_broker() as nakadi, EventFile(path) as file:
        handler = load_handler(target)
        settings = _local_settings(nakadi.url)
        names = settings.event_types
        feed = FileFeed(nakadi, file, names[0] if names else _event_type_name(path))
        # No token and no proxy, whatever the environment has for the real Nakadi.
        with HttpConnector(settings, lambda: None, proxies={"no_proxy": "127.0.0.1"}) as connector:
            client = NakadiClient(
                handler,
                settings=settings,
                connector=connector,
                subscription_id=feed.subscription_id,
            )
            _Feeder(feed, file, client, ticks="on_tick" in defined_hooks(handler)).run_with_client()


def _local_settings(url: str) -> Settings:
    """Return the user's own settings, less those that belong to a real Nakadi."""
    fixed: dict[str, Any] = {
        "nakadi_host": url,
        "subscription_id": None,
        "partitions": (),
        "access_token_fixed": None,
        "access_token_path": None,
        "oauth_token_url": None,
        "client_cert_path": None,
        "client_key_path": None,
        "max_silence_secs": None,
        "dead_letter_event_type": None,  # its letters would vanish with the embedded broker
        "batch_flush_timeout_secs": 1,  # or the file's last, short batch would be long in coming
    }
    settings = Settings(**fixed)
    if settings.on_error == "dead_letter" and settings.dead_letter_path is None:
        fixed["dead_letter_path"] = _DEFAULT_DEAD_LETTERS
        log.info(f"any dead letters go to {_DEFAULT_DEAD_LETTERS}")
    return Settings(
        **fixed, batch_limit=settings.batch_limit or min(_DEFAULT_BATCH_LIMIT, settings.window)
    )


def _event_type_name(path: Path) -> str:
    stem = path.name.partition(".")[0]
    return stem if is_valid_name(stem) else "events"


class _Feeder:
    """Feeds the file on a thread while the client runs, and stops the client at the file's end."""

    def __init__(self, feed: FileFeed, file: EventFile, client: NakadiClient, ticks: bool) -> None:
        self._feed = feed
        self._file = file
        self._client = client
        hold_secs = client.settings.commit_timeout / 2
        if not ticks:
            hold_secs = min(hold_secs, _HOLD_SECS_WITHOUT_TICKS)
        self._holding = HoldTimeout(client.settings.window, hold_secs)
        self._progress = _ProgressBar()
        self._client_ended = False
        self._nothing_more_to_do = False
        self._crash: BaseException | None = None

    def run_with_client(self) -> None:
        # A daemon, because reading from a pipe can block for ever.
        thread = threading.Thread(target=self._run, name="nakadipy-feed", daemon=True)
        thread.start()
        with service_logs_errors(self._client):
            try:
                self._client.run()
            except EventDecodeError as error:
                if line := self._feed.line_of(error.raw):
                    log.error(f"the event that does not fit is in {self._file.path}, line {line}")
                raise
            finally:
                self._client_ended = True
                thread.join(3 * _STEP_SECS)
                self._progress.close()
        self._raise_if_incomplete()

    def _raise_if_incomplete(self) -> None:
        feed = self._feed
        if self._crash is not None:
            raise self._crash
        if not self._nothing_more_to_do:
            return
        feed.step(max_backlog=0, timeout=0)
        if feed.committed < feed.published or not feed.exhausted:
            raise HandlerError(
                f"the run ends after {feed.committed:,} committed events, because the handler "
                "holds events back without committing them. After CONTINUE_NO_CHECKPOINT, call "
                "info.checkpoint() from on_tick, or before NAKADION_MAX_UNCOMMITTED_EVENTS "
                f"({self._client.settings.window:,}) are held and in on_stop"
            )
        if feed.error is not None:
            raise EventFileError(f"{feed.error}. Events before it: {feed.published:,}")
        if not feed.published:
            log.warning(f"{self._file.path} holds no events")

    def _run(self) -> None:
        try:
            self._feed_all()
        except BaseException as error:
            self._crash = error
        finally:
            self._progress.close()
            self._client.stop()

    def _feed_all(self) -> None:
        feed, settings = self._feed, self._client.settings
        while not (self._client_ended or self._nothing_more_to_do):
            feed.step(settings.window + 2 * (settings.batch_limit or 1), _STEP_SECS)
            self._progress.show(feed, self._file.share_read)
            metrics = self._client.metrics()
            is_stuck = self._holding.is_stuck(
                time.monotonic(),
                committed=metrics.committed_events,
                held=metrics.held_events,
                left=feed.published - metrics.committed_events if feed.exhausted else math.inf,
            )
            is_done = feed.exhausted and feed.committed == feed.published
            self._nothing_more_to_do = is_done or is_stuck


class _ProgressBar:
    """Shows how much of the file is committed, if standard error is a terminal."""

    def __init__(self) -> None:
        self._progress = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[events]:,} events committed"),
            TimeElapsedColumn(),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # else the handler's output would leave its pipe
        )
        self._task = self._progress.add_task("", total=None, events=0)
        if sys.stderr.isatty():
            self._progress.live.start(refresh=True)

    def show(self, feed: FileFeed, share_read: float | None) -> None:
        self._progress.update(
            self._task,
            total=None if share_read is None else 1,
            completed=(share_read or 0) * feed.committed / max(1, feed.published),
            events=feed.committed,
        )

    def close(self) -> None:
        self._progress.live.stop()
