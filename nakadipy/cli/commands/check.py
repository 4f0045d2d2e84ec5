"""`nakadipy check`. It only reads: it creates no subscription, and opens no stream."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from pydantic import SecretStr

from nakadipy.cli.finding import description, find_subscription
from nakadipy.cli.options import BAD_USAGE, FAILURE
from nakadipy.cli.output import counted, print_json, print_table, say
from nakadipy.cli.problems import Problems
from nakadipy.connector import HttpConnector
from nakadipy.errors import (
    ConnectionFailedError,
    ForbiddenError,
    InvalidResponseError,
    NakadiError,
    ServerError,
    SettingsError,
    TokenError,
    UnauthorizedError,
)
from nakadipy.kafka.extra import MissingExtraError, require_extra
from nakadipy.settings import KafkaSettings, Settings, SettingsGroup
from nakadipy.settings.kafka import Properties, property_variable
from nakadipy.settings.monitoring import MonitoringSettings
from nakadipy.settings.sources import OTHER_SPELLINGS, PREFIX, Sources, Variable
from nakadipy.support.text import without_credentials

_NAKADI_CHECKS = ("host", "token", "subscription", "slots")
_REMEDIES = {
    ConnectionFailedError: "Check NAKADION_NAKADI_HOST, the network and any HTTPS_PROXY.",
    ServerError: "Nakadi is in trouble. Try again, or give its operator the flow id.",
    TokenError: "Correct the NAKADION_ACCESS_TOKEN_* or NAKADION_OAUTH_* settings.",
}


class _Setting(msgspec.Struct):
    name: str
    value: object
    origin: str


class _Finding(msgspec.Struct):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    remedy: str | None = None


class _Listing(msgspec.Struct):
    items: list[Any]


def check_all(given: str | None, as_json: bool) -> int:
    """Returns the exit code."""
    variables = Sources(Settings, {}).variables
    try:
        nakadi, kafka = _load(given, variables)
    except SettingsError as error:
        if as_json:
            print_json({"ok": False, "settings": [], "checks": [_failure("settings", error)]})
        raise
    groups = [group for group in (nakadi, kafka) if group is not None]
    shown = [item for group in groups for item in _effective(group, given, variables)]
    if not as_json:  # before the trials, which can take a while
        rows = [(item.name, _text(item.value), item.origin) for item in shown]
        print_table(("SETTING", "VALUE", "FROM"), rows)
    findings, code = _try_nakadi(nakadi)
    if kafka is not None:
        finding, kafka_code = _try_kafka(kafka)
        findings, code = [*findings, finding], max(code, kafka_code)
    if as_json:
        print_json({"ok": not code, "settings": shown, "checks": findings})
    else:
        _print_findings(findings)
    return code


def _load(
    given: str | None, variables: Sequence[Variable]
) -> tuple[Settings | None, KafkaSettings | None]:
    values = {OTHER_SPELLINGS.get(item.setting, item.setting): item.value for item in variables}
    present = {name for name, value in values.items() if value}
    uses_kafka = any(name.startswith("kafka_") for name in present)
    # A stream application may have nothing to do with Nakadi.
    nakadis = Settings.model_fields.keys() - MonitoringSettings.model_fields.keys()
    uses_nakadi = not uses_kafka or given is not None or bool(present & nakadis)
    problems, named = Problems(), {} if given is None else {"subscription_id": given}
    nakadi = problems.load(Settings, **named) if uses_nakadi else None
    kafka = problems.load(KafkaSettings) if uses_kafka else None
    problems.raise_if_any()
    return nakadi, kafka


def _try_nakadi(settings: Settings | None) -> tuple[list[_Finding], int]:
    if settings is None:
        reason = "NAKADION_NAKADI_HOST is not set"
        return [_Finding(name, "skipped", reason) for name in _NAKADI_CHECKS], 0
    trials = _Trials(settings)
    return list(trials.run()), trials.code


def _try_kafka(settings: KafkaSettings) -> tuple[_Finding, int]:
    try:
        require_extra()
        from nakadipy.cli.brokers import try_brokers

        return _Finding("kafka", "ok", try_brokers(settings)), 0
    except MissingExtraError as error:
        cause, _, remedy = str(error).partition(": ")
        return _Finding("kafka", "failed", cause, remedy), BAD_USAGE
    except NakadiError as error:
        return _failure("kafka", error), _exit_code(error)


def _exit_code(error: NakadiError) -> int:
    return BAD_USAGE if isinstance(error, SettingsError) else FAILURE


def _effective(
    settings: SettingsGroup, given: str | None, variables: Sequence[Variable]
) -> Iterator[_Setting]:
    for name, value in settings:
        if isinstance(value, Properties):
            yield from _properties(name, value, variables)
            continue
        # A variable that another one has silenced leaves its setting unset.
        origin = "default" if value in (None, ()) else _origin(name, variables)
        if name == "subscription_id" and given:
            origin = "--subscription"
        yield _Setting(PREFIX + name.upper(), _masked(value), origin)


def _properties(
    scope: str, properties: Properties, variables: Sequence[Variable]
) -> Iterator[_Setting]:
    for name, value in properties.items():
        variable = property_variable(scope, name)
        origin = _origin(variable.removeprefix(PREFIX).lower(), variables)
        yield _Setting(variable, "***" if value in properties.secrets else value, origin)


def _origin(name: str, variables: Sequence[Variable]) -> str:
    own = [item for item in variables if OTHER_SPELLINGS.get(item.setting, item.setting) == name]
    strongest = [item for item in own if not item.in_env_file] or own
    if not any(item.value for item in strongest):
        return "default"
    return ".env" if strongest[0].in_env_file else "environment"


def _masked(value: object) -> object:
    if isinstance(value, SecretStr):
        return "***"
    if isinstance(value, tuple | list):
        return [_masked(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    text = without_credentials(str(value))
    return f"{text.partition('?')[0]}?***" if "://" in text and "?" in text else text


def _text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "-"
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else str(value)


def _print_findings(findings: Sequence[_Finding]) -> None:
    say("")
    rows: list[tuple[str, str, str]] = []
    for finding in findings:
        status = "FAILED" if finding.status == "failed" else finding.status
        rows.append((finding.name, status, finding.detail))
        if finding.remedy:
            rows.append(("", "remedy", finding.remedy))
    print_table(("CHECK", "RESULT", "DETAIL"), rows)


def _failure(name: str, error: NakadiError) -> _Finding:
    if isinstance(error, SettingsError):
        return _Finding(name, "failed", "; ".join(error.problems), "Correct the settings.")
    fallbacks = (text for kind, text in _REMEDIES.items() if isinstance(error, kind))
    remedy = error.remedy or next(fallbacks, None)
    return _Finding(name, "failed", str(error).removesuffix(error.remedy).strip(), remedy)


class _Trials:
    """Each returns what it found, or raises. Each rests on the one before it."""

    def __init__(self, settings: Settings) -> None:
        self.code = 0
        self._settings = settings
        self._subscription_id: str | None = None
        self._is_open = False

    def run(self) -> Iterator[_Finding]:
        trials = (self._host, self._token, self._subscription, self._slots)
        return map(self._try, _NAKADI_CHECKS, trials)

    def _try(self, name: str, trial: Callable[[HttpConnector], str]) -> _Finding:
        if self.code:
            return _Finding(name, "skipped", "")
        # Without a token, so that a fault of the token is not laid on the host.
        provider = (lambda: None) if name == "host" else None
        try:
            with HttpConnector(self._settings, provider) as connector:
                return _Finding(name, "ok", trial(connector))
        except NakadiError as error:
            self.code = _exit_code(error)
            return _failure(name, error)

    def _host(self, connector: HttpConnector) -> str:
        try:
            _knock(connector)
        except (UnauthorizedError, ForbiddenError):
            return f"{self._settings.nakadi_host} answers, and asks for a token"
        self._is_open = True
        return f"{self._settings.nakadi_host} answers"

    def _token(self, connector: HttpConnector) -> str:
        _knock(connector)
        return "none is needed" if self._is_open else "accepted"

    def _subscription(self, connector: HttpConnector) -> str:
        self._subscription_id = find_subscription(connector)
        if self._subscription_id is None:
            for name in self._settings.event_types:
                connector.event_types.get(name)
            return f"none yet; the first run creates that of {description(self._settings)}"
        found = connector.subscriptions.get(self._subscription_id)
        return f"{found.id} of {found.owning_application} reads {', '.join(found.event_types)}"

    def _slots(self, connector: HttpConnector) -> str:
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
        if strange := [name for name in self._settings.partitions if name not in partitions]:
            raise SettingsError([f"NAKADION_PARTITIONS: the subscription has no {strange[0]}"])
        if taken := [name for name in self._settings.partitions if name not in shared]:
            raise _NoSlotError(f"another stream has asked for {', '.join(taken)} by name")
        free = len(shared) - len({part.stream_id for part in shared.values()} - {None})
        if not free and not self._settings.partitions:
            raise _NoSlotError(f"no free slot among {counted(len(partitions), 'partition')}")
        return f"{free} of {len(partitions)} free"


class _NoSlotError(NakadiError):
    remedy = (
        "One more consumer would stand by; if yours is among those running, all is well. Otherwise "
        "stop one (nakadipy lag shows the owners), or wait a minute for a dead one's slot."
    )


def _knock(connector: HttpConnector) -> None:
    connector.api.ask_once(
        _Listing,
        "GET",
        "/subscriptions",
        "reach Nakadi",
        query={"limit": 1},
        kinds={404: InvalidResponseError},
    )
