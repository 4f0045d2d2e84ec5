"""How a group of settings is loaded, and how its faults are reported."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import PrivateAttr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from nakadipy.errors import SettingsError
from nakadipy.settings.fields import AnyPath
from nakadipy.settings.sources import (
    DEFAULT_ENV_FILE,
    ENV_FILE_ARGUMENTS,
    OTHER_SPELLINGS,
    PREFIX,
    Sources,
    Variable,
)
from nakadipy.support.logs import Logger
from nakadipy.support.text import nearest, printable

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

# Variables that start so are passed on to a client, which judges their names itself.
_RESERVED_PREFIXES = ("kafka_", "schema_registry_")
_URL_SECRETS = re.compile(r"(?<=[?#]).+|(?:(?<=://)|^(?!\w+://)).*(?=@)", re.DOTALL)
_SECRETS = ("access_token_fixed", "oauth_client_secret", "oauth_form_fields")

G = TypeVar("G", bound="SettingsGroup")

log = Logger()


class ContradictionError(ValueError):
    """Raised by a validator whose message says more than the field's description."""


class SettingsGroup(BaseSettings):
    """A frozen set of settings, which are read and validated when it is created.

    A value given in code wins over the environment, which wins over the env file. A variable's name
    is the setting's in upper case, after `NAKADION_`.

    Args:
        _env_file: The env file to read in place of `.env`, or a list of them in which later files
            win, or None to read none. A missing file is skipped with a warning. A client, bridge
            or application that is given this group takes its other settings from the same files.
        _env_file_encoding: The files' encoding. By default UTF-8, UTF-16 or UTF-32 is detected.
        **values: Settings by name.

    Raises:
        SettingsError: A value or a file is faulty, or an argument is unknown. That includes every
            other argument of pydantic-settings. The error lists all faults at once.
    """

    # In an error, a field's `description` completes the sentence "expected ...". What the setting
    # means is in the docstring below the field.
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_file=DEFAULT_ENV_FILE, frozen=True, hide_input_in_errors=True
    )
    if TYPE_CHECKING:  # type checkers ignore `__init__`, and derive the arguments from the fields
        _env_file: AnyPath | Sequence[AnyPath] | None = None
        _env_file_encoding: str | None = None
    _given_in_code: frozenset[str] = PrivateAttr(default=frozenset())
    _as_in_variables: frozenset[str] = PrivateAttr(default=frozenset())
    _env_file_arguments: Mapping[str, Any] = PrivateAttr(default_factory=dict)

    def __init__(self, **values: Any) -> None:
        sources = self._sources(values)
        problems, given = sources.problems, sources.raw_values()
        try:
            super().__init__(_build_sources=(sources.by_priority(), {}))
        except ValidationError as error:
            variables = sources.chosen_variables()
            lines = (self._explain(fault, given, variables) for fault in error.errors())
            problems.extend(dict.fromkeys(lines))
        problems.extend(self._contradictions(given))
        # Raised out here, so that pydantic's error, which holds the values, is not chained to it.
        if problems:
            raise SettingsError(problems)
        self._given_in_code = frozenset(sources.in_code)
        self._as_in_variables = sources.as_in_variables()
        self._env_file_arguments = sources.env_file_arguments
        for caution in self._cautions():
            _warn_once(caution)

    @classmethod
    def from_env(cls) -> Self:
        """Read the group from the environment and `.env`, as creating it with no arguments does.

        Raises:
            SettingsError: A value is faulty, or a required one is missing.
        """
        return cls()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Create the group from a mapping that may hold other groups' settings too.

        Args:
            values: Settings by name, and perhaps `_env_file` and `_env_file_encoding`.

        Raises:
            SettingsError: A value is faulty, or a required one is missing.
        """
        accepted = {*cls.model_fields, *ENV_FILE_ARGUMENTS}
        return cls(**{name: value for name, value in values.items() if name in accepted})

    @classmethod
    def _sources(cls, arguments: Mapping[str, Any]) -> Sources:
        """Read the sources, and warn of missing files and unknown variables."""
        sources = Sources(cls, arguments)
        for warning in sources.warnings:
            _warn_once(printable(warning))
        for variable in sources.variables:
            if variable.setting not in cls.model_fields:
                _warn_if_unknown(variable)
        return sources

    @classmethod
    def _contradictions(cls, given: Mapping[str, object]) -> Iterator[str]:
        """Faults in the combination of settings that is given, whatever their values."""
        return iter(())

    def _cautions(self) -> Iterator[str]:
        """Warnings about settings that are legal, but will not do what the user hopes."""
        return iter(())

    @classmethod
    def _explain(
        cls, fault: "ErrorDetails", given: Mapping[str, object], variables: Mapping[str, Variable]
    ) -> str:
        """One line of a `SettingsError`: the setting as it was written, and what is expected."""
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
            where = f" (in {variable.file})" if variable.in_env_file else ""
            return f"{variable.name}={shown}{where}: {reason}"
        return f"{name}={shown} ({PREFIX}{name.upper()}): {reason}"


def merged_values(groups: Sequence[SettingsGroup]) -> dict[str, Any]:
    """The values of several groups and their choice of env files, for `SettingsGroup.of`.

    Later groups win, with two exceptions. A value given in code wins over every variable and
    default. A group whose env files were chosen wins over what another has merely found in `.env`.
    """
    values: dict[str, Any] = {}
    for group in sorted(groups, key=lambda group: bool(env_file_arguments(group))):
        values |= dict(group) | env_file_arguments(group)
    for group in groups:
        values |= {name: getattr(group, name) for name in group._given_in_code}
    return values


def env_file_arguments(group: SettingsGroup) -> dict[str, Any]:
    """The arguments that make another group read the same env files. Empty for the default."""
    return dict(group._env_file_arguments)


def is_as_in_a_variable(group: SettingsGroup, name: str) -> bool:
    """Whether a variable gives the setting the value that it has, even if code has copied that."""
    return name in group._as_in_variables


def valid_part(kind: type[G], values: Mapping[str, Any]) -> tuple[G, set[str]]:
    """The group with defaults in place of its faulty values, and the names of those.

    It can lack what is required, so it is only good for finding further faults.
    """
    given = kind._sources(values).raw_values()
    part, faulty = kind.model_construct(), set()
    for name in filter(given.__contains__, kind.model_fields):
        try:
            kind.__pydantic_validator__.validate_assignment(part, name, given[name])
        except ValidationError:
            faulty.add(name)
    return part, faulty


def _shown(name: str, value: object) -> str:
    """The value as an error may quote it: short, printable and without secrets."""
    if name in _SECRETS or name.startswith(("kafka", "schema_registry")):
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
