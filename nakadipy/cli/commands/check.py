"""`nakadipy check`: tries the settings on Nakadi and Kafka, and shows them.

The command only reads: it creates no subscription, and opens no stream.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import typer

from nakadipy.cli.exits import BAD_USAGE, exit_code_for, plain_errors, remedy_for
from nakadipy.cli.finding import (
    description,
    find_subscription,
    has_application_id,
    names_subscription,
)
from nakadipy.cli.options import Json, SubscriptionOption, examples
from nakadipy.cli.output import console, counted, print_json, print_table, say
from nakadipy.errors import ClientError, InvalidResponseError, NakadiError, SettingsError
from nakadipy.kafka.extra import MissingExtraError, require_extra

if TYPE_CHECKING:
    from nakadipy.cli.effective_settings import EffectiveSetting
    from nakadipy.connector import HttpConnector
    from nakadipy.settings import KafkaSettings, Settings

_SUBSCRIPTION_CHECKS = ("subscription", "slots")
_NAKADI_CHECKS = ("host", "token", *_SUBSCRIPTION_CHECKS)
_OWN_SUBSCRIPTIONS = "a stream application (NAKADION_APPLICATION_ID) subscribes by itself"


app = typer.Typer()


@app.command(epilog=examples("nakadipy check", "nakadipy check --json | jq .checks"))
def check(subscription: SubscriptionOption = None, as_json: Json = False) -> None:
    """Try the settings out, and show those that are set.

    It tries host, token, subscription and free slots, and Kafka's brokers if a NAKADION_KAFKA_*
    variable is set. A stream application needs no subscription. It changes nothing on the servers.
    """
    with plain_errors():
        raise typer.Exit(check_all(subscription, as_json))


@dataclass
class _Result:
    """The result of one check."""

    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    remedy: str | None = None


class _Listing(TypedDict):
    """The least that a reply must have to be taken for Nakadi's list of subscriptions."""

    items: list[Any]


def check_all(given: str | None, as_json: bool) -> int:
    """Print the result of each check and the settings, and return the exit code."""
    from nakadipy.cli.effective_settings import effective_settings, load_groups
    from nakadipy.settings import Settings
    from nakadipy.settings.sources import Sources

    variables = Sources(Settings, {}).variables
    try:
        nakadi, kafka = load_groups(given, variables)
    except SettingsError as error:
        if as_json:
            print_json({"ok": False, "settings": [], "checks": [_failure("settings", error)]})
        raise
    groups = [group for group in (nakadi, kafka) if group is not None]
    shown = [item for group in groups for item in effective_settings(group, given, variables)]
    with console(err=True).status("Waiting for the servers"):  # shows only on a terminal
        is_stream_application = kafka is not None and has_application_id()
        results, code = _try_nakadi(nakadi, is_stream_application)
        if kafka is not None:
            result, kafka_code = _try_kafka(kafka)
            results, code = [*results, result], max(code, kafka_code)
    if as_json:
        print_json({"ok": not code, "settings": shown, "checks": results})
    else:
        _print_results(results)
        say("")
        _print_settings(shown)
    return code


def _try_nakadi(
    settings: "Settings | None", is_stream_application: bool
) -> tuple[list[_Result], int]:
    if settings is None:
        reason = "NAKADION_NAKADI_HOST is not set"
        return [_Result(name, "skipped", reason) for name in _NAKADI_CHECKS], 0
    skips_subscription = is_stream_application and not names_subscription(settings)
    checks = _NakadiChecks(settings, skips_subscription=skips_subscription)
    return list(checks.run()), checks.code


def _try_kafka(settings: "KafkaSettings") -> tuple[_Result, int]:
    try:
        require_extra(with_stores=False)
        from nakadipy.cli.brokers import try_brokers

        return _Result("kafka", "ok", try_brokers(settings)), 0
    except MissingExtraError as error:
        cause, _, remedy = str(error).partition(": ")
        return _Result("kafka", "failed", cause, remedy), BAD_USAGE
    except NakadiError as error:
        return _failure("kafka", error), exit_code_for(error)


def _print_settings(settings: Sequence["EffectiveSetting"]) -> None:
    # The dozens of defaults would push the results off the screen.
    rows = [(it.name, _text(it.value), it.origin) for it in settings if it.origin != "default"]
    print_table(("SETTING", "VALUE", "FROM"), rows)
    say(f"{len(settings) - len(rows)} more settings have their defaults; --json lists them too.")


def _text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "-"
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else str(value)


def _print_results(results: Sequence[_Result]) -> None:
    rows: list[tuple[str, str, str]] = []
    for result in results:
        status = result.status.upper() if result.status in ("failed", "warning") else result.status
        rows.append((result.name, status, result.detail))
        if result.remedy:
            rows.append(("", "remedy", result.remedy))
    print_table(("CHECK", "RESULT", "DETAIL"), rows)


def _failure(name: str, error: NakadiError) -> _Result:
    if isinstance(error, SettingsError):
        return _Result(name, "failed", "; ".join(error.problems), "Correct the settings.")
    remedy = remedy_for(error) or None
    return _Result(name, "failed", str(error).removesuffix(error.remedy).strip(), remedy)


class _NakadiChecks:
    """Tries the host, the token, the subscription and its free slots, in that order.

    Each check returns a line about what it found, or raises. Each needs the one before it to have
    passed, so those after a failure are skipped.
    """

    def __init__(self, settings: "Settings", *, skips_subscription: bool) -> None:
        self.code = 0
        self._settings = settings
        self._skips_subscription = skips_subscription
        self._subscription_id: str | None = None
        self._needs_no_token = False
        self._warnings: list[_Result] = []

    def run(self) -> Iterator[_Result]:
        checks = (self._host, self._token, self._subscription, self._slots)
        yield from map(self._try, _NAKADI_CHECKS, checks)
        yield from self._warnings

    def _try(self, name: str, attempt: Callable[["HttpConnector"], str]) -> _Result:
        from nakadipy.connector import HttpConnector

        if self._skips_subscription and name in _SUBSCRIPTION_CHECKS:
            return _Result(name, "skipped", _OWN_SUBSCRIPTIONS)
        if self.code:
            return _Result(name, "skipped", "")
        # Without a token, so that a fault of the token is not laid on the host.
        provider = (lambda: None) if name == "host" else None
        try:
            with HttpConnector(self._settings, provider) as connector:
                return _Result(name, "ok", attempt(connector))
        except NakadiError as error:
            self.code = exit_code_for(error)
            return _failure(name, error)

    def _host(self, connector: "HttpConnector") -> str:
        try:
            _ping(connector)
        except ClientError as error:
            # By the status, because it may be a gateway that asks. The next check will tell.
            if error.status not in (401, 403):
                raise
            return f"{self._settings.nakadi_host} answers, and asks for a token"
        self._needs_no_token = True
        return f"{self._settings.nakadi_host} answers"

    def _token(self, connector: "HttpConnector") -> str:
        _ping(connector)
        return "none is needed" if self._needs_no_token else "accepted"

    def _subscription(self, connector: "HttpConnector") -> str:
        self._subscription_id = find_subscription(connector)
        if self._subscription_id is None:
            for name in self._settings.event_types:
                connector.event_types.get(name)
            return f"none yet; the first run subscribes {description(self._settings)}"
        found = connector.subscriptions.get(self._subscription_id)
        if policy := found.unprocessable_event_policy:
            self._warnings.append(_dead_letter_warning(policy))
        return f"{found.id} of {found.owning_application} reads {', '.join(found.event_types)}"

    def _slots(self, connector: "HttpConnector") -> str:
        if self._subscription_id is None:
            return "all are free"
        partitions = {
            f"{item.event_type}:{part.partition}": part
            for item in connector.subscriptions.stats(self._subscription_id).event_types
            for part in item.partitions
        }
        shared = {
            name: part for name, part in partitions.items() if part.assignment_type != "direct"
        }
        if unknown := [name for name in self._settings.partitions if name not in partitions]:
            raise SettingsError([f"NAKADION_PARTITIONS: the subscription has no {unknown[0]}"])
        if taken := [name for name in self._settings.partitions if name not in shared]:
            raise _NoSlotError(f"another stream has asked for {', '.join(taken)} by name")
        free = len(shared) - len({part.stream_id for part in shared.values()} - {None})
        if not free and not self._settings.partitions:
            raise _NoSlotError(f"no free slot among {counted(len(partitions), 'partition')}")
        return f"{free} of {len(partitions)} free"


def _dead_letter_warning(policy: str) -> _Result:
    return _Result(
        "annotations",
        "warning",
        f"Nakadi's own dead-letter mode is on ({policy}): it skips an event that stays uncommitted "
        "on several streams, even a healthy one, and does not tell the consumer",
        "To lose no event, remove the annotations subscription-max-event-send-count and "
        "subscription-unprocessable-event-policy, and use NAKADION_ON_ERROR=dead_letter instead.",
    )


class _NoSlotError(NakadiError):
    remedy = (
        "One more consumer would stand by; if yours is among those running, all is well. Otherwise "
        "stop one (nakadipy lag shows the owners), or wait a minute for a dead one's slot."
    )


def _ping(connector: "HttpConnector") -> None:
    """Make one cheap request, to see whether Nakadi answers it."""
    connector.api.ask_once(
        _Listing,
        "GET",
        "/subscriptions",
        "reach Nakadi",
        query={"limit": 1},
        kinds={404: InvalidResponseError},
    )
