"""Where the values of a settings group come from: code, the environment and env files.

pydantic-settings reads the environment, finds the files and lays the sources over each other. Its
two sources are extended here, because an error must say how and where a variable was written, and
because an env file may have been saved on Windows, or be shared with other programs.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_settings import (
    BaseSettings,
    DotEnvSettingsSource,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SecretsSettingsSource,
)

from nakadipy.errors import SettingsError
from nakadipy.settings.env_text import read_variables
from nakadipy.support.text import decode_saved_text

PREFIX = "NAKADION_"
DEFAULT_ENV_FILE = ".env"
OTHER_SPELLINGS = {
    "nakadi_base_url": "nakadi_host",
    "max_uncommited_events": "max_uncommitted_events",
}
ENV_FILE_ARGUMENTS = ("_env_file", "_env_file_encoding")
"""Those arguments of `BaseSettings` that a group takes. It refuses the others."""

ACCESS_TOKENS = ("access_token_fixed", "access_token_path")
OAUTH_SECRETS = ("oauth_client_secret", "oauth_client_secret_path")
OAUTH = ("oauth_token_url", "oauth_client_id", *OAUTH_SECRETS, "oauth_scopes", "oauth_form_fields")
# Rivals are two ways to say one thing. A setting that a stronger source gives silences its rivals
# in the weaker sources, so that a token given in code does not clash with a token file in .env.
_RIVALS: Mapping[str, tuple[str, ...]] = {
    "subscription_id": ("event_types",),
    "event_types": ("subscription_id",),
    "access_token_fixed": ("access_token_path", *OAUTH),
    "access_token_path": ("access_token_fixed", *OAUTH),
    "oauth_token_url": ACCESS_TOKENS,
    "oauth_client_id": ACCESS_TOKENS,
    "oauth_client_secret": ("oauth_client_secret_path", *ACCESS_TOKENS),
    "oauth_client_secret_path": ("oauth_client_secret", *ACCESS_TOKENS),
    "dead_letter_path": ("dead_letter_event_type",),
    "dead_letter_event_type": ("dead_letter_path",),
}

_MAX_ENV_FILE_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Variable:
    """A `NAKADION_*` variable. `file` is its env file, or None if it is in the environment."""

    name: str
    value: str = field(repr=False)
    file: str | None

    @property
    def setting(self) -> str:
        """The name as it would be written in code, before any other spelling is resolved."""
        return self.name.removeprefix(PREFIX).lower()

    @property
    def in_env_file(self) -> bool:
        """Whether it comes from a file rather than from the environment."""
        return self.file is not None


class Sources:
    """The sources of one instance of a group, already read.

    Attributes:
        in_code: The values given as arguments, and the defaults of the rivals that they silence.
        assembled: Values that the group puts together from several variables and an argument.
            They win over all others.
        variables: Every `NAKADION_*` variable, whichever group it is for, the weakest first.
        env_file_arguments: The caller's choice of env files. Empty if the caller made none.
        problems: What is wrong with the arguments and the files, as lines of a `SettingsError`.
        warnings: One line for each file that the caller named, and that is not there.
    """

    def __init__(self, group: type[BaseSettings], arguments: Mapping[str, Any]) -> None:
        self._group = group
        self.problems = [
            f"{name} is not supported; of pydantic-settings' arguments, {group.__name__} takes "
            f"only {' and '.join(ENV_FILE_ARGUMENTS)}"
            for name in arguments
            if name.startswith("_") and name not in ENV_FILE_ARGUMENTS
        ]
        self.in_code = {
            OTHER_SPELLINGS.get(name, name): value
            for name, value in arguments.items()
            if not name.startswith("_")
        }
        for rival in _silenced_by(self.in_code) & group.model_fields.keys():
            self.in_code.setdefault(rival, group.model_fields[rival].default)
        self.assembled: dict[str, Any] = {}

        paths = _listed(arguments.get("_env_file", group.model_config.get("env_file")))
        encoding = arguments.get("_env_file_encoding", group.model_config.get("env_file_encoding"))
        self.env_file_arguments: dict[str, Any] = {}
        if paths != (DEFAULT_ENV_FILE,) or any(name in arguments for name in ENV_FILE_ARGUMENTS):
            self.env_file_arguments = {"_env_file": paths, "_env_file_encoding": encoding}
        files = [_EnvFile(group, path, encoding) for path in paths]
        self.warnings = [
            f"the env file {source.file} was not found, and is skipped"
            for source in files
            if self.env_file_arguments and not source.was_found and not source.problems
        ]

        weakest_first = [*files, _Environment(group)]
        self.variables = [found for source in weakest_first for found in source.variables()]
        self._strongest_first = weakest_first[::-1]
        hidden: set[str] = set()
        for source in self._strongest_first:
            hidden |= source.choose(hidden)
        self.problems += [problem for source in weakest_first for problem in source.problems]

    def by_priority(self) -> tuple[PydanticBaseSettingsSource, ...]:
        """The sources as pydantic-settings takes them, the strongest first."""
        group, (environment, *files) = self._group, self._strongest_first
        # The library's hook, with which a subclass may add a source, has room for one file only.
        placeholder = InitSettingsSource(group, {})
        ordered = group.settings_customise_sources(
            group,
            init_settings=InitSettingsSource(group, self.in_code | self.assembled),
            env_settings=environment,
            dotenv_settings=placeholder,
            file_secret_settings=SecretsSettingsSource(group),
        )
        return tuple(chain(*(files if source is placeholder else [source] for source in ordered)))

    def chosen_variables(self) -> dict[str, Variable]:
        """The variables from which settings get their values, by the settings' names."""
        return {
            name: variable
            for source in self._strongest_first
            for name, variable in source.chosen.items()
            if name not in self.in_code and name not in self.assembled
        }

    def as_in_variables(self) -> frozenset[str]:
        """The settings whose value some variable has, apart from a URL's final slash."""
        given = self.raw_values()
        found = ((OTHER_SPELLINGS.get(it.setting, it.setting), it.value) for it in self.variables)
        return frozenset(
            name
            for name, value in found
            if name in given and str(given[name]).rstrip("/") == value.rstrip("/")
        )

    def raw_values(self) -> dict[str, Any]:
        """The value that each setting is given, before validation."""
        found = {name: variable.value for name, variable in self.chosen_variables().items()}
        return found | self.in_code | self.assembled


class _Environment(EnvSettingsSource):
    """The library's source, extended to remember which variable each value came from."""

    file: str | None = None

    def __init__(self, group: type[BaseSettings], **options: Any) -> None:
        self.problems: list[str] = []
        self.chosen: dict[str, Variable] = {}
        super().__init__(group, **options)

    def __call__(self) -> dict[str, Any]:
        return {name: variable.value for name, variable in self.chosen.items()}

    def variables(self) -> Iterator[Variable]:
        for name, value in self.env_vars.items():
            if name.upper().startswith(PREFIX):
                yield Variable(name.upper(), (value or "").strip(), self.file)

    def choose(self, hidden: set[str]) -> set[str]:
        """Take the group's variables, except for the settings that stronger sources hide.

        Returns the settings that this source in turn hides from the weaker ones.
        """
        own: dict[str, Variable] = {}
        for variable in self.variables():
            name = OTHER_SPELLINGS.get(variable.setting, variable.setting)
            if name not in self.settings_cls.model_fields:
                continue
            twin = own.get(name)
            if twin and twin.name != variable.name:
                if variable.value and twin.value not in ("", variable.value):
                    self.problems.append(
                        f"{twin.name} and {variable.name} are one setting; set one"
                    )
                variable = variable if variable.value else twin
            own[name] = variable
        # Templates and compose files set a variable to nothing when they mean to leave it out. Such
        # a variable gives no value, but it still hides those of the weaker sources.
        self.chosen = {
            name: found for name, found in own.items() if found.value and name not in hidden
        }
        return own.keys() | _silenced_by(self.chosen)


class _EnvFile(_Environment, DotEnvSettingsSource):
    """One env file. The library finds it, but would read only UTF-8, and skip a malformed line."""

    def __init__(self, group: type[BaseSettings], path: str, encoding: str | None) -> None:
        self.file = self._path = path
        self.was_found = False
        super().__init__(group, env_file=path, env_file_encoding=encoding)

    def _load_env_vars(self) -> Mapping[str, str | None]:
        try:
            found = super()._load_env_vars()
            if not self.was_found:
                # The library also skips a path that it cannot examine, such as a loop of links.
                Path(self._path).expanduser().stat()
            return found
        except FileNotFoundError:
            pass
        except OSError as error:
            self.problems.append(f"{self.file} cannot be read: {error.strerror}")
        except (UnicodeError, LookupError):
            self.problems.append(
                f"{self.file} cannot be read as {self.env_file_encoding}; "
                "correct _env_file_encoding, or leave it out"
            )
        return {}

    def _read_env_file(self, file_path: Path) -> Mapping[str, str | None]:
        self.was_found = True
        with file_path.open("rb") as file:
            content = file.read(_MAX_ENV_FILE_BYTES + 1)
        if len(content) > _MAX_ENV_FILE_BYTES:
            self.problems.append(
                f"{self.file} is over 1 MiB; it should hold only lines of NAME=value"
            )
            return {}
        encoding = self.env_file_encoding
        text = content.decode(encoding) if encoding else decode_saved_text(content)
        variables, problems = read_variables(text, PREFIX)
        self.problems += (f"{self.file} {problem}" for problem in problems)
        return variables


def _listed(env_file: Any) -> tuple[str, ...]:
    """The paths in an `_env_file` argument. Each gets a source, so that an error can name it."""
    if env_file is None:
        return ()
    paths = env_file if isinstance(env_file, list | tuple) else [env_file]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise SettingsError(["_env_file must be a path, a list of paths, or None"])
    return tuple(map(os.fspath, paths))


def _silenced_by(stronger: Mapping[str, object]) -> set[str]:
    silenced = {rival for name in stronger if stronger[name] for rival in _RIVALS.get(name, ())}
    if stronger.get("oauth_token_url", "") is None:  # how code turns OAuth off
        silenced.update(OAUTH)
    return silenced
