"""Runs a handler over files, through the embedded broker and a real client: `run --local`."""

import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import structlog

from nakadipy.cli.exits import service_logs_errors
from nakadipy.cli.loading import load_handler
from nakadipy.cli.local_broker import local_broker
from nakadipy.cli.output import progress_bar
from nakadipy.client import NakadiClient
from nakadipy.connector import HttpConnector
from nakadipy.errors import EventDecodeError, EventFileError, HandlerError, SettingsError
from nakadipy.handlers.sources import defined_hooks
from nakadipy.local.event_types.event_type import is_valid_name
from nakadipy.local.files.event_files import EventFile
from nakadipy.local.files.feed import FileFeed, feeds_for
from nakadipy.local.files.holding import HoldTimeout
from nakadipy.settings import Settings
from nakadipy.testing.metadata import asks_for_metadata, with_metadata

_DEFAULT_BATCH_LIMIT = 100
_DEFAULT_DEAD_LETTERS = "dead-letters.jsonl"
_STEP_SECS = 0.1
_HOLD_SECS_WITHOUT_TICKS = 2.0

log = structlog.get_logger("nakadipy")


def run_local(target: str, inputs: Sequence[str]) -> None:
    """Run the handler until every event is committed, or the handler or a signal asks to stop.

    Each of the `inputs` is `TYPE=FILE`, or only `FILE`.
    """
    with local_broker() as nakadi, ExitStack() as stack:
        handler, factory = load_handler(target)
        settings = _local_settings(nakadi.url)
        paths = _paths_by_event_type(inputs, settings.event_types)
        files = {name: stack.enter_context(EventFile(path)) for name, path in paths.items()}
        enrich = None
        # What a factory makes is known only once events flow.
        if factory is not None or asks_for_metadata(handler, None):
            enrich = functools.partial(with_metadata, is_asked_for=True)
        subscription_id, feeds = feeds_for(nakadi, files, enrich)
        # No token and no proxy, whatever the environment has for the real Nakadi.
        connector = HttpConnector(settings, lambda: None, proxies={"no_proxy": "127.0.0.1"})
        client = NakadiClient(
            handler,
            handler_factory=factory,
            settings=settings,
            connector=stack.enter_context(connector),
            subscription_id=subscription_id,
        )
        may_tick = factory is not None or "on_tick" in defined_hooks(handler)
        _Feeder(feeds, lambda: nakadi.lag(subscription_id), client, may_tick).run_with_client()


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
        **fixed,
        batch_limit=settings.batch_limit or min(_DEFAULT_BATCH_LIMIT, settings.uncommitted_limit),
    )


def _paths_by_event_type(inputs: Sequence[str], configured: Sequence[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for given in inputs:
        name, has_name, rest = given.partition("=")
        # A path can have the sign too, as in date=2025-01-01/orders.jsonl.
        if has_name and not os.path.lexists(given) and not {"/", os.sep} & set(name):
            path = Path(rest).expanduser()  # a shell leaves a ~ after the sign as it is
            if not (rest and is_valid_name(name)):
                raise SettingsError([f"--local {given!r} is not like order.paid=orders.jsonl"])
        else:
            path = Path(given)
            name = configured[0] if configured and len(inputs) == 1 else _event_type_name(path)
        if name in paths:
            raise SettingsError(
                [f"--local has two files for {name}; join them, or name each with TYPE=FILE"]
            )
        paths[name] = path
    return paths


def _event_type_name(path: Path) -> str:
    stem = path.name.partition(".")[0]
    return stem if is_valid_name(stem) else "events"


class _Feeder:
    """Feeds the files while the client runs, and stops the client when all of them are done.

    Each file has a thread, so that a quiet pipe holds up no other.
    """

    def __init__(
        self, feeds: Sequence[FileFeed], lag: Callable[[], int], client: NakadiClient, ticks: bool
    ) -> None:
        self._feeds = feeds
        self._lag = lag
        self._client = client
        hold_secs = client.settings.commit_timeout / 2
        if not ticks:
            hold_secs = min(hold_secs, _HOLD_SECS_WITHOUT_TICKS)
        self._holding = HoldTimeout(client.settings.uncommitted_limit, hold_secs)
        self._progress = _ProgressBar()
        self._lock = threading.Lock()
        self._client_ended = False
        self._nothing_more_to_do = False
        self._crash: BaseException | None = None

    def run_with_client(self) -> None:
        # Daemons, because reading from a pipe can block for ever.
        threads = [
            threading.Thread(target=self._run, args=[feed], name="nakadipy-feed", daemon=True)
            for feed in self._feeds
        ]
        for thread in threads:
            thread.start()
        with service_logs_errors(self._client):
            try:
                self._client.run()
            except EventDecodeError as error:
                self._log_line_of(error)
                raise
            finally:
                self._client_ended = True
                for thread in threads:
                    thread.join(3 * _STEP_SECS)
                self._progress.close()
        self._raise_if_incomplete()

    def _log_line_of(self, error: EventDecodeError) -> None:
        for feed in self._feeds:
            if line := feed.line_of(error.raw):
                log.error(f"the event that does not fit is in {feed.file.path}, line {line}")

    def _raise_if_incomplete(self) -> None:
        if self._crash is not None:
            raise self._crash
        if not self._nothing_more_to_do:
            return
        if self._left():
            committed = self._client.metrics().committed_events
            raise HandlerError(
                f"the run ends after {committed:,} committed events, because the handler "
                "holds events back without committing them. After CONTINUE_NO_CHECKPOINT, call "
                "info.checkpoint() from on_tick, or before NAKADION_MAX_UNCOMMITTED_EVENTS "
                f"({self._client.settings.uncommitted_limit:,}) are held and in on_stop"
            )
        for feed in self._feeds:
            if feed.error is not None:
                raise EventFileError(f"{feed.error}. Events before it: {feed.published:,}")
            if not feed.published:
                log.warning(f"{feed.file.path} holds no events")

    def _left(self) -> float:
        """How many events are still to be committed, which is infinite while a file has more."""
        return self._lag() if all(feed.exhausted for feed in self._feeds) else math.inf

    def _run(self, feed: FileFeed) -> None:
        settings = self._client.settings
        try:
            while not (self._client_ended or self._nothing_more_to_do):
                feed.step(settings.uncommitted_limit + 2 * (settings.batch_limit or 1), _STEP_SECS)
                with self._lock:
                    self._check_progress()
        except BaseException as error:
            self._crash = error
        finally:
            self._progress.close()
            self._client.stop()

    def _check_progress(self) -> None:
        metrics, left = self._client.metrics(), self._left()
        self._progress.show(self._feeds)
        is_stuck = self._holding.is_stuck(
            time.monotonic(),
            committed=metrics.committed_events,
            held=metrics.held_events,
            left=left,
        )
        if is_stuck or not left:
            self._nothing_more_to_do = True


class _ProgressBar:
    """Shows how much of the files is committed, if standard error is a terminal."""

    def __init__(self) -> None:
        self._progress = progress_bar("committed")
        self._task = self._progress.add_task("", total=None, events=0)
        if sys.stderr.isatty():
            self._progress.live.start(refresh=True)

    def show(self, feeds: Sequence[FileFeed]) -> None:
        read = [feed.file.share_read for feed in feeds]
        self._progress.update(
            self._task,
            total=None if None in read else len(feeds),
            completed=sum(
                (share or 0) * feed.committed / max(1, feed.published)
                for feed, share in zip(feeds, read, strict=True)
            ),
            events=sum(feed.committed for feed in feeds),
        )

    def close(self) -> None:
        self._progress.live.stop()
