"""How a group of settings is loaded, and how its faults are reported."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

import structlog
from pydantic import PrivateAttr, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from nakadipy.errors import SettingsError
from nakadipy.settings.sources import PREFIX, Variable, from_env_file, from_environment
from nakadipy.support.text import nearest, printable

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

OTHER_SPELLINGS = {
    "nakadi_base_url": "nakadi_host",
    "max_uncommited_events": "max_uncommitted_events",
}
_ACCESS_TOKENS = ("access_token_fixed", "access_token_path")
_OAUTH_SECRETS = ("oauth_client_secret", "oauth_client_secret_path")
_OAUTH = ("oauth_token_url", "oauth_client_id", *_OAUTH_SECRETS, "oauth_scopes")
# Two ways to say one thing: the way that comes from the stronger source silences the other.
_RIVALS: Mapping[str, tuple[str, ...]] = {
    "subscription_id": ("event_types",),
    "event_types": ("subscription_id",),
    "access_token_fixed": ("access_token_path", *_OAUTH),
    "access_token_path": ("access_token_fixed", *_OAUTH),
    "oauth_token_url": _ACCESS_TOKENS,
    "oauth_client_id": _ACCESS_TOKENS,
    "oauth_client_secret": ("oauth_client_secret_path", *_ACCESS_TOKENS),
    "oauth_client_secret_path": ("oauth_client_secret", *_ACCESS_TOKENS),
    "dead_letter_path": ("dead_letter_event_type",),
    "dead_letter_event_type": ("dead_letter_path",),
}
# These go to librdkafka, which knows its own names.
_RESERVED_PREFIXES = ("kafka_",)
_URL_SECRETS = re.compile(r"(?<=[?#]).+|(?:(?<=://)|^(?!\w+://)).*(?=@)", re.DOTALL)

G = TypeVar("G", bound="SettingsGroup")

log = structlog.get_logger("nakadipy")


class ContradictionError(ValueError):
    """Raised by a validator whose message says more than the field's description."""


class SettingsGroup(BaseSettings):
    """A field's `description` completes the sentence "expected ..." in an error."""

    model_config = SettingsConfigDict(frozen=True, hide_input_in_errors=True)
    _given_in_code: frozenset[str] = PrivateAttr(default=frozenset())

    def __init__(self, **values: Any) -> None:
        problems: list[str] = []
        given, variables = self._gathered(values, problems)
        try:
            super().__init__(**given)
        except ValidationError as error:
            lines = (self._explain(fault, given, variables) for fault in error.errors())
            problems.extend(dict.fromkeys(lines))
        if "oauth_token_url" in type(self).model_fields:
            problems.extend(_oauth_problems(given))
        # Raised out here, so that pydantic's error, which holds the values, is not chained to it.
        if problems:
            raise SettingsError(problems)
        self._given_in_code = frozenset(given.keys() - variables.keys())
        for caution in self._cautions():
            _warn_once(caution)

    @classmethod
    def from_env(cls) -> Self:
        return cls()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From those of the values that belong to this group."""
        return cls(**{name: value for name, value in values.items() if name in cls.model_fields})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The stock sources forget how and where a variable was written, which an error must say.
        return (init_settings,)

    def _cautions(self) -> Iterator[str]:
        """Settings that are legal, but will not do what the user hopes."""
        return iter(())

    @classmethod
    def _gathered(
        cls, values: Mapping[str, Any], problems: list[str]
    ) -> tuple[dict[str, Any], dict[str, Variable]]:
        """All that is to be validated, and the variables that some of it comes from."""
        variables = cls._own_variables(problems)
        given = {OTHER_SPELLINGS.get(name, name): value for name, value in values.items()}
        for rival in _silenced_by(given) & cls.model_fields.keys():
            given.setdefault(rival, cls.model_fields[rival].default)
        variables = {name: found for name, found in variables.items() if name not in given}
        return given | {name: variable.value for name, variable in variables.items()}, variables

    @classmethod
    def _own_variables(cls, problems: list[str]) -> dict[str, Variable]:
        own: dict[str, Variable] = {}
        for variable in (*from_env_file(problems), *from_environment()):
            name = OTHER_SPELLINGS.get(variable.setting, variable.setting)
            if name not in cls.model_fields:
                _warn_if_unknown(variable)
                continue
            twin = own.get(name)
            if twin and twin.in_env_file == variable.in_env_file and twin.name != variable.name:
                if variable.value and twin.value not in ("", variable.value):
                    problems.append(f"{twin.name} and {variable.name} are one setting; set one")
                variable = variable if variable.value else twin
            own[name] = variable
        # Templates and compose files set a variable to nothing when they mean to leave it out.
        own = {name: variable for name, variable in own.items() if variable.value}
        outranked = _silenced_by({name: not found.in_env_file for name, found in own.items()})
        return {
            name: found
            for name, found in own.items()
            if not (found.in_env_file and name in outranked)
        }

    @classmethod
    def _explain(
        cls, fault: "ErrorDetails", given: Mapping[str, object], variables: Mapping[str, Variable]
    ) -> str:
        name = str(fault["loc"][0])
        if name not in cls.model_fields:
            guess = nearest(name, cls.model_fields)
            return f"{name} is not one of {cls.__name__}" + (f"; try {guess}" if guess else "")
        cause = fault.get("ctx", {}).get("error")
        reason = f"expected {cls.model_fields[name].description}"
        if isinstance(cause, ContradictionError):
            reason = str(cause)
        if given.get(name) is None:
            return f"{PREFIX}{name.upper()} is not set: {reason}"
        shown = _shown(name, given[name])
        if variable := variables.get(name):
            return f"{variable.name}={shown}{' (in .env)' * variable.in_env_file}: {reason}"
        return f"{name}={shown} ({PREFIX}{name.upper()}): {reason}"


def merged_values(groups: Iterable[SettingsGroup]) -> dict[str, Any]:
    """Later groups win, but never with a variable or a default over a value given in code."""
    values: dict[str, Any] = {}
    given: dict[str, Any] = {}
    for group in groups:
        values |= dict(group)
        given |= {name: getattr(group, name) for name in group._given_in_code}
    return values | given


def valid_part(kind: type[G], values: Mapping[str, Any]) -> tuple[G, set[str]]:
    """The group with defaults in place of its faulty values, and the names of those.

    It can lack what is required, so it is only good for finding further faults.
    """
    given, _ = kind._gathered(values, [])
    part, faulty = kind.model_construct(), set()
    for name in filter(given.__contains__, kind.model_fields):
        try:
            kind.__pydantic_validator__.validate_assignment(part, name, given[name])
        except ValidationError:
            faulty.add(name)
    return part, faulty


def check_token_url(text: str | None) -> str | None:
    """Unlike Nakadi's base URL, it may have a query: some servers take a realm there."""
    if text is not None:
        url = urlsplit(text)
        plain = text.isprintable() and not set(text) & set(" #\\") and "@" not in url.netloc
        if not plain or url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("not a token URL")
    return text


def _silenced_by(stronger: Mapping[str, object]) -> set[str]:
    silenced = {rival for name in stronger if stronger[name] for rival in _RIVALS.get(name, ())}
    if stronger.get("oauth_token_url", "") is None:  # how code turns OAuth off
        silenced.update(_OAUTH)
    return silenced


def _oauth_problems(given: Mapping[str, object]) -> Iterator[str]:
    """Judged by what is set, valid or not, so that one error can list everything."""
    variable = {name: PREFIX + name.upper() for name in (*_OAUTH, *_ACCESS_TOKENS)}
    if not (present := [variable[name] for name in _OAUTH if given.get(name)]):
        return
    if tokens := [variable[name] for name in _ACCESS_TOKENS if given.get(name)]:
        yield f"{present[0]} and {tokens[0]} are two ways to get a token; keep one of them"
        return
    needs = (("oauth_token_url",), ("oauth_client_id",), _OAUTH_SECRETS)
    missing = [
        " or ".join(map(variable.__getitem__, n)) for n in needs if not any(map(given.get, n))
    ]
    if missing:
        yield f"{present[0]} is set, but OAuth also needs {', and '.join(missing)}"
    if all(map(given.get, _OAUTH_SECRETS)):
        yield f"{' and '.join(variable[n] for n in _OAUTH_SECRETS)} are both set; keep one of them"


def _shown(name: str, value: object) -> str:
    if name in ("access_token_fixed", "oauth_client_secret") or name.startswith("kafka"):
        return "***"
    if name in ("nakadi_host", "oauth_token_url"):
        value = _URL_SECRETS.sub("***", str(value))
    return printable(repr(value), limit=120)


def _warn_if_unknown(variable: Variable) -> None:
    known = {name for group in SettingsGroup.__subclasses__() for name in _names(group)}
    known |= OTHER_SPELLINGS.keys()
    if variable.setting in known or variable.setting.startswith(_RESERVED_PREFIXES):
        return
    guess = nearest(variable.setting, known)
    advice = f"; did you mean {PREFIX}{guess.upper()}?" if guess else ""
    _warn_once(f"{printable(variable.name)} is not a setting, and is ignored{advice}")


def _names(group: type[SettingsGroup]) -> Iterator[str]:
    yield from group.model_fields
    for subgroup in group.__subclasses__():
        yield from _names(subgroup)


@functools.cache
def _warn_once(message: str) -> None:
    # Each group reads the same variables, and a process may load many.
    log.warning(message)
